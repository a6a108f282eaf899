"""DICOM as hospitals export it: from many scanners, compressed, and under any name."""

import hashlib
import io
import shutil
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid

from ncray import InputError
from ncray.data.images import dicom_decoders
from tests.support import helpers, layouts
from tests.support.helpers import load
from tests.support.own_tables import COLUMNS, sizes, warnings
from tests.support.scans import RAMP, WANTED, dicom, item, levels, look_up_table, no_image

SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
RESCALE = {"RescaleSlope": 2, "RescaleIntercept": -1024}
WINDOW = {"WindowCenter": [40, 0], "WindowWidth": [511, 9]}
IN_WINDOW = (WANTED + 404).astype(np.uint16)
CURVE = np.linspace(0, 1, 4096)
INVERTED = {"PhotometricInterpretation": "MONOCHROME1"}


def digest(content):
    return hashlib.sha256(content).hexdigest()[:32]


def groups(**macros):
    return [item(**{name: [item(**tags)] for name, tags in macros.items()})]


# Each file, and what follows the hash in its digest. That is in released keys, so it must not move.
CLEAN = {
    "bits stored": (dicom(levels(12)), " 12 bits"),
    "inverted": (dicom(levels(12, 1 - RAMP), **INVERTED), " 12 bits, turned over"),
    "inverted once": (
        dicom(levels(12, 1 - RAMP), PresentationLUTShape="INVERSE", **INVERTED),
        " 12 bits, turned over",
    ),
    "rescaled and windowed": (dicom(IN_WINDOW, **RESCALE, **WINDOW), ""),
    "signed": (dicom((WANTED - 128).astype(np.int16), WindowCenter=0, WindowWidth=256), ""),
    "windowed and inverted": (
        dicom((1255 - WANTED).astype(np.uint16), WindowCenter=1128, WindowWidth=256, **INVERTED),
        " 8 bits, turned over",
    ),
    "long table of 8 bits": (
        dicom(levels(12) + 100, BitsStored=16, VOILUTSequence=look_up_table(levels(8, CURVE), 8, 100)),
        "",
    ),
    "table of bytes": (dicom(levels(12), VOILUTSequence=look_up_table(levels(8, CURVE), 8, word="u1")), ""),
    "empty tags": (dicom(levels(12), RescaleSlope=None, RescaleIntercept=None), " 12 bits"),
    "colour": (dicom(np.dstack([levels(8)] * 3), PhotometricInterpretation="RGB", BitsStored=8), ""),
    "RLE": (dicom(levels(12), uid.RLELossless), " 12 bits"),
    "usual CT": (dicom(levels(12), Modality="CT", RescaleSlope=1, RescaleIntercept=-1024), " 12 bits"),
    "falling slope": (
        dicom(levels(12, 1 - RAMP), RescaleSlope=-1, RescaleIntercept=0),
        " 12 bits, turned over",
    ),
    "padding that is black": (
        dicom(np.where(RAMP, IN_WINDOW, 0), padding=0, **RESCALE, **WINDOW),
        "",
    ),
}
BOTH_STEPS = groups(PixelValueTransformationSequence=RESCALE, FrameVOILUTSequence=WINDOW)
MENDED = {
    "steps in the frame": dicom(IN_WINDOW, PerFrameFunctionalGroupsSequence=BOTH_STEPS),
    "shared steps": dicom(IN_WINDOW, SharedFunctionalGroupsSequence=BOTH_STEPS),
    "the frame's window before the others": dicom(
        IN_WINDOW,
        WindowCenter=5,
        WindowWidth=5,
        SharedFunctionalGroupsSequence=groups(
            PixelValueTransformationSequence=RESCALE,
            FrameVOILUTSequence={"WindowCenter": 9, "WindowWidth": 9},
        ),
        PerFrameFunctionalGroupsSequence=groups(FrameVOILUTSequence=WINDOW),
    ),
    "table in the frame": dicom(
        levels(10),
        PerFrameFunctionalGroupsSequence=groups(
            FrameVOILUTSequence={"VOILUTSequence": look_up_table(levels(12, np.linspace(0, 1, 1024)), 12)}
        ),
    ),
    "12 bits declared as 16": dicom(levels(12), VOILUTSequence=look_up_table(range(4096), 16)),
    "10 bits declared as 12": dicom(
        levels(12), VOILUTSequence=look_up_table(levels(10, CURVE), 12, word=None)
    ),
    "16 bits declared as 12": dicom(levels(12), VOILUTSequence=look_up_table(levels(16, CURVE), 12)),
    "narrow modality table": dicom(levels(12), ModalityLUTSequence=look_up_table(range(4096), 16)),
    "intercept without a slope": dicom(
        (WANTED + 1000).astype(np.uint16), RescaleIntercept=-1128, WindowCenter=0, WindowWidth=256
    ),
    "white padding": dicom(np.where(RAMP, IN_WINDOW, 4000), padding=4000, **RESCALE, **WINDOW),
    "negative padding": dicom(np.where(RAMP, levels(11), -2000).astype(np.int16), padding=-2000),
    "padding of the wrong sign": dicom(np.where(RAMP, levels(11), -2000).astype(np.int16), padding=63536),
}


@pytest.mark.parametrize(("content", "ending"), CLEAN.values(), ids=CLEAN)
def test_clean_files_come_out_as_in_a_viewer_with_their_digests_and_no_note(read, content, ending):
    found, grey = read(content)
    assert (found.unreadable, found.notes, *found.digests.values()) == ({}, [], digest(content) + ending)
    assert np.abs(grey[0] - WANTED).max() <= 1


@pytest.mark.parametrize("content", MENDED.values(), ids=MENDED)
def test_unusual_files_come_out_alike_under_digests_of_their_own(read, content):
    found, grey = read(content)
    assert (found.unreadable, found.notes) == ({}, [])
    assert np.abs(grey[0] - WANTED).max() <= 1
    assert not {digest(content) + ending for ending in ("", " 11 bits", " 12 bits")} & set(
        found.digests.values()
    )


def test_a_table_decides_the_range_and_not_the_brightest_pixel(read):
    found, grey = read(dicom(levels(12, RAMP / 5), VOILUTSequence=look_up_table(range(4096), 16)))
    assert (found.notes, grey.max()) == ([], 51)


def test_a_padding_value_that_the_picture_has_is_no_padding(read):
    assert (read(dicom(levels(12), padding=int(levels(12)[1, 1])))[1] == WANTED).all()


def scanners(physical, draw, **tags):
    """The same physical values, which must be even, as eight scanners store them."""
    files = {}
    for number in range(8):
        slope, is_signed = draw.choice([0.5, 1, 2, -1]), bool(number % 2)
        intercept = draw.choice([0, -1024] if is_signed else [3072] if slope < 0 else [-1024, -2048, -8192])
        stored = ((physical - intercept) / slope).astype(np.int16 if is_signed else np.uint16)
        steps = {"RescaleSlope": float(slope), "RescaleIntercept": int(intercept)}
        if number > 5:
            steps = {"SharedFunctionalGroupsSequence": groups(PixelValueTransformationSequence=steps)}
        bits = max(int(np.abs(stored).max()).bit_length() + is_signed, draw.choice([12, 16]))
        files[f"{number}.dcm"] = dicom(stored, BitsStored=int(bits), **steps, **tags)
    return files


@pytest.mark.parametrize("seed", range(10))
def test_equal_physical_values_give_equal_pixels_on_any_scanner(read, seed):
    draw = np.random.default_rng(seed)
    physical = 2 * draw.integers(-500, 1500, (4, 4))
    through_window = np.rint(255 * np.clip((physical - 299.5) / 1499 + 0.5, 0, 1))
    found, grey = read(scanners(physical, draw, Modality="CT"))
    assert (grey == np.rint((physical + 1024) * 255 / 4095)).all()
    assert "from -1024 to 3071 Hounsfield units" in found.notes[0]
    assert (read(scanners(physical, draw, WindowCenter=300, WindowWidth=1500))[1] == through_window).all()
    for tags in ({}, {"Modality": "CT"}, {"WindowCenter": 0, "WindowWidth": 9}):
        assert (read(scanners(physical, draw, **tags), window=(300, 1500))[1] == through_window).all()


@pytest.mark.parametrize(
    "other",
    [
        dicom(levels(12), RescaleSlope=2, RescaleIntercept=0),
        dicom(levels(12), RescaleSlope=1, RescaleIntercept=100),
        dicom(levels(14), BitsStored=14),
        dicom(levels(11).astype(np.int16)),
    ],
    ids=["slope", "intercept", "stored bits", "sign"],
)
def test_unlike_ranges_without_a_window_are_refused_until_one_is_given(read, other):
    contents = {"a": dicom(levels(12)), "b": other}
    with pytest.raises(InputError, match=r"rescales or stored bits .* differ.*`window: own`.*`window: \["):
        read(contents)
    assert np.abs(read(contents, window="own")[1] - WANTED).max() <= 1


def test_more_stored_bits_with_the_same_values_are_no_other_range(read):
    contents = {"a": dicom(levels(12)), "b": dicom(levels(12), BitsStored=16)}
    assert (read(contents | {"c": dicom(levels(12).astype(np.int16), BitsStored=16)})[1] == WANTED).all()
    with pytest.raises(InputError, match="stored bits"):
        read(contents, 16)


def test_a_file_that_declares_12_bits_is_taken_at_its_word(read):
    assert read(dicom(levels(10)))[1].max() == 64


def test_the_suggested_window_fits_the_whole_set(read):
    contents = {"blank": dicom(np.full((4, 4), -2000, np.int16), padding=-2000)}
    contents |= {"dark": dicom((WANTED - 9).astype(np.int16)), "bright": dicom(levels(11).astype(np.int16))}
    with pytest.raises(InputError, match=r"dark has negative values.* from -9 to 2047"):
        read(contents)


def test_negative_values_without_a_window_name_one_that_works(read):
    content = dicom((WANTED - 9).astype(np.int16))
    with pytest.raises(InputError, match=r"from -9 to 246\. .*`window: \[118.5, 256\]`"):
        read(content)
    assert np.abs(read(content, window=(118.5, 256))[1] - WANTED).max() <= 1


LUNG = {"WindowCenter": -600, "WindowWidth": 1500}


@pytest.mark.parametrize("other", [{}, LUNG, LUNG | {"RescaleType": "US"}], ids=["none", "lung", "no unit"])
def test_unlike_windows_are_refused_in_ct_alone(read, other):
    def pair(modality):
        return {
            str(n): dicom(IN_WINDOW, Modality=modality, **RESCALE, **own)
            for n, own in enumerate((WINDOW, other))
        }

    with pytest.raises(InputError, match=r"windows differ.*has \[40, 511\]"):
        read(pair("CT"))
    (own, unlike), (given, alike) = read(pair("CT"), window="own"), read(pair("CT"), window=(40, 511))
    assert ((alike[0] == alike[1]).all(), (unlike[0] == unlike[1]).all()) == (True, False)
    assert [a == b for a, b in zip(own.digests.values(), given.digests.values(), strict=True)] == [
        True,
        False,
    ]
    assert read(pair("MR"))[0].unreadable == {}


def test_dicom_without_one_whole_image_is_unreadable(read):
    contents = {"film": dicom(np.stack([levels(12)] * 2)), "cut": dicom(levels(12))[:-9], "text.dcm": b"no"}
    assert len(read(contents)[0].unreadable) == 3


def test_dicom_without_pydicom_says_what_to_install(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match="pip install 'pydicom"):
        read(CLEAN["signed"][0])


BLOCKS = levels(12).repeat(8, 0).repeat(8, 1)
FRAMES = {
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_encode(BLOCKS, 100, bitspersample=12),
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_encode(BLOCKS, lossless=True, predictor=1, bitspersample=12),
    uid.JPEGLossless: imagecodecs.jpeg8_encode(BLOCKS, lossless=True, predictor=5, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode(BLOCKS),
}


@pytest.mark.parametrize("syntax", FRAMES, ids=lambda syntax: syntax.keyword)
def test_a_lacking_decoder_is_named_and_leaves_no_verdict(read, monkeypatch, syntax):
    contents = {"whole": dicom(BLOCKS, syntax, FRAMES[syntax])}
    with monkeypatch.context() as lacking:
        lacking.setattr(dicom_decoders, "is_available", lambda syntax: False)
        decoder = pydicom.pixels.get_decoder(syntax)
        lacking.setattr(decoder, "_available", {n: f for n, f in decoder._available.items() if n == "pillow"})
        with pytest.raises(InputError, match=r"no installed decoder reads\. Run: pip install imagecodecs"):
            read(contents, side=32)
    found, grey = read(contents, side=32)
    assert found.unreadable == {}
    assert np.abs(grey[0, ::8, ::8] - WANTED).max() <= 1
    assert read(dicom(BLOCKS, syntax, FRAMES[syntax][:-20]))[0].unreadable


def test_a_syntax_that_pydicom_lacks_is_no_damage(read):
    content = dicom(BLOCKS, uid.JPEGLossless, FRAMES[uid.JPEGLossless])
    with pytest.raises(InputError, match="for which pydicom has no decoder"):
        read(content.replace(b"1.2.840.10008.1.2.4.57", b"1.2.840.10008.1.2.4.55"))


@pytest.mark.parametrize(
    "names",
    [
        [
            "MR_small",
            "MR_small_jpeg_ls_lossless",
            "MR_small_jp2klossless",
            "MR_small_bigendian",
            "MR_small_RLE",
        ],
        ["SC_rgb_rle", "SC_rgb_jpeg_gdcm"],
        ["ExplVR_BigEnd"],
        ["CT_small"],
    ],
    ids=lambda names: names[0],
)
def test_real_files_have_contrast_and_agree_in_every_encoding(read, names):
    found, grey = read({name: (SAMPLES / f"{name}.dcm").read_bytes() for name in names}, side=32)
    assert found.unreadable == {}
    assert found.notes == []
    assert (grey == grey[0]).all()
    assert np.ptp(grey) > 80


def without_preamble(content):
    scan = pydicom.dcmread(io.BytesIO(content))
    scan.preamble, scan.file_meta = None, pydicom.FileMetaDataset()
    pydicom.dcmwrite(file := io.BytesIO(), scan, implicit_vr=False, little_endian=True)
    return file.getvalue()


def export(root, stored="IM{:04}", listed="IM{:04}", change=bytes):
    """A disc with a folder for each class, its index and reports, and a table."""
    for row in range(20):
        (path := root / "disc" / "ab"[row % 2] / stored.format(row)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(change(dicom(levels(12) - (levels(12) > 99) * np.uint16(row))))
    (root / "disc" / "DICOMDIR").write_bytes(no_image(uid.MediaStorageDirectoryStorage))
    (root / "disc" / "a" / "SR0001").write_bytes(no_image(uid.BasicTextSRStorage))
    (root / "disc" / "b" / "state.dcm").write_bytes(no_image(uid.GrayscaleSoftcopyPresentationStateStorage))
    (root / "disc" / "b" / "boxes.bin").write_bytes(np.array([8, 8, 2, 0] * 99, "<i4").tobytes())
    rows = [[listed.format(row), "ab"[row % 2], "xy"[row // 2 % 2]] for row in range(20)]
    layouts.table(root / "table.csv", [["file", "label", "group"], *rows])
    return COLUMNS | {"path": str(root / "table.csv")}


@pytest.mark.parametrize(
    ("stored", "listed", "change"),
    [
        ("IM{:04}", "IM{:04}", bytes),
        ("IM{:04}", "im{:04}.dcm", bytes),
        ("IM{:04}", "IM{:04}", without_preamble),
        ("MR.{}.IMA", "MR.{}.IMA", bytes),
        ("MR.{}.IMA", "MR.{}", bytes),
        ("1.2.840.7.{}", "1.2.840.7.{}", bytes),
        ("1.2.840.7.{}", "D:\\export\\1.2.840.7.{}", bytes),
    ],
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_dicom_is_found_under_any_name(tmp_path, stored, listed, change, is_packed):
    entry, disc = export(tmp_path, stored, listed, change), tmp_path / "disc"
    if is_packed:
        shutil.make_archive(disc, "zip", tmp_path, "disc")
        shutil.rmtree(disc)
    folder = load("folder", path=f"{disc}{'.zip' * is_packed}", patient="none")
    listing = load("csv", **entry)
    assert sizes(listing, 1) == sizes(folder, 1) == {"a": 10, "b": 10}
    assert "DICOM" not in warnings(listing)
    assert f"passes over {3 + is_packed} files" in warnings(folder)


def test_a_picture_is_taken_before_the_raw_file_of_its_name(tmp_path):
    entry = export(tmp_path)
    for row in range(20):
        layouts.image(tmp_path / "png" / f"IM{row:04}.png", colour=(row, 200, 0))
    assert (helpers.pixels(load("csv", **entry).splits["test"])[..., 1] == 200).all()


def test_a_damaged_image_without_a_suffix_is_not_passed_over(tmp_path):
    export(tmp_path)
    (path := tmp_path / "disc" / "a" / "IM0000").write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="1 unreadable image"):
        load("folder", path=str(tmp_path / "disc"))


def test_window_is_one_setting_and_a_list_of_them_an_axis(tmp_path):
    entry = {"name": "csv", **export(tmp_path)}

    def keys(**options):
        sweep = {"datasets": entry | options, "methods": "vanilla", "train": {"image_size": 8}}
        return [trial.key for trial in helpers.plan(sweep, prepare=True).trials()]

    assert keys(window=[[40, 400], [2000, 900]]) == keys(window=[40, 400]) + keys(window=[2000, 900])
    assert keys(window="own") == keys() != keys(window=[40, 400])
    for odd in (40, [40, 0], [1, 2, 3], "lung"):
        with pytest.raises(InputError, match="should be a centre and a width"):
            keys(window=odd)


def test_a_window_without_dicom_is_refused(table):
    with pytest.raises(InputError, match="`window` is for DICOM files"):
        load("csv", window=[40, 400], **table())

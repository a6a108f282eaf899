"""Files whose values mean more than their bytes: unused bits, inverted TIFFs and DICOM."""

import hashlib
import io
import struct
import sys
import zlib

import numpy as np
import pydicom
import pytest
from PIL import Image

from ncray import InputError
from ncray.data.sources import cache
from ncray.data.sources.decoding import decode
from tests.support.layouts import encoded

RAMP = np.linspace(0, 1, 16).reshape(4, 4)
WANTED = np.rint(255 * RAMP)


@pytest.fixture
def read(tmp_path):
    """Decodes files, given by name, and gives what was decoded and the grey levels of the first."""

    def decoded(contents, bits=None):
        contents = contents if isinstance(contents, dict) else {"image": contents}
        for name, content in contents.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content)
        files = [tmp_path / name for name in contents]
        found = decode(files, 4, tmp_path / "cache", "test", True, bits)
        return found, found.images(files)[:][..., 0].astype(int)

    return decoded


def levels(bits, values=RAMP):
    return np.rint(values * (2**bits - 1)).astype(np.uint16 if bits > 8 else np.uint8)


def colour_png(values):
    """Pillow cannot write 16-bit colour."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in values)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 4, 4, 16, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def tiff(values, order="<", photometric=1, compressed=False):
    channels = 3 if photometric == 2 else 1
    body = values.repeat(channels).astype(f"{order}u2").tobytes()
    body = zlib.compress(body) if compressed else body
    tags = {256: 4, 257: 4, 258: 16, 259: 8 if compressed else 1, 262: photometric, 273: 8, 277: channels}
    entries = [struct.pack(f"{order}HHIHH", tag, 3, 1, n, 0) for tag, n in (tags | {279: len(body)}).items()]
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return start + body + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


NARROW = {
    "12 in a PNG": (12, encoded(Image.fromarray(levels(12)))),
    "10 in a big-endian TIFF": (10, tiff(levels(10), ">")),
    "15 in a TIFF": (15, tiff(levels(15))),
    "14 in a PGM": (14, b"P5 4 4 65535 " + levels(14).astype(">u2").tobytes()),
    "12 in a colour PNG": (12, colour_png(levels(12))),
    "12 in a colour TIFF": (12, tiff(levels(12), photometric=2)),
    "12 in a compressed colour TIFF": (12, tiff(levels(12), ">", photometric=2, compressed=True)),
    "8 in a colour PNG": (8, colour_png(levels(8))),
    "12 with a white marker": (12, tiff(np.where(RAMP == 1, 65535, levels(12)))),
    "4 in 8": (4, encoded(Image.fromarray(levels(4)))),
}


@pytest.mark.parametrize(("bits", "content"), NARROW.values(), ids=NARROW)
def test_unused_bits_are_pointed_out_and_can_be_named(read, bits, content):
    (dark, _), (right, grey) = read(content), read(content, bits)
    assert f"set `bits: {bits}`" in dark.notes[0]
    assert (grey[0].tolist(), right.notes) == (WANTED.tolist(), [])
    assert right.digests != dark.digests


def test_files_of_full_range_keep_their_digests_and_get_no_note(read):
    contents = {"a": encoded(Image.fromarray(levels(8))), "b": tiff(levels(16)), "c": colour_png(levels(16))}
    for bits in (None, 16):
        found, grey = read(contents, bits)
        assert list(found.digests.values()) == [hashlib.sha256(c).hexdigest()[:32] for c in contents.values()]
        assert (found.notes, (grey == WANTED).all()) == ([], True)


def test_bits_for_part_of_a_set_keep_differences_in_brightness(read):
    contents = {"a/1": tiff(levels(16)), "b/1": tiff(levels(12)), "b/2": tiff(levels(12, RAMP / 5))}
    assert "2 of 3 16-bit images use at most 12 bits" in read(contents)[0].notes[0]
    with pytest.raises(InputError, match=r"a/1: it has values up to 65535"):
        read(contents, 12)
    assert read(contents, {"b/*": 12})[1].max((1, 2)).tolist() == [255, 255, 51]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("bits", [12, 16])
def test_a_tiff_whose_zero_is_white(read, order, compressed, bits):
    content = tiff(levels(bits, 1 - RAMP), order, photometric=0, compressed=compressed)
    found, grey = read(content, bits)
    assert grey[0].tolist() == WANTED.tolist()
    assert hashlib.sha256(content).hexdigest()[:32] not in found.digests.values()


def dicom(values, compressed=False, **tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, "1.2.3"
    kind, stored = tags.pop("PhotometricInterpretation", "MONOCHROME2"), tags.pop("BitsStored", 12)
    scan.set_pixel_data(values, kind, stored)
    scan.update(tags)
    if compressed:
        scan.compress(pydicom.uid.RLELossless)
    scan.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def look_up_table():
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [4096, 100, 8])
    item.add_new("LUTData", "OW", levels(8, np.linspace(0, 1, 4096)).astype("<u2").tobytes())
    return [item]


IN_HOUNSFIELD = {
    "RescaleSlope": 2,
    "RescaleIntercept": -1024,
    "WindowCenter": [40, 0],
    "WindowWidth": [511, 9],
}
DICOMS = {
    "bits stored": dicom(levels(12)),
    "inverted": dicom(levels(12, 1 - RAMP), PhotometricInterpretation="MONOCHROME1"),
    "inverted once": dicom(
        levels(12, 1 - RAMP), PhotometricInterpretation="MONOCHROME1", PresentationLUTShape="INVERSE"
    ),
    "rescaled and windowed": dicom((WANTED + 404).astype(np.uint16), **IN_HOUNSFIELD),
    "signed": dicom((WANTED - 128).astype(np.int16), WindowCenter=0, WindowWidth=256),
    "windowed and inverted": dicom(
        (1255 - WANTED).astype(np.uint16),
        PhotometricInterpretation="MONOCHROME1",
        WindowCenter=1128,
        WindowWidth=256,
    ),
    "look-up table": dicom(levels(12) + 100, BitsStored=16, VOILUTSequence=look_up_table()),
    "empty tags": dicom(levels(12), RescaleSlope=None, RescaleIntercept=None),
    "colour": dicom(np.dstack([levels(8)] * 3), PhotometricInterpretation="RGB", BitsStored=8),
    "compressed": dicom(levels(12), compressed=True),
}


@pytest.mark.parametrize("content", DICOMS.values(), ids=DICOMS)
def test_dicom_comes_out_as_a_viewer_shows_it(read, content):
    found, grey = read(content)
    assert (found.unreadable, found.notes) == ({}, [])
    assert np.abs(grey[0] - WANTED).max() <= 1


def test_dicom_without_one_clear_image_is_unreadable(read):
    contents = {"film": dicom(np.stack([levels(12)] * 2)), "cut": DICOMS["signed"][:-9], "text.dcm": b"no"}
    assert len(read(contents | {"no window": dicom((WANTED - 9).astype(np.int16))})[0].unreadable) == 4


def test_dicom_without_pydicom_says_what_to_install(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match="pip install 'pydicom"):
        read(DICOMS["signed"])


@pytest.mark.parametrize("name", ["pixels", "files.json", ".contents.json"])
@pytest.mark.parametrize("damage", ["cut", "zeroed", "removed"])
def test_a_damaged_file_of_the_cache_is_named_and_made_again(tmp_path, capsys, name, damage):
    (file := tmp_path / "image.png").write_bytes(encoded(Image.fromarray(levels(8))))
    decode([file], 4, tmp_path / "cache", "test", True)
    (path,) = tmp_path.glob(f"cache/decoded/*/{name}")
    path.touch()
    assert decode([file], 4, tmp_path / "cache", "test", False)
    content = path.read_bytes()
    path.unlink()
    if damage != "removed":
        path.write_bytes(content[:24] if damage == "cut" else bytes(len(content)))
    assert decode([file], 4, tmp_path / "cache", "test", False) is None
    again = decode([file], 4, tmp_path / "cache", "test", True)
    assert again.images([file])[:][0, ..., 0].tolist() == WANTED.tolist()
    is_unlisted = (name, damage) == (".contents.json", "removed")
    assert ("has no checksums" if is_unlisted else f"{path} is damaged or missing") in capsys.readouterr().err


def test_a_dry_run_can_use_an_entry_of_the_first_release(tmp_path):
    (file := tmp_path / "image.png").touch()
    (entry := tmp_path / "decoded" / f"test-1px-{cache.signature([file], 1)}").mkdir(parents=True)
    (entry / "files.json").write_text('[["its digest", null]]')
    (entry / "pixels").write_bytes(bytes(3))
    assert decode([file], 1, tmp_path, "test", prepare=False).digests == {file: "its digest"}
    assert decode([file], 1, tmp_path, "test", prepare=True).unreadable

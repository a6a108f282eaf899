"""Files whose values mean more than their bytes: unused bits, inverted TIFFs and several frames."""

import hashlib
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from ncray import InputError
from ncray.data.images import pixels
from ncray.data.images.decoding import decode
from tests.support.layouts import encoded
from tests.support.scans import RAMP, WANTED, levels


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
}


@pytest.mark.parametrize(("bits", "content"), NARROW.values(), ids=NARROW)
def test_deep_files_that_fit_a_smaller_depth_are_read_at_it(read, bits, content):
    (found, grey), (named, same), (dark, _) = read(content), read(content, bits), read(content, 16)
    assert f"fit in {bits} bits" in found.notes[0]
    assert grey[0].tolist() == same[0].tolist() == WANTED.tolist()
    assert (named.notes, dark.notes) == ([], [])
    assert found.digests == named.digests != dark.digests


def test_dark_photographs_get_only_a_note(read):
    content = encoded(Image.fromarray(levels(4)))
    (found, dark), (_, grey) = read(content), read(content, 4)
    assert "set `bits: 4`" in found.notes[0]
    assert dark.max() == 15
    assert grey[0].tolist() == WANTED.tolist()


def test_a_common_depth_keeps_differences_in_brightness(read):
    contents = {f"{share}": tiff(levels(12, RAMP * share)) for share in (1, 0.6, 0.2, 0.1)}
    assert read(contents)[1].max((1, 2)).tolist() == [255, 153, 51, 26]


@pytest.mark.parametrize(("many", "few"), [(16, 12), (16, 8), (14, 12), (12, 10)])
def test_two_depths_in_one_set_are_refused_until_named(read, many, few):
    contents = {"a/1": tiff(levels(many)), "b/1": tiff(levels(few))}
    with pytest.raises(InputError, match=f"1 of 2 16-bit images use at most {few} bits.*`bits: {many}`"):
        read(contents)
    assert (read(contents, {"b/*": few})[1] == WANTED).all()
    assert read(contents, many)[1].max((1, 2))[1] <= 64


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_a_film_is_unreadable_but_a_cameras_second_picture_is_no_film(read, kind):
    first, second = (Image.fromarray(levels(8, ramp)).convert("RGB") for ramp in (RAMP, 1 - RAMP))
    found, _ = read(
        {"one": encoded(first, kind), "two": encoded(first, kind, save_all=True, append_images=[second])}
    )
    expected = {} if kind == "MPO" else {"two": f"a {kind} of several frames or pages"}
    assert {file.name: why for file, why in found.unreadable.items()} == expected


def test_an_unreadable_file_is_tried_again_when_the_libraries_have_changed(tmp_path, monkeypatch):
    (file := tmp_path / "image.webp").write_bytes(encoded(Image.fromarray(levels(8)), "WEBP", lossless=True))
    with monkeypatch.context() as lacking:
        lacking.setattr(pixels, "_FORMATS", ("PNG",))
        assert decode([file], 4, tmp_path, "test", True).unreadable
    found = decode([file], 4, tmp_path, "test", True)
    assert (found.unreadable, found.images([file])[:][0, ..., 0].tolist()) == ({}, WANTED.tolist())


def test_files_of_full_range_keep_their_digests_and_get_no_note(read):
    contents = {"a": encoded(Image.fromarray(levels(8))), "b": tiff(levels(16)), "c": colour_png(levels(16))}
    for bits in (None, 16):
        found, grey = read(contents, bits)
        assert list(found.digests.values()) == [hashlib.sha256(c).hexdigest()[:32] for c in contents.values()]
        assert (found.notes, (grey == WANTED).all()) == ([], True)


def test_bits_for_part_of_a_set_keep_differences_in_brightness(read):
    contents = {"a/1": tiff(levels(16)), "b/1": tiff(levels(12)), "b/2": tiff(levels(12, RAMP / 5))}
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
    assert f"{path} is damaged or missing" in capsys.readouterr().err

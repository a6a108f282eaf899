"""Reading an image file's values and what they mean: their range, which end is white, and which way is up."""

import io
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, TiffImagePlugin

from ncray.core.errors import InputError

MOST_PIXELS = 100_000_000
# EPS is left out, because Pillow would hand it to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_WHITE_IS_ZERO = 0
# Pillow opens 16-bit TIFFs whose zero is white in one byte order only.
TiffImagePlugin.OPEN_INFO.setdefault((b"MM", _WHITE_IS_ZERO, (1,), 1, (16,), ()), ("I;16B", "I;16B"))


class UnclearRange(InputError):
    """The files do not say which values are black and white. The message names the option that does."""


@dataclass
class RawImage:
    """An image's values as its file holds them, height × width with or without three channels."""

    values: NDArray[Any]
    depth: int  # The file has room for this many bits in each value.
    zero_is_white: bool = False
    is_range_known: bool = False  # The file says which value is white, so `bits` has no say.
    reading: str = ""  # Added to the file's digest, if its bytes alone do not say how it was read.
    rescale: tuple[float, float] | None = None  # The slope and intercept of a DICOM file without a window.
    extent: tuple[float, float] | None = None  # That file's least and greatest physical value.
    ct_window: str | None = None  # A CT file's window in Hounsfield units, as text.

    def read_as(self, words: str) -> "RawImage":
        """A copy with `words` added to `reading`."""
        return replace(self, reading=f"{self.reading} {words}".strip())

    @property
    def has_negatives(self) -> bool:
        return bool(self.values.min() < 0)

    @property
    def is_blank(self) -> bool:
        return bool(np.all(self.values == self.values[0, 0]))

    @property
    def peak(self) -> int:
        """The largest value, leaving out full white in a file of more than 8 bits.

        A burnt-in marker may be fully white however few bits the picture uses.
        """
        peak = int(self.values.max())
        is_saturated = self.depth > 8 and peak == 2**self.depth - 1
        return int(self.values.max(initial=0, where=self.values < peak)) if is_saturated else peak

    def scaled(self, bits: int) -> Image.Image:
        """The image as RGB, with the largest value of `bits` as full brightness."""
        white = 2**bits - 1
        if bits < self.depth and self.peak > white:
            raise InputError(f"it has values up to {self.values.max()}, which do not fit in `bits: {bits}`")
        values = (
            self.values if bits == 8 * self.values.itemsize else self.values.astype(np.int32).clip(max=white)
        )
        values = white - values if self.zero_is_white else values
        levels = values if bits == 8 else np.rint(values / (white / 255))
        return Image.fromarray(np.asarray(levels, np.uint8)).convert("RGB")


class EightBitImage(RawImage):
    """An ordinary RGB image. It stays in Pillow, as a copy to NumPy and back slows decoding by half."""

    has_negatives = False

    def __init__(self, image: Image.Image) -> None:
        self._image, self.depth = image, 8

    @cached_property
    def values(self) -> NDArray[Any]:  # type: ignore[override]
        return np.asarray(self._image)

    @property
    def is_blank(self) -> bool:
        return not self._is_bright and super().is_blank

    @property
    def peak(self) -> int:
        """The largest value of a dark image, or 255 for a bright one, whose exact peak is not needed."""
        return 255 if self._is_bright else super().peak

    @property
    def _is_bright(self) -> bool:
        return max(self._image.resize((16, 16), Image.Resampling.NEAREST).tobytes()) >= 2**7

    def scaled(self, bits: int) -> Image.Image:
        return self._image if bits == 8 else super().scaled(bits)


def read(content: bytes, full_depth: bool) -> RawImage:
    """Read any image but a DICOM file, and turn it upright.

    Pillow keeps only the high byte of 16-bit colour. With `full_depth`, the low byte is read too.
    """
    with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        if has_several_frames(image):
            raise ValueError(f"a {image.format} of several frames or pages")
        if image.format == "TIFF" and image.mode == "I":
            raise ValueError("a TIFF of 32-bit pixels")
        if image.mode.startswith("I") or image.mode == "F":
            return _deep_grey(image)
        is_deep = _raw_mode(image).endswith((";16B", ";16L", ";16N"))
        is_rgb, tags = image.mode == "RGB", getattr(image, "tag_v2", {})
        in_planes = tags.get(ExifTags.Base.PlanarConfiguration) == 2
        if in_planes and is_rgb and 16 in tags[ExifTags.Base.BitsPerSample] and (full_depth or not is_deep):
            raise ValueError("a 16-bit TIFF whose colours are in separate planes, which Pillow misreads")
        rgb = _upright(image, _as_rgb(image))
    if not is_deep:
        return EightBitImage(rgb)
    values = np.asarray(rgb)
    # If the high bytes are all 0, only the low ones can show that there is a picture.
    low = _low_bytes(content) if full_depth or (is_rgb and not values.any()) else values
    return RawImage(values.astype(np.uint16) << 8 | low, 16)


def has_several_frames(image: Image.Image) -> bool:
    """Whether the file has several frames or pages.

    A camera's MPO does not count, because its further pictures are previews or a second view.
    """
    return getattr(image, "is_animated", False) and image.format != "MPO"


def _deep_grey(image: Image.Image) -> RawImage:
    tags = getattr(image, "tag_v2", {})
    depth = tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    # Pillow inverts a file whose zero is white only if it has at most 8 bits.
    zero_is_white = tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
    values = np.asarray(_upright(image, image.copy()))
    if image.mode == "F" or values.min() < 0 or values.max() > 65535:
        raise ValueError("floating-point, signed or 32-bit pixels have no fixed range")
    return RawImage(values, depth, zero_is_white)


def _raw_mode(image: Any) -> str:
    arguments = image.tile[0].args if image.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _low_bytes(content: bytes) -> NDArray[np.uint8]:
    """The low bytes of a 16-bit colour image. Pillow's decoder keeps them when told the other byte order."""
    with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
        if not re.fullmatch("RGB[AX]?;16.", mode := _raw_mode(image)):
            raise ValueError("`bits` needs grey or RGB pixels")
        other = mode[:-1] + ("L" if mode.endswith("B") else "B")
        image.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in image.tile
        ]
        return np.asarray(_upright(image, image.convert("RGB")))


def _upright(opened: Image.Image, loaded: Image.Image) -> Image.Image:
    """Apply the EXIF rotation. `ImageOps.exif_transpose` would fail on any damaged tag.

    The pixels must be loaded first, because loading a TIFF rotates it and removes the tag.
    """
    turn = _TURNS.get(opened.getexif().get(ExifTags.Base.Orientation, 1))
    return loaded if turn is None else loaded.transpose(turn)


def _as_rgb(image: Image.Image) -> Image.Image:
    """Convert to RGB over black. Pillow's conversion alone would show transparent pixels' colours."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image.convert("RGB")

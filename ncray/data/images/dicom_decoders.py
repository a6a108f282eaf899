"""Decompressing DICOM pixels. This module is also a decoding plugin, which lets pydicom use imagecodecs.

pydicom's own plugin for 12-bit JPEG needs pylibjpeg-libjpeg, whose GPL keeps it out of the extra `dicom`.
"""

import importlib.util
import threading
from typing import Any

from numpy.typing import NDArray

from ncray.core.errors import InputError

_LIBRARY = "imagecodecs"
_JPEG_FAMILY = "1.2.840.10008.1.2.4."
_CODECS = {
    _JPEG_FAMILY + ending: codec
    for codec, endings in {
        "jpeg8": ("51", "57", "70"),
        "jpegls": ("80", "81"),
        "jpeg2k": ("90", "91", "201", "202", "203"),
    }.items()
    for ending in endings
}
_END_OF_IMAGE = b"\xff\xd9"
_registering = threading.Lock()


def pixel_array(scan: Any) -> NDArray[Any]:
    """The stored values. A missing decoder raises `InputError`, and a damaged file any other exception."""
    from pydicom.pixels import get_decoder

    syntax = scan.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise InputError(
            f"it is encoded as {syntax.name}, for which pydicom has no decoder. Export it uncompressed."
        ) from None
    could_help = syntax in _CODECS and not is_available(syntax)
    if syntax in _CODECS and not could_help:
        with _registering:  # This plugin is tried last, so it changes no image that another plugin reads.
            if _LIBRARY not in decoder.available_plugins:
                decoder.add_plugin(_LIBRARY, (__name__, "decode_frame"))
    try:
        return scan.pixel_array
    except RuntimeError:
        # Pillow and GDCM offer to decode these syntaxes, and then decline some files of more than 8 bits.
        if decoder.is_available and not (could_help and scan.BitsStored > 8):
            raise
        raise InputError(
            f"it is compressed as {syntax.name}, which no installed decoder reads. Run: pip install "
            f"{_LIBRARY}. pydicom's own decoders, such as pylibjpeg, serve too."
        ) from None


def is_available(syntax: str) -> bool:
    """Whether imagecodecs is installed. pydicom asks this of a plugin."""
    return importlib.util.find_spec(_LIBRARY) is not None


def decode_frame(frame: bytes, runner: Any) -> bytes:
    """Decompress one frame for pydicom, and tell its `runner` how the values are laid out."""
    import imagecodecs

    codec, options = _CODECS[runner.transfer_syntax], {}
    if codec != "jpeg2k" and _END_OF_IMAGE not in frame:  # libjpeg would fill the rest with grey.
        raise ValueError("the image is cut short")
    if codec == "jpeg8" and runner.samples_per_pixel > 1:
        options = {"colorspace": "RGB", "outcolorspace": "RGB"}  # This leaves the conversion to pydicom.
    values = getattr(imagecodecs, f"{codec}_decode")(frame, **options)
    runner.set_option("bits_allocated", 8 * values.itemsize)
    runner.set_option("planar_configuration", int(values.ndim == 3 and values.shape[2] != 3))
    if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # JPEG 2000 undoes these itself.
        runner.set_option("photometric_interpretation", "RGB")
    return values.tobytes()

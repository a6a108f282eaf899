"""Recognising DICOM files, and reading their headers and pixels."""

import io
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ncray.core import heartbeat
from ncray.core.errors import InputError
from ncray.data.images import dicom_decoders, dicom_grey
from ncray.data.images.pixels import MOST_PIXELS, RawImage

SUFFIXES = (".dcm", ".dicom")
_OF_ITS_KIND = ["SOPClassUID", "Rows"]
# An old file has no preamble. It begins with a tag of group 2 or 8, and soon names one of DICOM's UIDs.
_BEGINNING = re.compile(rb".{128}DICM|[\x02\x08]\0.{,490}1\.2\.840\.10008", re.DOTALL)


def is_dicom(file: Path, content: bytes) -> bool:
    """Whether the file's first bytes or its suffix mark it as DICOM."""
    return bool(_BEGINNING.match(content)) or file.suffix.lower() in SUFFIXES


def is_dicom_file(file: Path) -> bool:
    heartbeat.beat()
    if not file.is_file():  # Opening a pipe would wait for ever.
        return False
    try:
        with file.open("rb") as opened:
            return is_dicom(file, opened.read(512))
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def _pydicom(file: Path | str = "it") -> Any:
    """Import pydicom, or tell the user how to install it."""
    try:
        import pydicom
        import pydicom.pixels
    except ImportError:
        raise InputError(
            f"{file} is a DICOM file, which needs pydicom. Run: pip install 'pydicom>=3' imagecodecs"
        ) from None
    return pydicom


def is_no_image(file: Path) -> bool:
    """Whether this DICOM file is an index, a report or the like. A damaged image is still an image."""
    heartbeat.beat()
    pydicom = _pydicom(file)
    try:
        with warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(file, force=True, stop_before_pixels=True, specific_tags=_OF_ITS_KIND)
            kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    except Exception:  # Decoding the file will give the reason.
        return False
    return bool(kind) and "Rows" not in header and "Image Storage" not in kind.name


def ids(file: Path) -> tuple[str, str] | None:
    """The file's PatientID and StudyInstanceUID, or `None` if it is no DICOM file."""
    if not is_dicom_file(file):
        return None
    header = _pydicom(file).dcmread(file, force=True, stop_before_pixels=True)
    return str(header.get("PatientID") or "").strip(), str(header.get("StudyInstanceUID") or "")


def read(content: bytes, window: dicom_grey.Window, has_bits: bool) -> RawImage:
    """Read the file's one image. `window` and `has_bits` are what the user has said about its range."""
    pydicom = _pydicom()
    scan = pydicom.dcmread(io.BytesIO(content), force=True)  # Old files have no preamble.
    if "PixelData" not in scan or int(scan.get("NumberOfFrames") or 1) > 1:
        raise ValueError("not a DICOM file of one image")
    if scan.Rows * scan.Columns > MOST_PIXELS:
        raise Image.DecompressionBombError
    if "TransferSyntaxUID" not in scan.file_meta:
        encoding = {(True, True): "ImplicitVRLittleEndian", (False, True): "ExplicitVRLittleEndian"}
        name = encoding.get(scan.original_encoding, "ExplicitVRBigEndian")
        scan.file_meta.TransferSyntaxUID = getattr(pydicom.uid, name)
    values = dicom_decoders.pixel_array(scan)
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        return _from_palette(values, scan)
    if values.ndim == 3:
        return RawImage(values, scan.BitsStored)
    return dicom_grey.shown(values, scan, window, has_bits)


def _from_palette(values: NDArray[Any], scan: Any) -> RawImage:
    from pydicom.pixels import apply_color_lut

    palette = apply_color_lut(np.arange(2**scan.BitsStored).astype(values.dtype), scan)
    colours = apply_color_lut(values, scan)[..., :3]
    if colours.itemsize > 1 and palette[:, :3].max() < 2**8:  # Some declare 16 bits and hold 8.
        return RawImage(colours, 8, is_range_known=True, reading="palette of 8 bits")
    return RawImage(colours, 8 * colours.itemsize, is_range_known=True)

"""DICOM files as a viewer shows them: rescaled, windowed, and with white where the file means it."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ncray.core import heartbeat
from ncray.core.errors import InputError
from ncray.data.sources.pixels import MOST_PIXELS, Stored

_BEYOND_ANY_WINDOW = np.array([-1e12, 1e12])


def is_dicom(file: Path, content: bytes) -> bool:
    return content[128:132] == b"DICM" or file.suffix.lower() in (".dcm", ".dicom")


def _pydicom() -> Any:
    try:
        import pydicom
        import pydicom.pixels
    except ImportError:
        raise InputError("it is a DICOM file, which needs pydicom. Run: pip install 'pydicom>=3'") from None
    return pydicom


def ids(file: Path) -> tuple[str, str] | None:
    """The file's PatientID and StudyInstanceUID, or `None` if it is no DICOM file."""
    heartbeat.beat()
    try:
        with file.open("rb") as opened:
            if not is_dicom(file, opened.read(132)):
                return None
        header = _pydicom().dcmread(file, force=True, stop_before_pixels=True)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"cannot use {file}: {error}") from None
    return str(header.get("PatientID") or "").strip(), str(header.get("StudyInstanceUID") or "")


def read(content: bytes) -> Stored:
    pydicom = _pydicom()
    scan = pydicom.dcmread(io.BytesIO(content), force=True)  # Old files have no preamble.
    if "PixelData" not in scan or int(scan.get("NumberOfFrames") or 1) > 1:
        raise ValueError("not a DICOM file of one image")
    if scan.Rows * scan.Columns > MOST_PIXELS:
        raise Image.DecompressionBombError
    syntax = scan.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian).value
    if not (decoder := pydicom.pixels.get_decoder(syntax)).is_available:
        needs = "; or ".join(decoder.missing_dependencies)
        raise InputError(f"it is compressed as {syntax.name}, for which pydicom needs a decoder: {needs}")

    values, kind = scan.pixel_array, scan.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        colours = pydicom.pixels.apply_color_lut(values, scan)
        return Stored(colours[..., :3], 8 * colours.itemsize)
    if values.ndim == 3:
        return Stored(values, scan.BitsStored)
    # A MONOCHROME1 file also states INVERSE, and that is one inversion and not two.
    zero_is_white = kind == "MONOCHROME1" or scan.get("PresentationLUTShape") == "INVERSE"
    return _grey(values, scan, zero_is_white)


def _grey(values: NDArray[Any], scan: Any, zero_is_white: bool) -> Stored:
    from pydicom import pixels

    for name in ("RescaleSlope", "RescaleIntercept", "VOILUTFunction"):
        if name in scan and scan[name].is_empty:
            del scan[name]
    rescaled = pixels.apply_modality_lut(values, scan)
    if scan.get("VOILUTSequence"):
        brightness = _looked_up(rescaled, scan.VOILUTSequence[0])
    elif scan.get("WindowCenter") is not None and scan.get("WindowWidth") is not None:
        black, white = pixels.apply_windowing(_BEYOND_ANY_WINDOW, scan)
        brightness = (pixels.apply_windowing(rescaled, scan) - black) / (white - black)
    elif scan.get("ModalityLUTSequence"):
        return Stored(rescaled, scan.ModalityLUTSequence[0].LUTDescriptor[2], zero_is_white)
    elif values.min() < 0:
        raise ValueError("negative values without a window have no fixed range")
    else:  # A rescale alone moves the whole range along with the values, so only its sign matters.
        is_falling = float(scan.get("RescaleSlope") or 1) < 0
        return Stored(values, scan.BitsStored - scan.PixelRepresentation, zero_is_white != is_falling)
    return Stored(np.rint(255 * brightness.clip(0, 1)).astype(np.uint8), 8, zero_is_white)


def _looked_up(values: NDArray[Any], table: Any) -> NDArray[np.float64]:
    """pydicom's own look-up overflows in a table of more than 256 entries of 8 bits."""
    count, first, bits = table.LUTDescriptor
    entries = table.LUTData
    if isinstance(entries, bytes):
        entries = np.frombuffer(entries, np.uint8 if len(entries) == count else "<u2")
    return np.take(entries, np.rint(values).astype(np.int64) - first, mode="clip") / (2**bits - 1)

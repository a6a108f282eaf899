"""Made-up DICOM files."""

import io

import numpy as np
import pydicom
from pydicom.encaps import encapsulate

RAMP = np.linspace(0, 1, 16).reshape(4, 4)
WANTED = np.rint(255 * RAMP)


def levels(bits, values=RAMP):
    return np.rint(values * (2**bits - 1)).astype(np.uint16 if bits > 8 else np.uint8)


def item(**tags):
    made = pydicom.Dataset()
    made.update(tags)
    return made


def saved(scan):
    scan.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def dicom(values, syntax=None, frame=None, padding=None, **tags):
    """`frame` is the values as they are compressed in `syntax`. pydicom itself compresses RLE."""
    scan = item(SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage)
    kind, stored = tags.pop("PhotometricInterpretation", "MONOCHROME2"), tags.pop("BitsStored", 12)
    scan.set_pixel_data(values, kind, stored)
    scan.update({"SOPInstanceUID": "1.2.3"} | tags)
    if padding is not None:
        scan.add_new("PixelPaddingValue", "SS" if padding < 0 else "US", padding)
    if frame:
        scan.PixelData, scan.file_meta.TransferSyntaxUID = encapsulate([frame]), syntax
    elif syntax:
        scan.compress(syntax, generate_instance_uid=False)
    return saved(scan)


def look_up_table(entries, bits, first=0, word="<u2"):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [len(entries) % 2**16, first, bits])
    if word:
        table.add_new("LUTData", "OW", np.asarray(entries).astype(word).tobytes())
    else:
        table.add_new("LUTData", "US", np.asarray(entries).tolist())
    return [table]


def no_image(kind):
    """An index or a report."""
    scan = item(SOPClassUID=kind, SOPInstanceUID="1.2.3")
    scan.file_meta = pydicom.FileMetaDataset()
    scan.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    return saved(scan)

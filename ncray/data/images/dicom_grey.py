"""From a grey DICOM image's stored values to brightness: its rescale, and then its window or look-up table.

The steps are those of the DICOM standard, PS3.3 C.11, and pydicom computes them.
"""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ncray.data.images.pixels import RawImage

Window = tuple[float, float] | Literal["own"] | None  # The option `window`: a centre and a width.
IN_HOUNSFIELD_UNITS = "in Hounsfield units"
# CT without a window is shown on the usual scale of 12 bits. It is fixed, so that every set shares it.
CT_LOWEST, CT_HIGHEST = -1024, 3071
CT_SCALE = "[1024, 4096]"  # The window that shows that scale.


class _Rescale(NamedTuple):
    slope: float = 1
    intercept: float = 0

    def __str__(self) -> str:
        return f"times {self.slope:.10g} plus {self.intercept:.10g}"


class _Window(NamedTuple):
    centre: float
    width: float
    function: str = "LINEAR"

    def __str__(self) -> str:
        return f"[{self.centre:.10g}, {self.width:.10g}]" + f" {self.function}".removesuffix(" LINEAR")


class _Table(NamedTuple):
    """A DICOM look-up table."""

    first: int  # The value that the first entry is for.
    entries: bytes  # 16 bits each, with the lower byte first.
    declared_bits: int

    @property
    def bits(self) -> int:
        """The bits that the largest entry needs.

        Viewers go by the entries too, because some X-ray machines declare 16 bits and write 12.
        """
        largest = int(np.frombuffer(self.entries, "<u2").max())
        return max(8, (largest - 1).bit_length())  # A table of 12 bits may end with 4,096.

    def __str__(self) -> str:
        return f"look-up table {zlib.crc32(self.entries, self.first % 2**16):08x} of {self.bits} bits"


def parse_window(given: Any) -> Window:
    """The option `window`, or `None` if `given` is no valid one."""
    match given:
        case [int() | float() as centre, int() | float() as width] if width > 0:
            return float(centre), float(width)
    return "own" if given == "own" else None


def shown(values: NDArray[Any], scan: Any, window: Window, has_bits: bool) -> RawImage:
    """The image as a viewer shows it, or else through the user's `window`."""
    rescale = _first(_rescale_in(item, scan) for item in _items(scan, "PixelValueTransformationSequence"))
    view = _first(_view_in(item, scan) for item in _items(scan, "FrameVOILUTSequence"))
    rescale, view = rescale or _Rescale(), _Window(*window) if isinstance(window, tuple) else view
    # A MONOCHROME1 file also states INVERSE, and that is one inversion and not two.
    zero_is_white = scan.PhotometricInterpretation == "MONOCHROME1"
    zero_is_white |= scan.get("PresentationLUTShape") == "INVERSE"
    physical, padding = _rescaled(values, rescale), _padding(values, scan)
    is_ct = _is_ct(scan)

    if view:
        stored = RawImage(_viewed(physical, view), 8, zero_is_white, is_range_known=True)
        if not _are_plainly_stated(rescale, view, scan):
            stored = stored.read_as(f"{rescale} through {view}")
    elif isinstance(rescale, _Table):
        stored = RawImage(physical, rescale.bits, zero_is_white, is_range_known=True, rescale=_Rescale())
        stored = stored if rescale.bits == rescale.declared_bits else stored.read_as(str(rescale))
    elif is_ct and not has_bits and _is_in_hounsfield_units(scan, rescale, physical):
        stored = _on_the_ct_scale(physical, values, zero_is_white)
    else:
        stored = _as_stored(values, scan, rescale, zero_is_white)
        if not padding.all():
            picture = physical[~padding]
            stored = replace(stored, extent=(float(picture.min()), float(picture.max())))
    return replace(_with_black(padding, stored), ct_window=str(view or "none") if is_ct else None)


def _first(candidates: Iterator[Any]) -> Any:
    return next(filter(None, candidates), None)


def _items(scan: Any, macro: str) -> Iterator[Any]:
    """The places that may state a step. An enhanced file has them in its functional groups."""
    for name in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        for group in scan.get(name) or ():
            yield from group.get(macro) or ()
    yield scan


def _rescale_in(item: Any, scan: Any) -> _Rescale | _Table | None:
    if table := _table_in(item.get("ModalityLUTSequence"), scan):
        return table
    slope, intercept = item.get("RescaleSlope"), item.get("RescaleIntercept")
    if slope is None and intercept is None:
        return None
    return _Rescale(float(slope or 1), float(intercept or 0))


def _view_in(item: Any, scan: Any) -> _Window | _Table | None:
    """The look-up table or else the first window that `item` states, if any."""
    if table := _table_in(item.get("VOILUTSequence"), scan):
        return table
    if item.get("WindowCenter") is None or item.get("WindowWidth") is None:
        return None
    centre, width = (float(np.ravel(tag)[0]) for tag in (item.WindowCenter, item.WindowWidth))
    return _Window(centre, width, (item.get("VOILUTFunction") or "LINEAR").upper()) if width > 0 else None


def _table_in(sequence: Any, scan: Any) -> _Table | None:
    if not sequence or sequence[0].get("LUTData") is None:
        return None
    (count, first, bits), entries = sequence[0].LUTDescriptor, sequence[0].LUTData
    if isinstance(entries, bytes):
        word = "<u2" if scan.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
        entries = np.frombuffer(entries, word if len(entries) >= 2 * (count or 2**16) else np.uint8)
    return _Table(first, np.asarray(entries, "<u2")[: count or None].tobytes(), bits)


def _are_plainly_stated(rescale: _Rescale | _Table, view: _Window | _Table, scan: Any) -> bool:
    """Whether `rescale` and `view` are just what the file's top-level tags say.

    If so, the file's bytes alone make its digest.
    """
    is_whole = (scan.get("RescaleSlope") is None) == (scan.get("RescaleIntercept") is None)
    stated = (is_whole and _rescale_in(scan, scan)) or _Rescale()
    is_true = not isinstance(view, _Table) or view.bits == view.declared_bits
    return (rescale, view) == (stated, _view_in(scan, scan)) and is_true


def _dataset(**tags: Any) -> Any:
    """A pydicom dataset that states a single step, for pydicom's transforms. A window then gives 8 bits."""
    import pydicom

    made: Any = pydicom.Dataset()
    made.update({"PhotometricInterpretation": "MONOCHROME2", "BitsStored": 8, "PixelRepresentation": 0})
    made.update(tags)
    made.set_original_encoding(False, True)
    return made


def _rescaled(values: NDArray[Any], rescale: _Rescale | _Table) -> NDArray[Any]:
    from pydicom.pixels import apply_modality_lut

    if isinstance(rescale, _Table):
        return _looked_up(values, rescale)
    return apply_modality_lut(
        values, _dataset(RescaleSlope=rescale.slope, RescaleIntercept=rescale.intercept)
    )


def _looked_up(values: NDArray[Any], table: _Table) -> NDArray[np.uint16]:
    """Map the values through the table.

    pydicom is told of 16 bits, because its index overflows in a long table of 8 bits.
    """
    from pydicom.pixels import apply_modality_lut

    item = _dataset()
    item.add_new("LUTDescriptor", "US", [len(table.entries) // 2 % 2**16, 0, 16])
    item.add_new("LUTData", "OW", table.entries)
    places = np.rint(values).astype(np.int64) - table.first
    return apply_modality_lut(places, _dataset(ModalityLUTSequence=[item]))


def _viewed(physical: NDArray[Any], view: _Window | _Table) -> NDArray[np.uint8]:
    """Map physical values through the window or table to levels from 0 to 255."""
    from pydicom.pixels import apply_windowing

    if isinstance(view, _Table):
        levels = 255 * (_looked_up(physical, view) / (2**view.bits - 1)).clip(max=1)
    else:
        function = "LINEAR_EXACT" if view.width < 1 and view.function == "LINEAR" else view.function
        tags = _dataset(WindowCenter=view.centre, WindowWidth=view.width, VOILUTFunction=function)
        levels = apply_windowing(physical, tags)
    return np.rint(levels).astype(np.uint8)


def _padding(values: NDArray[Any], scan: Any) -> NDArray[np.bool_]:
    """The pixels outside the field of view. A stated value that the picture itself has is no padding."""
    stated = [scan.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # Writers confuse the tag's sign, and the cast gives it that of the pixels.
    ends = np.array([value for value in stated if isinstance(value, int)]).astype(values.dtype).tolist()
    if ends:
        padding = (values >= min(ends)) & (values <= max(ends))
        rest = values[~padding]
        if not rest.size or max(ends) + 1 < rest.min() or min(ends) - 1 > rest.max():
            return padding
    return np.zeros(values.shape, bool)


def _with_black(padding: NDArray[np.bool_], stored: RawImage) -> RawImage:
    """The image with its padding made black."""
    if not padding.any():
        return stored
    # In a range that is still open, the largest value stays white at any number of bits.
    black = 2**stored.depth - 1 if stored.zero_is_white else 0
    if np.all(stored.values[padding] == black):
        return stored
    return replace(stored, values=np.where(padding, black, stored.values)).read_as("black padding")


def _is_ct(scan: Any) -> bool:
    """Whether the values are CT densities. A scanner's screenshots and localisers say CT too, but are not."""
    units = _first(item.get("RescaleType") for item in _items(scan, "PixelValueTransformationSequence"))
    is_slice = scan.BitsStored > 8 and "LOCALIZER" not in (scan.get("ImageType") or ())
    return units == "HU" or (scan.get("Modality") == "CT" and is_slice)


def _is_in_hounsfield_units(scan: Any, rescale: _Rescale, physical: NDArray[Any]) -> bool:
    """Whether the rescaled values can be Hounsfield units.

    A CT file may have lost its intercept, or hold a micro-CT's raw counts.
    """
    has_room_for_air = bool(scan.PixelRepresentation) or min(rescale) < 0
    return has_room_for_air and bool(np.mean(physical > CT_HIGHEST) < 0.5)


def _on_the_ct_scale(physical: NDArray[Any], values: NDArray[Any], zero_is_white: bool) -> RawImage:
    levels = np.rint(physical).clip(CT_LOWEST, CT_HIGHEST).astype(np.int32) - CT_LOWEST
    stored = RawImage(levels, 12, zero_is_white, is_range_known=True, rescale=_Rescale(1, CT_LOWEST))
    return stored if np.array_equal(levels, values) else stored.read_as(IN_HOUNSFIELD_UNITS)


def _as_stored(values: NDArray[Any], scan: Any, rescale: _Rescale, zero_is_white: bool) -> RawImage:
    """The image over the range of its stored bits. A rescale moves that range along, or turns it round."""
    depth = scan.BitsStored - scan.PixelRepresentation
    is_display_ready = depth <= 8 and rescale == _Rescale()  # Like a PNG, it was windowed before.
    return RawImage(
        values, depth, zero_is_white != (rescale.slope < 0), rescale=None if is_display_ready else rescale
    )

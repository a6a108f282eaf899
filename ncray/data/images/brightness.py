"""One scale of brightness for a set, so that the way in which a file was saved cannot become a shortcut.

No image is stretched to its brightest pixel, because that would erase real differences between images.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ncray.core.text import plural
from ncray.data.images.dicom_grey import CT_SCALE, Window
from ncray.data.images.pixels import UnclearRange

_USUAL_DEPTHS = (8, 10, 12, 14, 15, 16, 20, 24, 32)
_DEEP = 15  # A file that declares fewer bits than a signed word has is taken at its word.
_NEAR_THE_TOP, _ENOUGH_FOR_A_SITE = 0.9, 0.02  # Shares of a depth's range, and of the files.


class Range(NamedTuple):
    """What one file shows of the range of its values."""

    depth: int  # The bits that the file has room for in each value.
    bits: int  # The bits that the image was scaled from.
    peak: int | None  # The brightest value, or `None` if the user or the file has said which value is white.
    is_range_known: bool  # The file itself says which value is white.
    is_blank: bool  # An image of one colour says nothing of how few bits its file uses.
    rescale: tuple[float, float] | None  # The slope and intercept of a DICOM file without a window.
    extent: tuple[float, float] | None  # That file's least and greatest physical value.
    has_negatives: bool
    is_dicom: bool
    ct_window: str | None

    @property
    def span(self) -> tuple[float, ...]:
        """The physical values that are black and white."""
        slope, intercept = self.rescale or (1, 0)
        return tuple(sorted(float(f"{intercept + slope * end:.6g}") for end in (0, 2**self.bits - 1)))


Ranges = Mapping[Path, Range]


def common_bits(ranges: Ranges) -> dict[Path, int]:
    """The bits to scale each deep file from, where all the files of its depth fit in fewer.

    12-bit X-rays in 16-bit files are an example.
    """
    chosen: dict[Path, int] = {}
    for depth, peaks in _peaks_by_depth(ranges).items():
        if depth < _DEEP:
            continue
        open_peaks = {
            file: range_.peak
            for file, range_ in ranges.items()
            if range_.depth == depth and range_.peak is not None
        }
        bits = min(depth, _usual_depth(max(open_peaks.values())))
        _refuse_two_depths(peaks, depth, bits)
        chosen |= dict.fromkeys(open_peaks, bits) if bits < depth else {}
    return chosen


def _peaks_by_depth(ranges: Ranges) -> dict[int, dict[Path, int]]:
    peaks = defaultdict[int, dict[Path, int]](dict)
    for file, range_ in ranges.items():
        if range_.peak and not range_.is_blank:
            peaks[range_.depth][file] = range_.peak
    return peaks


def _usual_depth(peak: int) -> int:
    return next(bits for bits in _USUAL_DEPTHS if peak < 2**bits)


def _refuse_two_depths(peaks: Mapping[Path, int], depth: int, bits: int) -> None:
    """Refuse a set in which some files seem to have been saved with fewer bits than the others.

    If the others use all 16, any dark file is in doubt. Otherwise the sign is a ceiling: the dark files'
    values run up to the top of a usual depth, and no file is just above it.
    """
    for fewer in (usual for usual in reversed(_USUAL_DEPTHS) if usual <= bits - 2):
        narrow = [file for file, peak in peaks.items() if peak < 2**fewer]
        top = max((peaks[file] for file in narrow), default=0)
        end_here = top > _NEAR_THE_TOP * 2**fewer and not any(
            peak.bit_length() == fewer + 1 for peak in peaks.values()
        )
        if narrow and (bits == 16 or (end_here and len(narrow) > _ENOUGH_FOR_A_SITE * len(peaks))):
            raise UnclearRange(
                f"{len(narrow):,} of {len(peaks):,} {depth}-bit images use at most {_usual_depth(top)} bits, "
                f"such as {narrow[0]}, and the others up to {bits}. If they were saved with fewer, name "
                f"them, as in `bits: {{'their_folder/*': {_usual_depth(top)}}}`. If they are just dark, set "
                f"`bits: {bits}`."
            )


def refuse_unlike_ct_windows(ranges: Ranges) -> None:
    """Refuse CT files whose windows differ, since equal densities would give different pixels."""
    examples = {range_.ct_window: file for file, range_ in ranges.items() if range_.ct_window}
    if len(examples) > 1:
        (one, first), (other, second), *_ = examples.items()
        raise UnclearRange(
            f"the CT files' windows differ, so equal Hounsfield units would give different pixels: {first} "
            f"has {one}, and {second} has {other}. Give all one centre and width, as in `window: [40, 400]`. "
            "To keep each file's own, set `window: own`."
        )


def refuse_negatives(ranges: Ranges) -> None:
    """Refuse a DICOM file with negative values and no window, since nothing says which value is black."""
    if file := next(
        (file for file, range_ in ranges.items() if range_.has_negatives and range_.extent), None
    ):
        raise UnclearRange(
            f"{file} has negative values and no window, so nothing says which is black. {_one_window(ranges)}"
        )


def refuse_unlike_spans(ranges: Ranges, has_bits_by_file: bool) -> None:
    """Refuse DICOM files without a window that differ in which physical values are black and white.

    If the user has said where each file's range ends, only the rescales must agree.
    """
    windowless = {file: range_ for file, range_ in ranges.items() if range_.rescale}
    examples = {
        range_.rescale if has_bits_by_file else range_.span: file for file, range_ in windowless.items()
    }
    if len(examples) > 1:
        first, second, *_ = examples.values()
        one, other = ("{:g} to {:g}".format(*ranges[file].span) for file in (first, second))
        raise UnclearRange(
            f"the rescales or stored bits of DICOM files without a window differ: {first} has room for "
            f"{one}, and {second} for {other}. If each machine uses its whole range, set `window: own`. "
            f"Otherwise equal values would give different pixels. {_one_window(ranges)}"
        )


def _one_window(ranges: Ranges) -> str:
    """The advice to set one window that covers the values of every file without a window."""
    windowless = [
        range_ for range_ in ranges.values() if range_.extent or (range_.rescale and range_.is_range_known)
    ]
    ends = [end for range_ in windowless for end in range_.extent or range_.span] or [0]
    low, high = min(ends), max(ends)
    return (
        f"The values run from {low:g} to {high:g}. Give all files one centre and width, as in "
        f"`window: [{(low + high) / 2:g}, {high - low + 1:g}]`."
    )


def scale(ranges: Ranges, window: Window) -> dict[str, str]:
    """The values of `bits` and `window` that would put another set on this one's scale."""
    options = {}
    if deep := [
        range_.bits for range_ in ranges.values() if range_.depth >= _DEEP and not range_.is_range_known
    ]:
        options["bits"] = str(max(deep))
    ct_windows = {range_.ct_window for range_ in ranges.values() if range_.ct_window}
    if isinstance(window, tuple):
        options["window"] = "[{:.10g}, {:.10g}]".format(*window)
    elif len(ct_windows) == 1 and (ct_window := min(ct_windows)).endswith(("]", "none")):
        options["window"] = ct_window.replace("none", CT_SCALE)
    elif any(range_.is_dicom for range_ in ranges.values()):
        options["window"] = "own"
    return options


def notes(ranges: Ranges, chosen: Mapping[Path, int]) -> Iterator[str]:
    """Say which depth was chosen, and which other images are dark."""
    for depth, bits in sorted({(ranges[file].depth, bits) for file, bits in chosen.items()}):
        count = sum(ranges[file].depth == depth for file in chosen)
        yield (
            f"the values of {plural(count, f'{depth}-bit image')} fit in {bits} bits, so {2**bits - 1:,} is "
            "read as white. `bits` can say otherwise"
        )
    for depth, peaks in _peaks_by_depth(ranges).items():
        narrow = [peak for peak in peaks.values() if peak < 2 ** (depth - 2)]
        if depth < _DEEP and len(narrow) > len(peaks) / 10:  # A few dark photographs are usual.
            bits = max(narrow).bit_length()
            option = bits if len(narrow) == len(peaks) else f"{{'their_folder/*': {bits}}}"
            yield (
                f"{len(narrow):,} of {len(peaks):,} {depth}-bit images use at most {bits} bits, and so come "
                f"out dark. To use their own range, set `bits: {option}`. If they are right, set "
                f"`bits: {depth}`"
            )

"""Decoding image files once, in parallel, into one uint8 array in the cache."""

import hashlib
import json
import os
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError
from rich.console import Console
from rich.progress import Progress

from ncray.core import cache
from ncray.core.errors import InputError
from ncray.core.files import write_bytes
from ncray.core.processes import cpu_count
from ncray.data.images import brightness, dicom, dicom_grey, pixels
from ncray.data.images.resizing import fitted
from ncray.data.inputs import Inputs

# When decoded pixels change, raise this, and change the digests of the affected files.
_REVISION = 3
_FILES_AT_ONCE = 256

Bits = int | Mapping[str, int] | None


class _Asked(NamedTuple):
    """The options that decide how files are decoded."""

    side: int
    bits: Bits
    window: dicom_grey.Window
    square: bool

    def bits_of(self, file: Path) -> int | None:
        """The bits that the option `bits` gives this file, if any."""
        if not isinstance(self.bits, Mapping):
            return self.bits
        return next((bits for pattern, bits in self.bits.items() if fnmatch(str(file), f"*/{pattern}")), None)


class _Outcome(NamedTuple):
    """What decoding one file gave: its digest, and either its fault or its range."""

    digest: str
    fault: str | None = None
    range: brightness.Range | None = None


@dataclass(frozen=True)
class Decoded:
    """A set of decoded images in the cache, and what decoding showed about their files."""

    _entry: Path
    _all: Inputs
    _row_of: dict[Path, int]
    digests: dict[Path, str]  # A hash of each file's bytes, and of any unusual reading of them.
    unreadable: dict[Path, str]  # The reason for each file that could not be decoded.
    notes: list[str]
    scale: dict[str, str]  # The options that would put another set on the same scale of brightness.

    @cached_property
    def digests_of_bytes(self) -> dict[Path | None, str]:
        """The hash of each readable file's bytes.

        Unreadable files are left out, because two empty files are not copies of one image.
        """
        readable = (file for file in self.digests if file not in self.unreadable)
        return {file: self.digests[file].partition(" ")[0] for file in readable}

    def dicom_ids(self, may_write: bool) -> dict[Path | None, tuple[str, str]]:
        """The patient and the study of each DICOM file. They are read once, and kept beside the pixels."""
        files, saved = (
            [file for file in self.digests if file not in self.unreadable],
            self._entry / ".ids.json",
        )
        try:
            ids_of = dict(zip(files, json.loads(saved.read_bytes()), strict=True))
        except (OSError, ValueError):
            with warnings.catch_warnings(action="ignore"):  # pydicom warns of ids that break the standard.
                ids_of = {file: dicom.ids(file) for file in files}
            if may_write:
                with suppress(OSError):  # The cache may be read-only.
                    write_bytes(saved, json.dumps(list(ids_of.values())).encode(), private=True)
        return {file: (ids[0], ids[1]) for file, ids in ids_of.items() if ids}

    def images(self, files: Sequence[Path]) -> Inputs:
        return self._all.subset(np.array([self._row_of[file] for file in files]))


def decode(
    files: Sequence[Path],
    side: int,
    cache_folder: Path,
    name: str,
    prepare: bool,
    bits: Bits = None,
    square: bool = False,
    private: bool = True,
    window: dicom_grey.Window = None,
) -> Decoded | None:
    """Decode the files, unless the cache has them. Without `prepare`, return `None` for uncached files.

    With `square`, an image's middle square is resized, and not the whole image.
    """
    asked = _Asked(side, bits, window, square)

    def opened(create: bool, *mended: list[Path]) -> Decoded | None:
        key = f"{name}-{side}px-{cache.signature(files, _REVISION, *asked, *mended)}"
        fill = partial(_fill, files=files, name=name, asked=asked) if create else None
        try:
            return _open(cache.entry(cache_folder, "decoded", key, fill, private=private), files, side)
        except cache.NotCached:
            return None

    if not (decoded := opened(create=False)):
        return opened(create=True) if prepare else None
    # A file that was cached as unreadable may be readable with the libraries that are installed now.
    if mended := _readable(list(decoded.unreadable), asked):
        return opened(prepare, mended)
    return decoded


def _readable(files: Sequence[Path], asked: _Asked) -> list[Path]:
    with warnings.catch_warnings(action="ignore"):
        return [file for file in files if not _one(file, asked)[1].fault]


def _open(entry: Path, files: Sequence[Path], side: int) -> Decoded:
    outcomes = [_Outcome(*outcome) for outcome in json.loads((entry / "files.json").read_bytes())]
    notes, scale = json.loads((entry / "reading.json").read_bytes())
    return Decoded(
        entry,
        Inputs.mapped(entry / "pixels", (side, side, 3)),
        {file: row for row, file in enumerate(files)},
        digests={file: outcome.digest for file, outcome in zip(files, outcomes, strict=True)},
        unreadable={
            file: outcome.fault for file, outcome in zip(files, outcomes, strict=True) if outcome.fault
        },
        notes=notes,
        scale=scale,
    )


def _fill(folder: Path, files: Sequence[Path], name: str, asked: _Asked) -> None:
    """Write a cache entry: every file's pixels and outcome, and the set's notes and scale."""
    if isinstance(asked.window, tuple) and not any(map(dicom.is_dicom_file, files)):
        raise InputError(f"{name}: `window` is for DICOM files, and it has none. For others, see `bits`.")
    size = asked.side * asked.side * 3
    if (needed := len(files) * size) > shutil.disk_usage(folder).free:
        raise InputError(
            f"{name} needs {needed / 1e9:.1f} GB in {folder.parent}. Set NCRAY_CACHE to a larger disk."
        )
    outcomes: dict[int, _Outcome] = {}
    ranges: dict[Path, brightness.Range] = {}
    with (
        warnings.catch_warnings(action="ignore"),  # Pillow warns of sizes that are checked here.
        Progress(console=Console(stderr=True)) as progress,
        ThreadPoolExecutor(cpu_count()) as pool,  # Pillow works without holding the GIL.
        (folder / "pixels").open("wb") as out,
    ):

        def write(rows: Sequence[int], bits: Mapping[Path, int], doing: str) -> None:
            task = progress.add_task(f"{doing} {len(rows):,} images of {name}", total=len(rows))
            for start in range(0, len(rows), _FILES_AT_ONCE):
                chunk = rows[start : start + _FILES_AT_ONCE]
                done = pool.map(lambda row: _one(files[row], asked, bits.get(files[row])), chunk)
                for row, (image, outcomes[row]) in zip(chunk, done, strict=True):
                    out.seek(row * size)
                    out.write(image)
                    if file_range := outcomes[row].range:
                        ranges[files[row]] = file_range
                progress.advance(task, len(chunk))

        write(range(len(files)), {}, "Decoding")
        brightness.refuse_negatives(ranges)
        if asked.window is None:
            brightness.refuse_unlike_ct_windows(ranges)
        if chosen := brightness.common_bits(ranges):
            write([row for row, file in enumerate(files) if file in chosen], chosen, "Scaling")
        if asked.window is None:
            brightness.refuse_unlike_spans(ranges, has_bits_by_file=isinstance(asked.bits, Mapping))
        out.flush()
        os.fsync(out.fileno())
    (folder / "files.json").write_text(json.dumps([outcome[:2] for outcome in outcomes.values()]))
    notes = [*brightness.notes(ranges, chosen), *_ct_note(outcomes.values())]
    (folder / "reading.json").write_text(json.dumps([notes, brightness.scale(ranges, asked.window)]))


def _ct_note(outcomes: Iterable[_Outcome]) -> Iterator[str]:
    if any(dicom_grey.IN_HOUNSFIELD_UNITS in outcome.digest for outcome in outcomes):
        yield (
            f"CT without a window is shown from {dicom_grey.CT_LOWEST} to {dicom_grey.CT_HIGHEST} Hounsfield "
            "units. For soft tissue, set `window: [40, 400]`"
        )


def _one(file: Path, asked: _Asked, common_bits: int | None = None) -> tuple[bytes, _Outcome]:
    """Decode one file. An unreadable one gives black pixels, and the reason."""
    try:
        content = file.read_bytes()
    except OSError as error:  # The error may be temporary, so the file must not be cached as unreadable.
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    digest, black = hashlib.sha256(content).hexdigest()[:32], bytes(asked.side * asked.side * 3)
    bits = asked.bits_of(file) or common_bits
    try:
        if is_dicom := dicom.is_dicom(file, content):
            stored = dicom.read(content, asked.window, has_bits=bool(asked.bits_of(file)))
        else:
            stored = pixels.read(content, full_depth=(bits or 16) < 16)
        used = stored.depth if stored.is_range_known else min(bits or stored.depth, stored.depth)
        image = fitted(stored.scaled(used), asked.side, asked.square)
    except Image.DecompressionBombError:
        raise InputError(f"{file} has over 100 megapixels, which is the limit. Scale it down.") from None
    except InputError as error:
        raise InputError(f"cannot use {file}: {error}") from None
    except UnidentifiedImageError:
        return black, _Outcome(digest, "not an image")
    except MemoryError:
        raise
    except Exception as error:  # A damaged file can make a decoder raise any exception.
        return black, _Outcome(digest, " ".join(str(error).split()) or type(error).__name__)
    if used not in (8, 16) or used != stored.depth or stored.zero_is_white:
        digest += f" {used} bits{', turned over' if stored.zero_is_white else ''}"
    is_open = not (bits or stored.is_range_known)
    file_range = brightness.Range(
        depth=stored.depth,
        bits=used,
        peak=stored.peak if is_open else None,
        is_range_known=stored.is_range_known,
        is_blank=is_open and stored.is_blank,
        rescale=stored.rescale,
        extent=stored.extent,
        has_negatives=stored.has_negatives,
        is_dicom=is_dicom,
        ct_window=stored.ct_window,
    )
    return image.tobytes(), _Outcome(f"{digest} {stored.reading}".strip(), None, file_range)

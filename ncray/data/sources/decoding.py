"""Decoding image files once, in parallel, into one uint8 array in the cache."""

import hashlib
import json
import os
import shutil
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from rich.console import Console
from rich.progress import Progress

from ncray.core.errors import InputError
from ncray.core.files import write_bytes
from ncray.core.processes import cpu_count
from ncray.data.images import Images
from ncray.data.sources import cache, dicom, pixels

# When decoded pixels change, raise this, and change the digests of the files that it affects.
_REVISION = 2
_FILES_AT_ONCE = 256

Bits = int | Mapping[str, int] | None


class _Outcome(NamedTuple):
    digest: str
    fault: str | None = None
    depth: int = 8
    bits_in_use: int | None = None  # This is `None` if the user has said, or if the image cannot show it.


@dataclass(frozen=True)
class Decoded:
    _entry: Path
    _all: Images
    _row_of: dict[Path, int]
    digests: dict[Path, str]  # This has a hash of each file's bytes, and of any unusual reading of them.
    unreadable: dict[Path, str]  # This has the reason for each file that could not be decoded.
    notes: list[str]

    @cached_property
    def digests_of_bytes(self) -> dict[Path | None, str]:
        """Unreadable files have none, because two that are empty are no copies of one image."""
        readable = (file for file in self.digests if file not in self.unreadable)
        return {file: self.digests[file].partition(" ")[0] for file in readable}

    def dicom_ids(self, may_write: bool) -> dict[Path | None, tuple[str, str]]:
        """The patient and the study of each DICOM file. They are read once, and kept beside the pixels."""
        files, saved = (
            [file for file in self.digests if file not in self.unreadable],
            self._entry / ".ids.json",
        )
        try:
            found = dict(zip(files, json.loads(saved.read_bytes()), strict=True))
        except (OSError, ValueError):
            with warnings.catch_warnings(action="ignore"):  # pydicom warns of ids that break the standard.
                found = {file: dicom.ids(file) for file in files}
            if may_write:
                with suppress(OSError):  # The cache may be read-only.
                    write_bytes(saved, json.dumps(list(found.values())).encode(), private=True)
        return {file: (own[0], own[1]) for file, own in found.items() if own}

    def images(self, files: Sequence[Path]) -> Images:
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
) -> Decoded | None:
    """Returns `None` if the images are not in the cache and `prepare` is false.

    With `square`, an image's middle square is resized, and not all of it.
    """

    def entry_of(*version: object) -> Path:
        return cache_folder / "decoded" / f"{name}-{side}px-{cache.signature(files, *version)}"

    entry = entry_of(_REVISION, bits, *(["square"] if square else []))
    if prepare or cache.is_whole(entry):
        cache.ensure(entry, lambda folder: _fill(folder, files, side, name, bits, square), private)
        return _open(entry, files, side)
    # Until a run has decoded them anew, the first releases' entry lets a dry run find the finished trials.
    with suppress(OSError, ValueError):
        return None if bits or square else _open(entry_of(1), files, side)
    return None


def _open(entry: Path, files: Sequence[Path], side: int) -> Decoded:
    outcomes = [_Outcome(*each) for each in json.loads((entry / "files.json").read_bytes())]
    if len(images := Images.mapped(entry / "pixels", side)) != len(files):
        raise ValueError(f"{entry} is cut short")
    return Decoded(
        entry,
        images,
        {file: row for row, file in enumerate(files)},
        digests={file: each.digest for file, each in zip(files, outcomes, strict=True)},
        unreadable={file: each.fault for file, each in zip(files, outcomes, strict=True) if each.fault},
        notes=list(_too_dark(outcomes)),
    )


def _too_dark(outcomes: Sequence[_Outcome]) -> Iterator[str]:
    """Notes on files that use only part of their range. Stretching each would erase real differences."""
    in_use = Counter((each.depth, each.bits_in_use) for each in outcomes if each.bits_in_use)
    for depth in sorted({depth for depth, _ in in_use}):
        counts = {bits: count for (own, bits), count in in_use.items() if own == depth and bits}
        # One image may well stay below half of the range, but a whole set does not.
        most = depth - (1 if max(counts) < depth > 8 else 2)
        narrow, total = sum(count for bits, count in counts.items() if bits <= most), sum(counts.values())
        if narrow > (0 if depth > 8 else total / 10):  # Among photographs, a few dark ones are usual.
            bits = max(bits for bits in counts if bits <= most)
            option = bits if narrow == total else f"{{'their_folder/*': {bits}}}"
            yield (
                f"{narrow:,} of {total:,} {depth}-bit images use at most {bits} bits, and so come out dark. "
                f"To use their own range, set `bits: {option}`. If they are right, set `bits: {depth}`"
            )


def _fill(folder: Path, files: Sequence[Path], side: int, name: str, bits: Bits, square: bool) -> None:
    needed = len(files) * side * side * 3
    if needed > shutil.disk_usage(folder).free:
        raise InputError(
            f"{name} needs {needed / 1e9:.1f} GB in {folder.parent}. Set NCRAY_CACHE to a larger disk."
        )
    outcomes = []
    with (
        warnings.catch_warnings(action="ignore"),  # Pillow warns of sizes that are checked here.
        Progress(console=Console(stderr=True)) as progress,
        ThreadPoolExecutor(cpu_count()) as pool,  # Pillow works without holding the GIL.
        (folder / "pixels").open("wb") as out,
    ):
        task = progress.add_task(f"Decoding {len(files):,} images of {name}", total=len(files))
        for start in range(0, len(files), _FILES_AT_ONCE):
            chunk = files[start : start + _FILES_AT_ONCE]
            for image, outcome in pool.map(
                lambda file: _one(file, side, _bits_of(file, bits), square), chunk
            ):
                out.write(image)
                outcomes.append(outcome)
            progress.update(task, completed=len(outcomes))
        out.flush()
        os.fsync(out.fileno())
    (folder / "files.json").write_text(json.dumps(outcomes))


def _bits_of(file: Path, bits: Bits) -> int | None:
    if not isinstance(bits, Mapping):
        return bits
    return next((own for pattern, own in bits.items() if fnmatch(str(file), f"*/{pattern}")), None)


def _one(file: Path, side: int, bits: int | None, square: bool) -> tuple[bytes, _Outcome]:
    """An unreadable file gives black pixels, and the reason."""
    try:
        content = file.read_bytes()
    except OSError as error:  # This may be temporary, so the file must not be cached as unreadable.
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    digest, black = hashlib.sha256(content).hexdigest()[:32], bytes(side * side * 3)
    try:
        is_dicom = dicom.is_dicom(file, content)
        stored = dicom.read(content) if is_dicom else pixels.read(content, full_depth=(bits or 16) < 16)
        used = min(bits or stored.depth, stored.depth)
        image = stored.scaled(used)
        if square:
            image = ImageOps.fit(image, (min(image.size),) * 2, Image.Resampling.NEAREST)
        image = image.resize((side, side), Image.Resampling.BILINEAR)
    except Image.DecompressionBombError:
        raise InputError(f"{file} has over 100 megapixels, which is the limit. Scale it down.") from None
    except InputError as error:
        raise InputError(f"cannot use {file}: {error}") from None
    except UnidentifiedImageError:
        return black, _Outcome(digest, "not an image")
    except MemoryError:
        raise
    except Exception as error:  # A damaged file can make a decoder raise any exception.
        return black, _Outcome(digest, str(error) or type(error).__name__)
    if used not in (8, 16) or used != stored.depth or stored.zero_is_white:
        digest += f" {used} bits{', turned over' if stored.zero_is_white else ''}"
    return image.tobytes(), _Outcome(digest, None, stored.depth, None if bits else stored.bits_in_use)

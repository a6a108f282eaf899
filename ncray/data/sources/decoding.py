"""Decoding image files once, in parallel, into one uint8 array in the cache."""

import hashlib
import io
import json
import os
import shutil
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from rich.console import Console
from rich.progress import Progress

from ncray.core.errors import InputError
from ncray.data.images import Images
from ncray.data.sources import cache

_REVISION = 1  # When decoded pixels change, raise this and the revision of every `Listed` dataset.
_MOST_PIXELS = 100_000_000
# EPS is left out, because Pillow would hand it to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_FILES_AT_ONCE = 256
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Decoded:
    _all: Images
    _row_of: dict[Path, int]
    digests: dict[Path, str]  # This has a hash of each file's bytes.
    unreadable: dict[Path, str]  # This has the reason for each file that could not be decoded.

    def images(self, files: Sequence[Path]) -> Images:
        return self._all.subset(np.array([self._row_of[file] for file in files]))


def decode(files: Sequence[Path], side: int, cache_folder: Path, name: str, prepare: bool) -> Decoded | None:
    """Returns `None` if the images are not in the cache and `prepare` is false."""
    entry = cache_folder / "decoded" / f"{name}-{side}px-{cache.signature(files, _REVISION)}"
    if not prepare and not entry.exists():
        return None
    cache.ensure(entry, lambda folder: _fill(folder, files, side, name))
    outcomes = dict(zip(files, json.loads((entry / "files.json").read_bytes()), strict=True))
    return Decoded(
        Images.mapped(entry / "pixels", side),
        {file: row for row, file in enumerate(files)},
        digests={file: digest for file, (digest, _) in outcomes.items()},
        unreadable={file: fault for file, (_, fault) in outcomes.items() if fault},
    )


def _fill(folder: Path, files: Sequence[Path], side: int, name: str) -> None:
    needed = len(files) * side * side * 3
    if needed > shutil.disk_usage(folder).free:
        raise InputError(
            f"{name} needs {needed / 1e9:.1f} GB in {folder.parent}. Set NCRAY_CACHE to a larger disk."
        )
    outcomes = []
    with (
        warnings.catch_warnings(action="ignore"),  # Pillow warns of sizes that `_one` checks itself.
        Progress(console=Console(stderr=True)) as progress,
        ThreadPoolExecutor(joblib.cpu_count()) as pool,  # Pillow works without holding the GIL.
        (folder / "pixels").open("wb") as out,
    ):
        task = progress.add_task(f"Decoding {len(files):,} images of {name}", total=len(files))
        for start in range(0, len(files), _FILES_AT_ONCE):
            chunk = files[start : start + _FILES_AT_ONCE]
            for pixels, *outcome in pool.map(lambda file: _one(file, side), chunk):
                out.write(pixels)
                outcomes.append(outcome)
            progress.update(task, completed=len(outcomes))
        out.flush()
        os.fsync(out.fileno())
    (folder / "files.json").write_text(json.dumps(outcomes))


def _one(file: Path, side: int) -> tuple[bytes, str, str | None]:
    """A file's pixels, the hash of its bytes and, if it is unreadable, the reason."""
    try:
        content = file.read_bytes()
    except OSError as error:  # This may be temporary, so the file must not be cached as unreadable.
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    if content[128:132] == b"DICM" or file.suffix.lower() in (".dcm", ".dicom"):
        raise InputError(
            f"{file} is a DICOM file, which ncray does not read. Convert the images to PNG first, "
            "for example with DCMTK's dcmj2pnm or with pydicom."
        )
    digest = hashlib.sha256(content).hexdigest()[:32]
    too_large = InputError(f"{file} has over 100 megapixels, which is the limit. Scale it down.")
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > _MOST_PIXELS:
                raise Image.DecompressionBombError
            if image.format == "TIFF" and (image.mode == "I" or getattr(image, "n_frames", 1) > 1):
                raise ValueError("a TIFF of 32-bit pixels or of several pages")
            return _upright(image).resize((side, side), Image.Resampling.BILINEAR).tobytes(), digest, None
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        return bytes(side * side * 3), digest, "not an image"
    except MemoryError:
        raise
    except Exception as error:  # A damaged file can make a decoder raise any exception.
        return bytes(side * side * 3), digest, str(error) or type(error).__name__


def _upright(image: Image.Image) -> Image.Image:
    """Apply the EXIF rotation. `ImageOps.exif_transpose` would fail on any damaged tag."""
    rgb = _as_rgb(image)  # This comes first, because loading a TIFF rotates it and removes the tag.
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return rgb if turn is None else rgb.transpose(turn)


def _as_rgb(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip 16-bit values at 255, and show transparent pixels' colours."""
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise ValueError("floating-point, signed or 32-bit pixels have no fixed range")
        image = Image.fromarray(np.rint(values / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image.convert("RGB")

"""Pretrained weights, by torchvision's name or from a file."""

import re
from pathlib import Path

import torch
from torch import Tensor

from ncray.core.errors import InputError, unknown
from ncray.core.locations import cache_folder
from ncray.data.dataset import MissingData
from ncray.data.sources.download import checksum, fetch


def is_name(pretrained: str) -> bool:
    return re.fullmatch(r"default|imagenet\w*", pretrained, re.IGNORECASE) is not None


def url_of(model: str, pretrained: str) -> str:
    from torchvision.models import get_model_weights  # This is slow to import.

    known = get_model_weights(model).__members__
    if pretrained.upper() not in known:
        raise InputError(f"model {model}: {unknown('pretrained weights', pretrained, known)}")
    return known[pretrained.upper()].url


def weights_file(model: str, pretrained: str, download: bool) -> Path:
    if not is_name(pretrained):
        if not Path(pretrained).is_file():
            raise MissingData(f"The weights file {pretrained} is missing.")
        return Path(pretrained)
    url = url_of(model, pretrained)
    target = cache_folder() / "weights" / url.rpartition("/")[2]
    absent = f"The {pretrained} weights of {model} are not in {target}. `pretrained` can also name a file."
    # torchvision's file names end in the start of their SHA-256.
    return fetch(url, target, checksum("sha256", target.stem.rpartition("-")[2], url), absent, download)


def read_weights(path: Path, wanted: dict[str, Tensor]) -> dict[str, Tensor]:
    """Read the `wanted` weights from a state dict file, without letting the file run code."""
    try:
        saved = dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # A damaged pickle can raise any exception.
        raise InputError(
            f"{path} is not a plain state dict saved by torch ({type(error).__name__})"
        ) from None
    saved = {name: value for name, value in saved.items() if not str(name).startswith("fc.")}
    # Files from old versions of torch lack these counters.
    needed = [name for name in wanted if not name.endswith("num_batches_tracked")]
    unfit = [name for name in needed if getattr(saved.get(name), "shape", None) != wanted[name].shape]
    if odd := next(iter([*unfit, *(name for name in saved if name not in wanted)]), None):
        raise InputError(f"{path} holds another model's weights: {odd} does not fit")
    return wanted | saved

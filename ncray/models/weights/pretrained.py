"""Pretrained weights, by torchvision's name or from a file."""

import re
from pathlib import Path

from ncray.core.cache.downloads import checksum, fetch
from ncray.core.errors import InputError, MissingData, unknown
from ncray.core.locations import cache_folder


def is_name(pretrained: str) -> bool:
    """Whether `pretrained` is torchvision's name for some weights, and not a path."""
    return re.fullmatch(r"default|imagenet\w*", pretrained, re.IGNORECASE) is not None


def url_of(model: str, pretrained: str) -> str:
    from torchvision.models import get_model_weights  # Slow to import.

    known = get_model_weights(model).__members__
    if pretrained.upper() not in known:
        raise InputError(f"model {model}: {unknown('pretrained weights', pretrained, known)}")
    return known[pretrained.upper()].url


def own_file(path: str) -> Path:
    """The path of a user's weights file. Raises `MissingData` if there is no file."""
    if not Path(path).is_file():
        raise MissingData(f"The weights file {path} is missing.")
    return Path(path)


def weights_file(model: str, pretrained: str, download: bool) -> Path:
    """The file that `pretrained` stands for: the user's, or torchvision's in ncray's cache."""
    if not is_name(pretrained):
        return own_file(pretrained)
    url = url_of(model, pretrained)
    root, name = cache_folder(), url.rpartition("/")[2]
    target = root / "weights" / name
    absent = f"The {pretrained} weights of {model} are not in {target}. `pretrained` can also name a file."
    # torchvision's file names end in the start of their SHA-256.
    check = checksum("sha256", target.stem.rpartition("-")[2], url)
    return fetch(root, "weights", name, url, check, absent, download)

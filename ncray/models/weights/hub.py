"""Weights from Hugging Face. They stay in its cache, and are downloaded only if they are absent."""

from contextlib import suppress
from pathlib import Path

from ncray.core.errors import MissingData, first_line
from ncray.core.terminal import say


def weights_file(repository: str, name: str | None, download: bool) -> Path:
    """The local path of a repository's weights. `name` is the file's name, if that is not the usual one.

    The same weights in safetensors are preferred.
    """
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache  # It comes with timm.

    name = name or "pytorch_model.bin"
    names = dict.fromkeys([name.replace("pytorch_model", "model").replace(".bin", ".safetensors"), name])
    for candidate in names:
        if isinstance(cached := try_to_load_from_cache(repository, candidate), str):
            return Path(cached)
    absent = f"The weights of {repository} are not in Hugging Face's cache."
    if not download:
        raise MissingData(f"{absent} A run downloads them.")
    say(f"Downloading the weights of {repository}")
    try:
        for candidate in names:
            with suppress(errors.RemoteEntryNotFoundError):
                return Path(hf_hub_download(repository, candidate))
        raise FileNotFoundError(f"it has no {name}")
    except Exception as error:  # The client raises its HTTP library's errors too.
        raise MissingData(
            f"{absent} Downloading them failed ({first_line(error)}). `pretrained` can also name a file."
        ) from None

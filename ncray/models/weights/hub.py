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


# A model needs a file of each part. The first pattern that it has files for counts.
_PARTS_OF_A_TEXT_MODEL: dict[str, list[tuple[str, ...]]] = {
    "config.json": [("config.json",)],
    "tokeniser": [("tokenizer.json",), ("vocab.txt", "vocab.json", "merges.txt", "*.model")],
    "weights": [("model*.safetensors",), ("pytorch_model*.bin",)],
}


def text_model_files(name: str, download: bool) -> list[Path]:
    """The files that decide what a model of the transformers library does, in a folder or a repository."""
    if Path(name).is_absolute():
        return _text_model_files(Path(name))
    from huggingface_hub import snapshot_download  # It comes with transformers.

    with suppress(OSError, ValueError, MissingData):
        return _text_model_files(
            Path(snapshot_download(name, local_files_only=True, allow_patterns="config.json"))
        )
    absent = f"The model {name} is not in Hugging Face's cache."
    if not download:
        raise MissingData(f"{absent} A run downloads it.")
    say(f"Downloading {name}")
    try:
        folder = Path(
            snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.model", "model*.safetensors"])
        )
        if not any(folder.glob("model*.safetensors")):
            snapshot_download(name, allow_patterns="pytorch_model*.bin")
    except Exception as error:  # The client raises its HTTP library's errors too.
        raise MissingData(
            f"{absent} Downloading it failed ({first_line(error)}). `id` can also name a folder."
        ) from None
    return _text_model_files(folder)


def _text_model_files(folder: Path) -> list[Path]:
    files = []
    for part, choices in _PARTS_OF_A_TEXT_MODEL.items():
        by_choice = (sorted(file for pattern in each for file in folder.glob(pattern)) for each in choices)
        if not (found := next(filter(None, by_choice), None)):
            raise MissingData(f"The model's folder {folder} is missing, or has no {part}.")
        files += found
    return [*files, *folder.glob("tokenizer_config.json")]

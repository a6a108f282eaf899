"""A text encoder of the transformers library, such as BERT, without its head."""

import functools
import importlib.util
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ncray.core import cache
from ncray.core.errors import InputError, first_line
from ncray.core.files import file_digest
from ncray.core.locations import Locations
from ncray.core.options import ComponentConfig
from ncray.core.options import Options as BaseOptions
from ncray.core.text import some
from ncray.data.contents.texts import texts_of
from ncray.data.splits import Data
from ncray.models.encoder import Encoder
from ncray.models.weights import hub

_ALIKE_AT_ONCE = 8  # A CPU takes this many texts of like length together, which saves most of the padding.
_ROWS_AT_ONCE = 4096


class Transformer(Encoder):
    """A text encoder from Hugging Face or a folder, such as distilbert/distilbert-base-uncased."""

    name = "transformer"
    takes = ("text",)
    rereads_its_files = True

    class Options(BaseOptions):
        id: str = Field("distilbert/distilbert-base-uncased", min_length=1)
        max_tokens: int = Field(512, ge=8)  # A model that takes fewer keeps its own limit.
        pooling: Literal["mean", "first"] = "mean"

    def __init__(self, options: Options, size: int) -> None:
        super().__init__()
        folder = hub.text_model_files(options.id, download=True)[0].parent
        self.net, self._tokeniser, self._pooling = (
            _network(folder),
            _Tokeniser(folder, options),
            options.pooling,
        )
        self.width = self.net.config.hidden_size
        stacks = (name for name, part in self.net.named_modules() if isinstance(part, nn.ModuleList))
        if blocks := next(stacks, None):
            self.feature_layers = [
                f"net.{blocks}.{place}" for place in range(len(self.net.get_submodule(blocks)))
            ]
        self._mask_nt = torch.empty(0)
        self.train()

    def forward(self, inputs: Tensor) -> Tensor:
        if not len(inputs):  # A worker's share may be empty.
            return torch.zeros(0, self.width, device=inputs.device)
        tokens = self._tokeniser(texts_of(inputs))
        order = np.argsort(list(map(len, tokens["input_ids"])), kind="stable")
        # Whoever watches a layer expects one call, with the rows in their order.
        is_watched = any(self.get_submodule(name)._forward_hooks for name in self.feature_layers)
        if inputs.is_cuda or is_watched:
            return self._features(tokens, range(len(inputs)), inputs.device)
        parts = np.split(order, range(_ALIKE_AT_ONCE, len(order), _ALIKE_AT_ONCE))
        return torch.cat([self._features(tokens, rows, inputs.device) for rows in parts])[order.argsort()]

    def pooled(self, layer: str, output: Tensor) -> Tensor:
        """The first token's output, or the mean over a text's own tokens."""
        if self._pooling == "first":
            return output[:, 0]
        return (output * self._mask_nt[..., None]).sum(1) / self._mask_nt.sum(1, keepdim=True)

    def _features(self, tokens: dict[str, list[list[int]]], rows: Any, device: torch.device) -> Tensor:
        # The attention mask hides the padding, so any token will do for it.
        padded = {
            name: pad_sequence([torch.tensor(lists[row]) for row in rows], batch_first=True).to(device)
            for name, lists in tokens.items()
        }
        self._mask_nt = padded["attention_mask"]
        return self.pooled("", self.net(**padded).last_hidden_state)

    @classmethod
    def prepare(cls, options: Options, download: bool) -> str:
        _library()
        files = tuple(hub.text_model_files(options.id, download))
        return _checked_digest(files, options, cache.signature(files))

    @classmethod
    def own_training(cls, is_frozen: bool) -> dict[str, Any]:
        """Fine-tuning has the rate, batch and length of Sagawa et al. (ICLR 2020) on MultiNLI."""
        if is_frozen:
            return {"epochs": 20}
        return {"optimizer": "adamw", "lr": 2e-5, "batch_size": 32, "epochs": 3, "clip": 1.0}

    @classmethod
    def is_pretrained(cls, entry: ComponentConfig) -> bool:
        return True

    @classmethod
    def caveats_on(cls, options: Options, data: Data) -> list[str]:
        tokeniser, cut = _Tokeniser(hub.text_model_files(options.id, download=False)[0].parent, options), 0
        for stored in (split.inputs() for split in data.splits.values()):
            for start in range(0, len(stored), _ROWS_AT_ONCE):
                cut += tokeniser.count_too_long(texts_of(stored[start : start + _ROWS_AT_ONCE]))
        total = sum(map(len, data.splits.values()))
        return [f"{cut:,} of {total:,} samples are cut to their first {tokeniser.most} tokens"] * bool(cut)

    @classmethod
    def located(cls, entry: ComponentConfig, locations: Locations) -> ComponentConfig:
        """An id is a folder if there is one of that name, or if it is written as only a path can be."""
        folder = locations.find(entry["id"])
        is_a_folder = (folder / "config.json").is_file() or entry["id"].startswith((".", "/", "~"))
        return entry | {"id": str(folder)} if is_a_folder else entry

    @classmethod
    def user_paths(cls, entry: ComponentConfig) -> dict[str, str]:
        return {"id": entry["id"]} if Path(entry["id"]).is_absolute() else {}


class _Tokeniser:
    """A model's tokeniser, with the most tokens that a sample may have."""

    def __init__(self, folder: Path, options: Transformer.Options) -> None:
        with _reading(folder) as library:
            self._tokeniser = library.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            config = library.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        positions = getattr(config, "max_position_embeddings", None) or options.max_tokens
        self.most = min(options.max_tokens, self._tokeniser.model_max_length, positions)

    def __call__(self, samples: Sequence[Sequence[str]]) -> dict[str, list[list[int]]]:
        """Each sample's tokens. Of a pair that is too long, the longer text is cut first."""
        return self._tokens(samples, self.most)

    def count_too_long(self, samples: Sequence[Sequence[str]]) -> int:
        return sum(len(ids) > self.most for ids in self._tokens(samples, self.most + 1)["input_ids"])

    def _tokens(self, samples: Sequence[Sequence[str]], most: int) -> dict[str, list[list[int]]]:
        columns = map(list, zip(*samples, strict=True))
        return dict(self._tokeniser(*columns, truncation=True, max_length=most, return_attention_mask=True))


def _library() -> Any:
    if importlib.util.find_spec("transformers") is None:
        raise InputError(
            "model transformer needs the extra `text`. Install it with: pip install transformers"
        )
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Its threads would take other trials' cores.
    return importlib.import_module("transformers")  # Slow to import.


@contextmanager
def _reading(folder: Path) -> Iterator[Any]:
    """Yield the library, without its progress bars and its report on the head that is left out."""
    library = _library()
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    try:
        yield library
    except MemoryError:
        raise
    except Exception as error:  # It raises the errors of every library that it reads files with.
        raise InputError(f"model transformer: cannot read {folder} ({first_line(error)})") from None


def _network(folder: Path) -> Any:
    with _reading(folder) as library:
        net, loading = library.AutoModel.from_pretrained(
            folder, dtype=torch.get_default_dtype(), trust_remote_code=False, output_loading_info=True
        )
    if lacking := sorted(
        name for name in loading["missing_keys"] if not name.startswith(("pooler.", "decoder."))
    ):
        raise InputError(f"model transformer: {folder} has no weights for {some(lacking, 3)}")
    if hasattr(net, "pooler"):
        net.pooler = None  # It is part of a head, and may be random.
    return net.get_encoder() if net.config.is_encoder_decoder else net


@functools.cache
def _checked_digest(files: tuple[Path, ...], options: Transformer.Options, unless_changed: str) -> str:
    """Hash the model's files, once it has shown that it can encode a text."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        encoder = Transformer(options, size=0).eval()
        with _reading(files[0].parent):
            encoder(torch.tensor([list(b"a text")], dtype=torch.uint8))
    return "".join(map(file_digest, files))

"""An encoder with fixed weights. Its features of unaugmented inputs are computed once, for all trials."""

import hashlib
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from ncray.core import cache, heartbeat
from ncray.core.errors import TrialError
from ncray.core.precision import tf32
from ncray.data.batches import BatchSource
from ncray.data.unread import UnreadInputs
from ncray.models.encoder import Encoder, Wrapper

# An entry of the cache has this many rows, so that trials can share the work and a stop loses little.
_ROWS_IN_A_PART = 512
_ROWS_AT_ONCE = 32  # Fixed, because the rounding may depend on it.


class _Hashed(NamedTuple):
    """A hash of an encoder's weights, and its tensors' versions when the hash was taken."""

    versions: list[int]
    digest: str


class Frozen(Wrapper):
    """Wraps an encoder so that it does not train, and looks up the features of unread images in the cache."""

    batch_norm = False

    def __init__(self, encoder: Encoder, described: str) -> None:
        """Freeze `encoder`. `described` is a text of all that decides the features, besides the weights."""
        super().__init__(encoder.requires_grad_(False))
        self._described = described
        self._hashed: _Hashed | None = None
        self.eval()
        if encoder.rereads_its_files:
            self._as_read = self._digest()
            self.register_state_dict_post_hook(_leave_weights_out)
            self.register_load_state_dict_pre_hook(_put_weights_back)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, which also fixes batch norm's statistics and switches dropout off."""
        return super().train(False)

    def fixed_layers(self) -> set[nn.Module]:
        return set(self.encoder.modules())

    def forward(self, images: Tensor) -> Tensor:
        if not isinstance(images, UnreadInputs):
            return self.encoder(images)
        if images.was_read or (features_nd := self.fill(images.source)) is None:
            return self.encoder(images.pixels)
        return features_nd[images.rows].clone()  # A method may change them in place.

    def fill(self, source: BatchSource) -> Tensor | None:
        """The whole split's features, computed if need be. There are none if a method has thawed weights."""
        if (digest := self._digest()) is None:
            return None
        if digest not in source.features:
            source.features[digest] = self._features(source, digest)
        return source.features[digest]

    def refuse_hidden_changes(self) -> None:
        """Raise `TrialError` if a method has changed the weights through `.data`.

        That raises no tensor's version, so stale features have been looked up.
        """
        if self._hashed and (digest := self._digest()) and digest != self._hash():
            raise TrialError(
                "the method changes a frozen encoder's weights through `.data`, which its shared features "
                "cannot follow. Change them under torch.no_grad(), or leave out `freeze`."
            )

    def _tensors(self) -> list[Tensor]:
        return [*self.encoder.parameters(), *self.encoder.buffers()]

    def _digest(self) -> str | None:
        """The weights' hash, or `None` if a method has thawed some weights.

        A method that loads other weights, as JTT does, gets a new hash.
        """
        tensors = self._tensors()
        if any(tensor.requires_grad for tensor in tensors):
            self._hashed = None
            return None
        versions = [tensor._version for tensor in tensors]
        if self._hashed is None or self._hashed.versions != versions:
            self._hashed = _Hashed(versions, self._hash())
        return self._hashed.digest

    def _hash(self) -> str:
        digest = hashlib.sha256(self._described.encode())
        for tensor in self._tensors():
            digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def _features(self, source: BatchSource, digest: str) -> Tensor:
        """The whole split's features, read from the cache. Parts that the cache lacks are computed."""
        if self.encoder.plugins:
            # A plug-in's features may also depend on a file or a global. A change shows in the first rows.
            first_nd = self._encoded(source, range(min(len(source), _ROWS_AT_ONCE)))
            digest += hashlib.sha256(first_nd.cpu().numpy().tobytes()).hexdigest()
        starts = range(0, len(source), _ROWS_IN_A_PART)
        parts = [range(start, min(start + _ROWS_IN_A_PART, len(source))) for start in starts]
        root = source.cache_folder or Path()
        fills = [(_key(source, rows, digest), partial(self._compute, source, rows)) for rows in parts]
        # To share the work, first pass over parts that other trials have begun.
        for key, fill in fills:
            if not cache.is_being_made(root, "features", key):
                cache.entry(root, "features", key, fill)
        files = (cache.entry(root, "features", key, fill) / "features" for key, fill in fills)
        stored = [torch.from_numpy(np.fromfile(file, np.uint8)) for file in files]
        flat = torch.cat(stored).view(torch.get_default_dtype())
        return flat.view(len(source), self.width).to(source.dist.device)

    def _compute(self, source: BatchSource, rows: range, folder: Path) -> None:
        (folder / "features").write_bytes(self._encoded(source, rows).cpu().numpy().tobytes())

    @torch.no_grad()
    def _encoded(self, source: BatchSource, rows: range) -> Tensor:
        batches = (slice(start, min(start + _ROWS_AT_ONCE, rows.stop)) for start in rows[::_ROWS_AT_ONCE])
        with torch.autocast(source.dist.device.type, enabled=False), tf32(source.dist.device):
            return torch.cat([self.encoder(source.inputs(batch)) for batch in batches])


def _leave_weights_out(frozen: Frozen, state: dict[str, Tensor], prefix: str, _: object) -> None:
    """Keep hundreds of megabytes, which are the same in every trial, out of checkpoints and saved weights."""
    if frozen._digest() != frozen._as_read:
        raise TrialError(f"the method changes the frozen {frozen.encoder.name}. Leave out `freeze`.")
    for name in [name for name in state if name.startswith(f"{prefix}encoder.")]:
        del state[name]


def _put_weights_back(frozen: Frozen, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    state.update(frozen.encoder.state_dict(prefix=f"{prefix}encoder."))


def _key(source: BatchSource, rows: range, encoder: str) -> str:
    """A part's key in the cache. It covers the inputs themselves, so it cannot be taken for other data's."""
    device = source.dist.device
    maker = torch.cuda.get_device_name(device) if device.type == "cuda" else torch.get_num_threads()
    inputs = (source.stored.shape, source.preprocess.identity)
    digest = hashlib.sha256(
        repr((encoder, inputs, maker, torch.__version__, torch.get_default_dtype())).encode()
    )
    digest.update(source.stored[rows.start : rows.stop].data)
    heartbeat.beat()
    return digest.hexdigest()[:32]

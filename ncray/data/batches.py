"""Batches: fetching a split's stored inputs, and preprocessing them a whole batch at a time."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType
from typing import Protocol

import torch
from torch import Tensor

from ncray.config.inputs import InputSettings, InputSpec
from ncray.core import heartbeat
from ncray.core.distributed import DistributedContext
from ncray.core.errors import TrialError
from ncray.core.precision import bf16
from ncray.data.images.augmentation import Draws
from ncray.data.images.augmentation.transform import Transform
from ncray.data.images.preprocess import ImagePreprocess
from ncray.data.inputs import Inputs
from ncray.data.splits import UNKNOWN, Integers, Split
from ncray.data.splitting import halved
from ncray.data.unread import UnreadInputs
from ncray.data.upload import PinnedUploads, Rows, fits_on, upload_all, upload_plainly

Places = slice | Tensor


class Preprocess(Protocol):
    """Turns stored inputs of one kind into a network's input."""

    draws: Mapping[str, int]  # How many uniform numbers augmentation needs for each sample, by purpose.
    identity: str  # A description of everything that decides the result without draws.

    def __call__(
        self, stored: Tensor, draws: Draws | None = None, transform: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """Preprocess a batch. It is augmented only with `draws`, and `transform` comes before any scaling."""


class _AsStored:
    """The `Preprocess` of vectors and texts, which were encoded when they were stored."""

    draws: Mapping[str, int] = MappingProxyType({})
    identity = ""

    def __call__(
        self, stored: Tensor, draws: Draws | None = None, transform: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        # The copy is for a method that changes its inputs in place.
        return stored.to(torch.get_default_dtype() if stored.is_floating_point() else stored.dtype, copy=True)


def preprocess_for(spec: InputSpec, settings: InputSettings, device: torch.device) -> Preprocess:
    return ImagePreprocess(settings, device) if spec.kind == "image" else _AsStored()


class Batch:
    """One global batch. Only the inputs are sharded, so a method can be written as if for one worker."""

    def __init__(
        self, source: "BatchSource", rows: Tensor, draws: Draws, transformed: Tensor | None = None
    ) -> None:
        self._source, self._rows, self._draws, self._transformed = source, rows, draws, transformed
        # The samples' rows in their split.
        self.index = rows.to(source.dist.device, non_blocking=True)
        self.labels = source.labels[self.index]

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, places: Places) -> "Batch":
        """A part of the batch, with the same augmentation."""
        rows = self._rows[places] if isinstance(places, slice) else self.index[places]
        transformed = None if self._transformed is None else self._transformed[places]
        return Batch(self._source, rows, self._draws_of(places), transformed)

    @cached_property
    def groups(self) -> Tensor:
        return self._source.groups[self.index]

    @cached_property
    def images(self) -> Tensor:
        """The whole batch as a network sees it, augmented and normalised."""
        if self._transformed is not None:
            return self._transformed
        return self._source.inputs(self._rows, self._draws)

    @property
    def inputs(self) -> Tensor:
        """The same as `images`, under a name that also suits vectors and texts."""
        return self.images

    @inputs.setter
    def inputs(self, changed: Tensor) -> None:
        self.images = changed

    @cached_property
    def own_inputs(self) -> Tensor:
        """This worker's share of `images`. The other workers' shares are not preprocessed."""
        source, shard = self._source, self._source.dist.shard(len(self))
        if self._draws:
            return source.inputs(self._rows[shard], self._draws_of(shard))
        return source.plain_inputs(self._rows[shard])

    def encode(self, encoder: Callable[[Tensor], Tensor], images: Tensor | None = None) -> Tensor:
        """The features of `images`, by default the batch's, in full precision. Workers share the work."""
        dist, precision = self._source.dist, self._source.settings.precision
        if images is None and (self._transformed is not None or "images" in vars(self)):
            images = self.images  # The method may have changed them.
        share = self.own_inputs if images is None else images[dist.shard(len(images))]
        with dist.fork_rng(), bf16(dist.device, enabled=precision == "bf16"):
            features = encoder(share)
        return dist.all_gather(
            features.to(torch.get_default_dtype()), len(self if images is None else images)
        )

    def _draws_of(self, places: Places) -> Draws:
        return {purpose: draws_nk[places] for purpose, draws_nk in self._draws.items()}


class BatchSource:
    """Makes batches of one split. Its inputs are read batch by batch, unless `keep_on_gpu` is called."""

    def __init__(
        self,
        split: Split,
        spec: InputSpec,
        settings: InputSettings,
        dist: DistributedContext,
    ) -> None:
        self.settings, self.dist = settings, dist
        device = dist.device
        self.labels = torch.tensor(split.labels, device=device)
        self.scored_groups = torch.tensor(split.groups, device=device)
        self.has_groups, self.groups_were_read = UNKNOWN not in split.groups, False
        self.guessed_groups: Tensor | None = None  # If set, a method gets these as `groups`.
        self.stored, self._who = split.inputs(), split.who()
        self._resident: Tensor | None = None
        self._upload: Callable[[torch.device, Inputs, Rows], Tensor] = upload_plainly
        self.preprocess = preprocess_for(spec, settings, device)
        self.transform: Transform | None = None  # The sweep's transform, which `Setup` sets for training.
        self.cache_folder: Path | None = None  # If set, frozen encoders share their features there.
        self.features: dict[str, Tensor] = {}  # The whole split's features, by the encoder's hash.

    def __len__(self) -> int:
        return len(self.labels)

    def keep_on_gpu(self) -> None:
        """Upload all the inputs, if they fit. That pays only for a split that is read many times."""
        if self._resident is None and fits_on(self.dist.device, self.stored):
            self._resident = upload_all(self.dist.device, self.stored)

    def use_pinned_memory(self) -> None:
        """Have each batch copied during the previous step, if the inputs are not on the GPU already."""
        if self._resident is None:
            self._upload = PinnedUploads()

    @property
    def is_pinned(self) -> bool:
        return isinstance(self._upload, PinnedUploads)

    @property
    def groups(self) -> Tensor:
        """The bias labels, for a method. The read is noted, so that tables can mark the method."""
        if self.guessed_groups is not None:
            return self.guessed_groups
        self.groups_were_read = True
        return self.scored_groups

    def halves(self, cells: Sequence[Integers]) -> tuple[list[Integers], list[Integers]]:
        """Divide each of these arrays of rows in two, so that no patient or image is in both halves."""
        return halved(cells, self._who.units())

    @property
    def storage_device(self) -> torch.device:
        """The device that holds the inputs. Row indices should be on it too."""
        return torch.device("cpu") if self._resident is None else self._resident.device

    def prefetch(self, rows: Places) -> None:
        """Start reading these rows from disk, unless they are on the GPU or cached features replace them."""
        if self._resident is None and (self.preprocess.draws or not self.features):
            self.stored.prefetch(rows if isinstance(rows, slice) else rows.numpy())

    def new_generators(self) -> dict[str, torch.Generator]:
        """The random generators that `training_batch` draws from, by purpose."""
        purposes = [*self.preprocess.draws, *(["transform"] if self.transform else [])]
        return {purpose: torch.Generator(self.dist.device) for purpose in purposes}

    def training_batch(self, rows: Tensor, generators: Mapping[str, torch.Generator]) -> Batch:
        """The batch of these rows, with its augmentation drawn and the sweep's transform applied."""
        # Every worker draws for the whole global batch, so that the number of workers changes nothing.
        draws = {
            purpose: torch.rand(len(rows), width, generator=generators[purpose], device=self.dist.device)
            for purpose, width in self.preprocess.draws.items()
        }
        if self.transform is None:
            return Batch(self, rows, draws)
        transform = partial(_checked_transform, self.transform, generators["transform"])
        return Batch(self, rows, draws, self.preprocess(self._stored(rows), draws, transform))

    def inputs(self, rows: Places, draws: Draws | None = None) -> Tensor:
        """A network's input for these rows. Without draws it is not augmented."""
        return self.preprocess(self._stored(rows), draws)

    def plain_inputs(self, rows: Places) -> Tensor:
        """Like `inputs`, but a frozen encoder may look up the rows' features without reading the images."""
        heartbeat.beat()
        return UnreadInputs.of(self, rows) if self.cache_folder else self.inputs(rows)

    def _stored(self, rows: Places) -> Tensor:
        heartbeat.beat()
        if self._resident is not None:
            return self._resident[rows]
        on_host = rows if isinstance(rows, slice) else rows.cpu().numpy()
        return self._upload(self.dist.device, self.stored, on_host)


def _checked_transform(transform: Transform, generator: torch.Generator, inputs: Tensor) -> Tensor:
    changed = transform(inputs, generator)
    if not isinstance(changed, Tensor) or changed.shape != inputs.shape:
        shape = " × ".join(map(str, inputs.shape))
        raise TrialError(f"the transform {transform.name} should return what it gets: {shape} images")
    return changed


@torch.no_grad()
def own_outputs(network: Callable[[Tensor], Tensor], source: BatchSource, batch_size: int) -> Tensor:
    """The outputs for this worker's shard of the split. The caller must set evaluation mode."""
    share = source.dist.shard(len(source))
    step = max(batch_size // source.dist.world_size, 1)
    # An empty shard needs one pass too, for its width.
    starts = range(share.start, share.stop, step) or [share.start]
    batches = [slice(start, min(start + step, share.stop)) for start in starts]
    parts = []
    for rows, upcoming in zip(batches, [*batches[1:], slice(0)], strict=True):
        source.prefetch(upcoming)
        parts.append(network(source.plain_inputs(rows)))
    return torch.cat(parts)


def outputs(network: Callable[[Tensor], Tensor], source: BatchSource, batch_size: int) -> Tensor:
    """The outputs for the whole split, on every worker."""
    return source.dist.all_gather(own_outputs(network, source, batch_size), len(source))

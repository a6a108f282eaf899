"""Turning stored uint8 images into a network's input, a whole batch at a time."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from ncray.core import heartbeat
from ncray.core.distributed import DistributedContext
from ncray.core.errors import TrialError
from ncray.data.augmentation import Draws, augmented, draws_needed
from ncray.data.augmentation.geometry import centre
from ncray.data.augmentation.transform import Transform
from ncray.data.input_settings import InputSettings
from ncray.data.splitting import halved
from ncray.data.table import UNKNOWN, Integers, Split
from ncray.data.unread import UnreadImages
from ncray.data.upload import PinnedUploads, fits_on, upload_all, upload_plainly

Places = slice | Tensor


class Batch:
    """One global batch. Only the images are sharded, so a method can be written as if for one worker."""

    def __init__(
        self, source: "BatchSource", rows: Tensor, draws: Draws, transformed: Tensor | None = None
    ) -> None:
        self._source, self._rows, self._draws, self._transformed = source, rows, draws, transformed
        # These are the samples' rows in their split.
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
        return self._source.images(self._rows, self._draws)

    @cached_property
    def own_images(self) -> Tensor:
        """This worker's share of `images`. Unless a method has asked for those, only the share is made."""
        source, shard = self._source, self._source.dist.shard(len(self))
        if self._draws:
            return source.images(self._rows[shard], self._draws_of(shard))
        return source.plain_images(self._rows[shard])

    def encode(self, encoder: Callable[[Tensor], Tensor], images: Tensor | None = None) -> Tensor:
        """The features of `images`, or of the batch's own, in full precision. Workers share the work."""
        dist, bf16 = self._source.dist, self._source.settings.precision == "bf16"
        if images is None and (self._transformed is not None or "images" in vars(self)):
            images = self.images  # The method may have changed them.
        own = self.own_images if images is None else images[dist.shard(len(images))]
        with dist.fork_rng(), torch.autocast(dist.device.type, torch.bfloat16, enabled=bf16):
            features = encoder(own)
        return dist.all_gather(
            features.to(torch.get_default_dtype()), len(self if images is None else images)
        )

    def _draws_of(self, places: Places) -> Draws:
        return {purpose: draws_nk[places] for purpose, draws_nk in self._draws.items()}


class BatchSource:
    """One split. Its images are kept on the GPU if they fit, and are otherwise read batch by batch."""

    def __init__(
        self, split: Split, settings: InputSettings, dist: DistributedContext, pinned: bool = False
    ) -> None:
        self.settings, self.dist = settings, dist
        device = dist.device
        self.labels = torch.tensor(split.labels, device=device)
        self.scored_groups = torch.tensor(split.groups, device=device)
        self.has_groups, self.groups_were_read = UNKNOWN not in split.groups, False
        self.guessed_groups: Tensor | None = None  # If these are set, a method gets them as `groups`.
        self.stored, self._who = split.images(), split.who()
        self._resident = upload_all(device, self.stored) if fits_on(device, self.stored) else None
        self.is_pinned = pinned and device.type == "cuda" and self._resident is None
        self._upload = PinnedUploads() if self.is_pinned else upload_plainly
        self._statistics = None
        if statistics := settings.statistics:
            self._statistics = torch.tensor((statistics.mean, statistics.std), device=device)
        self.transform: Transform | None = None  # `Setup` gives the training split the sweep's.
        self.cache_folder: Path | None = None  # If this is set, frozen encoders share their features there.
        self.features: dict[str, Tensor] = {}  # These are the whole split's, by the encoder's hash.

    def __len__(self) -> int:
        return len(self.labels)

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
        """The device that holds the images. Row indices should be on it too."""
        return torch.device("cpu") if self._resident is None else self._resident.device

    def prefetch(self, rows: Places) -> None:
        if self._resident is None and (self.settings.augments or not self.features):
            self.stored.prefetch(rows if isinstance(rows, slice) else rows.numpy())

    def new_generators(self) -> dict[str, torch.Generator]:
        """What `training_batch` draws from, by purpose."""
        purposes = [*draws_needed(self.settings.augment), *(["transform"] if self.transform else [])]
        return {purpose: torch.Generator(self.dist.device) for purpose in purposes}

    def training_batch(self, rows: Tensor, generators: Mapping[str, torch.Generator]) -> Batch:
        if not self.settings.augments:
            return Batch(self, rows, {})
        # Every worker draws for the whole global batch, so that the number of workers changes nothing.
        draws = {
            purpose: torch.rand(len(rows), width, generator=generators[purpose], device=self.dist.device)
            for purpose, width in draws_needed(self.settings.augment).items()
        }
        if self.transform is None:
            return Batch(self, rows, draws)
        images_nchw = self._augmented(rows, draws).div_(255).permute(0, 3, 1, 2)
        changed = self.transform(images_nchw, generators["transform"])
        if not isinstance(changed, Tensor) or changed.shape != images_nchw.shape:
            shape = " × ".join(map(str, images_nchw.shape))
            raise TrialError(
                f"the transform {self.transform.name} should return what it gets: {shape} images"
            )
        return Batch(self, rows, draws, self._normalised(255 * changed.permute(0, 2, 3, 1).contiguous()))

    def images(self, rows: Places, draws: Draws | None = None) -> Tensor:
        """A network's input, n × 3 × size × size. Without draws it is not augmented."""
        return self._normalised(self._augmented(rows, draws))

    def plain_images(self, rows: Places) -> Tensor:
        """Like `images`, but a frozen encoder may look up their features without reading them."""
        heartbeat.beat()
        return UnreadImages.of(self, rows) if self.cache_folder else self.images(rows)

    def _augmented(self, rows: Places, draws: Draws | None) -> Tensor:
        heartbeat.beat()
        images_nhwc, size = self._pixels(rows), self.settings.image_size
        if draws and not self.settings.random_crop:
            images_nhwc = centre(images_nhwc, size)
        return (
            augmented(images_nhwc, size, self.settings.augment, draws) if draws else centre(images_nhwc, size)
        )

    def _normalised(self, images_nhwc: Tensor) -> Tensor:
        images_nhwc.mul_(self.settings.input_scale / 255)
        if self._statistics is not None:
            images_nhwc.sub_(self._statistics[0]).div_(self._statistics[1])
        return images_nhwc.permute(0, 3, 1, 2)  # This view leaves the memory channels-last.

    def _stored(self, rows: Places) -> Tensor:
        if self._resident is not None:
            return self._resident[rows]
        on_host = rows if isinstance(rows, slice) else rows.cpu().numpy()
        return self._upload(self.dist.device, self.stored, on_host)

    def _pixels(self, rows: Places) -> Tensor:
        images_nhwc = self._stored(rows).to(torch.get_default_dtype())
        size = (self.settings.stored_size,) * 2
        if images_nhwc.shape[1:3] == size:
            return images_nhwc
        images_nchw = images_nhwc.permute(0, 3, 1, 2)
        return functional.interpolate(images_nchw, size, mode="bilinear", antialias=True).permute(0, 2, 3, 1)

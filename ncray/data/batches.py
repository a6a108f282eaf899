"""Turning stored uint8 images into a network's input, a whole batch at a time."""

from functools import cached_property
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from ncray.core import heartbeat
from ncray.core.distributed import DistributedContext
from ncray.core.options import Options
from ncray.data.augmentation import DRAWS, Augment, augmented, centre
from ncray.data.table import UNKNOWN, Split
from ncray.data.upload import PinnedUploads, fits_on, upload_all, upload_plainly

_NO_AUGMENT = Augment()
_MEAN_AND_DEVIATION = {
    "cifar": ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}


class InputSettings(Options):
    image_size: int = Field(224, ge=1)
    # The network sees this share of a stored image's side: a random crop in training, otherwise the centre.
    crop: float = Field(1.0, gt=0.1, le=1)
    input_scale: float = Field(1.0, gt=0)  # Pixels run from 0 to this, before normalisation.
    normalize: Literal["none", "cifar", "imagenet"] = "none"
    augment: Augment = Augment()
    precision: Literal["float32", "tf32", "bf16"] = "float32"

    @property
    def stored_size(self) -> int:
        return round(self.image_size / self.crop)


class Batch:
    """One global batch. Only the images are sharded, so a method can be written as if for one worker."""

    def __init__(self, source: "BatchSource", rows: Tensor, draws_n4: Tensor | None) -> None:
        self._source, self._rows, self._draws_n4 = source, rows, draws_n4
        # These are the samples' rows in their split.
        self.index = rows.to(source.dist.device, non_blocking=True)
        self.labels, self.groups = source.labels[self.index], source.groups[self.index]

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, places: slice | Tensor) -> "Batch":
        """A part of the batch, with the same augmentation."""
        rows = self._rows[places] if isinstance(places, slice) else self.index[places]
        return Batch(self._source, rows, None if self._draws_n4 is None else self._draws_n4[places])

    @property
    def shard(self) -> slice:
        """The samples whose images this worker handles."""
        return self._source.dist.shard(len(self))

    @cached_property
    def own_images(self) -> Tensor:
        draws_n4 = None if self._draws_n4 is None else self._draws_n4[self.shard]
        return self._source.images(self._rows[self.shard], draws_n4)

    def encode(self, encoder: nn.Module, own_images: Tensor | None = None) -> Tensor:
        """Encode this worker's images, and gather the features of the whole batch in full precision."""
        images = self.own_images if own_images is None else own_images
        bf16 = self._source.settings.precision == "bf16"
        with (
            self._source.dist.fork_rng(),
            torch.autocast(images.device.type, torch.bfloat16, enabled=bf16),
        ):
            features = encoder(images)
        return self._source.dist.all_gather(features.to(images.dtype), len(self))


class BatchSource:
    """One split. Its images are kept on the GPU if they fit, and are otherwise read batch by batch."""

    def __init__(
        self, split: Split, settings: InputSettings, dist: DistributedContext, pinned: bool = False
    ) -> None:
        self.settings, self.dist = settings, dist
        device = dist.device
        self.labels = torch.tensor(split.labels, device=device)
        self.groups = torch.tensor(split.groups, device=device)
        self.has_groups = UNKNOWN not in split.groups
        self._images = split.images()
        self._resident = upload_all(device, self._images) if fits_on(device, self._images) else None
        self.is_pinned = pinned and device.type == "cuda" and self._resident is None
        self._upload = PinnedUploads() if self.is_pinned else upload_plainly
        self._statistics = None
        if settings.normalize != "none":
            self._statistics = torch.tensor(_MEAN_AND_DEVIATION[settings.normalize], device=device)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def storage_device(self) -> torch.device:
        """The device that holds the images. Row indices should be on it too."""
        return torch.device("cpu") if self._resident is None else self._resident.device

    def prefetch(self, rows: Tensor | slice) -> None:
        if self._resident is None:
            self._images.prefetch(rows if isinstance(rows, slice) else rows.numpy())

    def training_batch(self, rows: Tensor, generator: torch.Generator) -> Batch:
        if self.settings.augment == _NO_AUGMENT and self.settings.crop == 1:
            return Batch(self, rows, None)
        # Every worker draws for the whole global batch, so that the number of workers changes nothing.
        return Batch(self, rows, torch.rand(len(rows), DRAWS, generator=generator, device=generator.device))

    def images(self, rows: Tensor | slice, draws_n4: Tensor | None = None) -> Tensor:
        """A network's input, n × 3 × size × size. Without draws it is not augmented."""
        heartbeat.beat()
        images_nhwc, size = self._pixels(rows), self.settings.image_size
        if draws_n4 is None:
            images_nhwc = centre(images_nhwc, size)
        else:
            images_nhwc = augmented(images_nhwc, size, self.settings.augment, draws_n4)
        images_nhwc.mul_(self.settings.input_scale / 255)
        if self._statistics is not None:
            images_nhwc.sub_(self._statistics[0]).div_(self._statistics[1])
        return images_nhwc.permute(0, 3, 1, 2)  # This view leaves the memory channels-last.

    def _stored(self, rows: Tensor | slice) -> Tensor:
        if self._resident is not None:
            return self._resident[rows]
        on_host = rows if isinstance(rows, slice) else rows.cpu().numpy()
        return self._upload(self.dist.device, self._images, on_host)

    def _pixels(self, rows: Tensor | slice) -> Tensor:
        images_nhwc = self._stored(rows).to(torch.get_default_dtype())
        size = (self.settings.stored_size,) * 2
        if images_nhwc.shape[1:3] == size:
            return images_nhwc
        images_nchw = images_nhwc.permute(0, 3, 1, 2)
        return functional.interpolate(images_nchw, size, mode="bilinear", antialias=True).permute(0, 2, 3, 1)

"""From resident uint8 images to a network's input, a whole batch at a time."""

from functools import cached_property
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from ncray._options import Options
from ncray._team import Team
from ncray.data.dataset import Split

_MEAN_AND_DEVIATION = {
    "cifar": ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}


class Augment(Options):
    pad: int = Field(0, ge=0)
    """Pad with this many black pixels, then crop at random."""
    flip: bool = False


class InputSettings(Options):
    image_size: int = Field(224, ge=1)
    input_scale: float = Field(1.0, gt=0)
    """Pixels run from 0 to this, before any normalisation."""
    normalize: Literal["none", "cifar", "imagenet"] = "none"
    augment: Augment = Augment()
    precision: Literal["float32", "bf16"] = "float32"


class Batch:
    """One global batch. Workers split the images alone, so a method is written as if for one worker."""

    def __init__(self, source: "BatchSource", rows: Tensor, draws_n3: Tensor | None) -> None:
        self._source, self._rows, self._draws_n3 = source, rows, draws_n3
        self.index = rows.to(source.team.device, non_blocking=True)
        """Each sample's row in its split, the same in every epoch."""
        self.labels, self.groups = source.labels[self.index], source.groups[self.index]

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, places: slice | Tensor) -> "Batch":
        """Some of its samples, augmented as they are here."""
        rows = self._rows[places] if isinstance(places, slice) else self.index[places]
        return Batch(self._source, rows, None if self._draws_n3 is None else self._draws_n3[places])

    @property
    def share(self) -> slice:
        """The samples whose images this worker handles."""
        return self._source.team.share(len(self))

    @cached_property
    def own_images(self) -> Tensor:
        draws_n3 = None if self._draws_n3 is None else self._draws_n3[self.share]
        return self._source.images(self._rows[self.share], draws_n3)

    def encode(self, encoder: nn.Module, own_images: Tensor | None = None) -> Tensor:
        """The features of the whole batch, in full precision."""
        images = self.own_images if own_images is None else own_images
        bf16 = self._source.settings.precision == "bf16"
        with torch.autocast(images.device.type, torch.bfloat16, enabled=bf16):
            features = encoder(images)
        return self._source.team.gather(features.to(images.dtype), len(self))


class BatchSource:
    """One split, on the device if it fits there."""

    def __init__(self, split: Split, settings: InputSettings, team: Team) -> None:
        self.settings, self.team = settings, team
        device = team.device
        fits = device.type != "cuda" or split.images.nbytes < torch.cuda.mem_get_info(device)[0] / 4
        self._images = split.images.to(device) if fits else split.images
        self.labels, self.groups = split.labels.to(device), split.groups.to(device)
        self._statistics = None
        if settings.normalize != "none":
            self._statistics = torch.tensor(_MEAN_AND_DEVIATION[settings.normalize], device=device)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def storage_device(self) -> torch.device:
        return self._images.device

    def training_batch(self, rows: Tensor, generator: torch.Generator) -> Batch:
        if not (self.settings.augment.pad or self.settings.augment.flip):
            return Batch(self, rows, None)
        # Drawn for the global batch, so that the number of workers changes nothing.
        return Batch(self, rows, torch.rand(len(rows), 3, generator=generator, device=generator.device))

    def images(self, rows: Tensor | slice, draws_n3: Tensor | None = None) -> Tensor:
        """A network's input, n × 3 × size × size. Without draws it is not augmented."""
        images_nhwc = self._pixels(rows)
        if draws_n3 is not None:
            images_nhwc = _crop_and_flip(images_nhwc, self.settings.augment, draws_n3)
        images_nhwc.mul_(self.settings.input_scale / 255)
        if self._statistics is not None:
            images_nhwc.sub_(self._statistics[0]).div_(self._statistics[1])
        return images_nhwc.permute(0, 3, 1, 2)  # a view, which leaves the memory channels-last

    def _pixels(self, rows: Tensor | slice) -> Tensor:
        if isinstance(rows, slice):
            stored = self._images[rows]
        else:
            stored = self._images.index_select(0, rows.to(self.storage_device))
        images_nhwc = stored.to(self.team.device, non_blocking=True).to(torch.get_default_dtype())
        size = (self.settings.image_size,) * 2
        if images_nhwc.shape[1:3] == size:
            return images_nhwc
        images_nchw = functional.interpolate(
            images_nhwc.permute(0, 3, 1, 2), size, mode="bilinear", antialias=True
        )
        return images_nchw.permute(0, 2, 3, 1)


def _crop_and_flip(images_nhwc: Tensor, augment: Augment, draws_n3: Tensor) -> Tensor:
    """One gather does both: each output pixel names the row and column that it comes from."""
    count, side, pad = len(images_nhwc), images_nhwc.shape[1], augment.pad
    steps = torch.arange(side, device=images_nhwc.device)
    rows_nh, columns_nw = ((draws_n3[:, :2] * (2 * pad + 1)).long()[..., None] + steps).unbind(1)
    if augment.flip:
        columns_nw = torch.where(draws_n3[:, 2:] < 0.5, columns_nw.flip(1), columns_nw)
    padded = functional.pad(images_nhwc, (0, 0, pad, pad, pad, pad))
    samples_n = torch.arange(count, device=images_nhwc.device)
    return padded[samples_n[:, None, None], rows_nh[:, :, None], columns_nw[:, None, :]]

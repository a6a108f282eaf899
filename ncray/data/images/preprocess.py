"""Turning stored images into a network's input: resizing, cropping, augmenting and normalising."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from ncray.config.inputs import InputSettings
from ncray.data.images.augmentation import Draws, augmented, draws_needed
from ncray.data.images.augmentation.geometry import centre
from ncray.data.images.resizing_in_torch import interpolated


class ImagePreprocess:
    """Maps n × height × width × 3 bytes to n × 3 × size × size numbers."""

    def __init__(self, settings: InputSettings, device: torch.device) -> None:
        self._settings, self._statistics = settings, None
        if statistics := settings.statistics:
            self._statistics = torch.tensor((statistics.mean, statistics.std), device=device)
        self.draws: Mapping[str, int] = draws_needed(settings.augment) if settings.augments else {}
        self.identity = repr((settings.image_size, settings.crop, settings.input_scale, settings.statistics))

    def __call__(
        self, stored: Tensor, draws: Draws | None = None, transform: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        images_nhwc = self._cropped(self._resized(stored), draws)
        if transform:
            changed_nchw = transform(images_nhwc.div_(255).permute(0, 3, 1, 2))
            images_nhwc = 255 * changed_nchw.permute(0, 2, 3, 1).contiguous()
        return self._normalised(images_nhwc)

    def _resized(self, stored: Tensor) -> Tensor:
        side = self._settings.stored_size
        is_sized = stored.shape[1:3] == (side, side)
        return stored.to(torch.get_default_dtype()) if is_sized else interpolated(stored, side)

    def _cropped(self, images_nhwc: Tensor, draws: Draws | None) -> Tensor:
        """Take each image's centre or, with draws, an augmented crop."""
        settings, size = self._settings, self._settings.image_size
        if not (draws and settings.random_crop):
            images_nhwc = centre(images_nhwc, size)
        return augmented(images_nhwc, size, settings.augment, draws) if draws else images_nhwc

    def _normalised(self, images_nhwc: Tensor) -> Tensor:
        images_nhwc.mul_(self._settings.input_scale / 255)
        if self._statistics is not None:
            images_nhwc.sub_(self._statistics[0]).div_(self._statistics[1])
        return images_nhwc.permute(0, 3, 1, 2)  # This view leaves the memory channels-last.

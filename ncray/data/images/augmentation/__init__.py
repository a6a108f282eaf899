"""Augmenting a whole batch at once, with separate random draws for each image."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from ncray.config.augment import Augment
from ncray.data.images.augmentation import colour, geometry

Draws = Mapping[str, Tensor]  # For each purpose, a row of uniform numbers for each image.
BASIC = "augmentation"  # The draws for the crop's row and column, the flip and the angle.
# Each purpose has its own generator, so switching one on moves no other's draws. A new width changes results.
_WIDTHS = {"resized_crop": geometry.CROP_DRAWS, "color_jitter": colour.JITTER_DRAWS, "grey": 1, "blur": 2}


def draws_needed(augment: Augment) -> dict[str, int]:
    """How many numbers each image needs for each purpose."""
    return {BASIC: 4} | {name: width for name, width in _WIDTHS.items() if getattr(augment, name)}


def augmented(images_nhwc: Tensor, size: int, augment: Augment, draws: Draws) -> Tensor:
    """Rotate, pad, crop, flip, recolour and blur the images as `augment` asks, giving `size` × `size`."""
    if len(images_nhwc) == 0:
        return geometry.centre(images_nhwc, size)
    images_nhwc = _moved(images_nhwc, size, augment, draws)
    if augment.color_jitter or augment.grey:
        # With the channels apart, these operations are several times as fast on a CPU.
        images_nchw = _recoloured(images_nhwc.permute(0, 3, 1, 2).contiguous(), augment, draws)
        images_nhwc = images_nchw.permute(0, 2, 3, 1)
    if augment.blur:
        chances_n, sigmas_n = draws["blur"][:, 0], geometry.blur_sigmas(draws["blur"][:, 1])
        blurred_nhwc = geometry.blurred(images_nhwc, sigmas_n)
        images_nhwc = torch.where(chances_n[:, None, None, None] < augment.blur, blurred_nhwc, images_nhwc)
    return images_nhwc.contiguous()


def _moved(images_nhwc: Tensor, size: int, augment: Augment, draws: Draws) -> Tensor:
    draws_n4 = draws[BASIC]
    if augment.rotate:
        images_nhwc = geometry.rotated(images_nhwc, (2 * draws_n4[:, 3] - 1) * math.radians(augment.rotate))
    images_nhwc = functional.pad(images_nhwc, (0, 0, *[augment.pad] * 4))
    flips_n = draws_n4[:, 2] < 0.5 if augment.flip else None
    if not augment.resized_crop:
        return geometry.cropped(images_nhwc, size, draws_n4[:, :2], flips_n)
    boxes = geometry.crop_boxes(images_nhwc.shape[1], augment.resized_crop, draws["resized_crop"])
    return geometry.resized_crop(images_nhwc, size, *boxes, flips_n)


def _recoloured(images_nchw: Tensor, augment: Augment, draws: Draws) -> Tensor:
    if settings := augment.color_jitter:
        jitter = colour.jitter_of(settings, draws["color_jitter"])
        images_nchw = colour.jittered(images_nchw, jitter, with_hue=settings.hue > 0)
    if augment.grey:
        is_chosen = draws["grey"][..., None, None] < augment.grey
        images_nchw = torch.where(is_chosen, colour.grey(images_nchw), images_nchw)
    return images_nchw

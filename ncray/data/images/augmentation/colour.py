"""Augmentations that change colours. Images are n × 3 × height × width, with pixels from 0 to 255."""

from typing import NamedTuple

import torch
from torch import Tensor

from ncray.config.augment import ColorJitter

JITTER_DRAWS = 9
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


class Jitter(NamedTuple):
    """The colour changes that were drawn for each image."""

    factors_n3: Tensor  # For brightness, contrast and saturation.
    turns_n: Tensor  # The hue moves by this share of the colour circle.
    order_n4: Tensor  # Each image gets the four changes in a separately drawn order.


def jitter_of(settings: ColorJitter, draws_nk: Tensor) -> Jitter:
    """Turn uniform draws into colour changes. An image is changed with the probability `settings.p`."""
    chosen_n, strengths = (
        draws_nk[:, 8] < settings.p,
        (settings.brightness, settings.contrast, settings.saturation),
    )
    ranges = [(max(1 - strength, 0), 1 + strength) for strength in strengths]
    factors = [low + (high - low) * draws_nk[:, place] for place, (low, high) in enumerate(ranges)]
    factors_n3 = torch.where(chosen_n[:, None], torch.stack(factors, dim=1), 1)
    turns_n = chosen_n * settings.hue * (2 * draws_nk[:, HUE] - 1)
    return Jitter(factors_n3, turns_n, draws_nk[:, 4:8].argsort(dim=1))


def jittered(images_nchw: Tensor, jitter: Jitter, with_hue: bool) -> Tensor:
    """Change each image's brightness, contrast, saturation and hue, in the order drawn for it.

    The hue is costly, so it is turned once for all images, between two rounds of the other changes.
    """
    hue_at_n1 = (jitter.order_n4 == HUE).byte().argmax(dim=1, keepdim=True)
    places_3 = torch.arange(3, device=images_nchw.device)
    kinds_n3 = jitter.order_n4.gather(1, places_3 + (places_3 >= hue_at_n1))
    factors_n3 = jitter.factors_n3.gather(1, kinds_n3)
    if not with_hue:
        return _blended(images_nchw, kinds_n3, factors_n3)
    images_nchw = _blended(images_nchw, kinds_n3, torch.where(places_3 < hue_at_n1, factors_n3, 1))
    images_nchw = _turned(images_nchw, jitter.turns_n)
    return _blended(images_nchw, kinds_n3, torch.where(places_3 < hue_at_n1, 1, factors_n3))


def grey(images_nchw: Tensor) -> Tensor:
    """The images in grey, as one channel, with torchvision's weights."""
    red, green, blue = images_nchw.split(1, dim=1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _blended(images_nchw: Tensor, kinds_n3: Tensor, factors_n3: Tensor) -> Tensor:
    """Apply each image's three changes in turn.

    Brightness blends an image with black, contrast with its mean grey, and saturation with its greys.
    """
    for kind, factor in zip(
        kinds_n3.T[..., None, None, None], factors_n3.T[..., None, None, None], strict=True
    ):
        grey_n1hw, share = grey(images_nchw), 1 - factor
        level = grey_n1hw.mean(dim=(2, 3), keepdim=True) * (share * (kind == CONTRAST))
        other_n1hw = grey_n1hw.mul_(share * (kind == SATURATION)).add_(level)
        images_nchw = torch.addcmul(other_n1hw, images_nchw, factor).clamp_(0, 255)
    return images_nchw


def _turned(images_nchw: Tensor, turns_n: Tensor) -> Tensor:
    """Turn each image's hue by a share of the colour circle.

    Hues are counted in sixths of the circle. A pixel keeps its highest and its lowest channel's value.
    """
    red, green, blue = images_nchw.split(1, dim=1)
    highest = red.maximum(green).maximum(blue)
    chroma = highest - red.minimum(green).minimum(blue)
    off_red = torch.where(highest == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hues = torch.where(highest == red, green - blue, off_red) / chroma.clamp(min=1e-12)
    channel_hues_c11 = torch.arange(0, 6, 2, device=hues.device)[:, None, None]
    away_nchw = (hues + (6 * turns_n[:, None, None, None] - channel_hues_c11)) / 6
    distances_nchw = 6 * (away_nchw - away_nchw.round()).abs_()
    return torch.addcmul(highest, chroma, distances_nchw.sub_(1).clamp_(0, 1), value=-1)

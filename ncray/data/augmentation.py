"""Augmenting a whole batch at once. Images are n × height × width × 3."""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from ncray.core.options import Options


class Augment(Options):
    pad: int = Field(0, ge=0)  # Images get this many black pixels a side, then a random crop.
    flip: bool = False
    rotate: float = Field(0.0, ge=0, le=180)  # The angle is up to this many degrees either way.


# Each image draws its crop's row and column, its flip and its angle. A change here changes results.
DRAWS = 4


def augmented(images_nhwc: Tensor, size: int, augment: Augment, draws_n4: Tensor) -> Tensor:
    if augment.rotate and len(images_nhwc):
        images_nhwc = _rotated(images_nhwc, (2 * draws_n4[:, 3] - 1) * math.radians(augment.rotate))
    # One indexing operation both crops and flips, by giving each output pixel's source row and column.
    padded = functional.pad(images_nhwc, (0, 0, *[augment.pad] * 4))
    corners_n2 = (draws_n4[:, :2] * (padded.shape[1] - size + 1)).long()
    rows_nh, columns_nw = (corners_n2[..., None] + torch.arange(size, device=padded.device)).unbind(1)
    if augment.flip:
        columns_nw = torch.where(draws_n4[:, 2:3] < 0.5, columns_nw.flip(1), columns_nw)
    samples_n = torch.arange(len(padded), device=padded.device)
    return padded[samples_n[:, None, None], rows_nh[:, :, None], columns_nw[:, None, :]]


def centre(images_nhwc: Tensor, size: int) -> Tensor:
    start = (images_nhwc.shape[1] - size) // 2
    return images_nhwc[:, start : start + size, start : start + size].contiguous()


def _rotated(images_nhwc: Tensor, radians_n: Tensor) -> Tensor:
    # `affine_grid` is avoided: it is slow at this shape, and in TF32 it is off by a tenth of a pixel.
    side = images_nhwc.shape[1]
    centres_w = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=images_nhwc.device)[:, None]
    cosine_n, sine_n = radians_n.cos(), radians_n.sin()
    across_nw2 = centres_w * torch.stack([cosine_n, sine_n], dim=1)[:, None]
    down_nh2 = centres_w * torch.stack([-sine_n, cosine_n], dim=1)[:, None]
    grid_nhw2 = across_nw2[:, None] + down_nh2[:, :, None]
    turned_nchw = functional.grid_sample(images_nhwc.permute(0, 3, 1, 2), grid_nhw2, align_corners=False)
    return turned_nchw.permute(0, 2, 3, 1)

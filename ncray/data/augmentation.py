"""Augmenting a whole batch at once. Images are n × height × width × 3."""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from ncray._options import Options


class Augment(Options):
    pad: int = Field(0, ge=0)
    """Pad with this many black pixels, then crop at random."""
    flip: bool = False
    rotate: float = Field(0.0, ge=0, le=180)
    """By up to this many degrees either way."""


DRAWS = 4
"""Uniform numbers for each image: its crop's row and column, its flip and its angle."""


def augmented(images_nhwc: Tensor, size: int, augment: Augment, draws_n4: Tensor) -> Tensor:
    if augment.rotate and len(images_nhwc):
        images_nhwc = _rotated(images_nhwc, (2 * draws_n4[:, 3] - 1) * math.radians(augment.rotate))
    # One gather crops and flips: each output pixel names the row and column that it comes from.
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
    cosine, sine, zero = radians_n.cos(), radians_n.sin(), torch.zeros_like(radians_n)
    matrices_n23 = torch.stack([cosine, -sine, zero, sine, cosine, zero], dim=1).view(-1, 2, 3)
    images_nchw = images_nhwc.permute(0, 3, 1, 2)
    grid = functional.affine_grid(matrices_n23, list(images_nchw.shape), align_corners=False)
    return functional.grid_sample(images_nchw, grid, align_corners=False).permute(0, 2, 3, 1)

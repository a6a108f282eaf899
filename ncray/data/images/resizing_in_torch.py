"""Resizing a whole batch of images in torch."""

import PIL
import torch
from torch import Tensor
from torch.nn import functional

_UNIT = 2**22  # Pillow's weights are whole multiples of the inverse.


def interpolated(images_nhwc: Tensor, side: int) -> Tensor:
    """Resize a batch of arrays to `side` × `side`, as numbers from 0 to 255."""
    images_nchw = images_nhwc.to(torch.get_default_dtype()).permute(0, 3, 1, 2)
    return functional.interpolate(images_nchw, (side, side), mode="bilinear", antialias=True).permute(
        0, 2, 3, 1
    )


def fitted_in_torch(images_nhwc: Tensor, side: int, square: bool) -> Tensor:
    """`resizing.fitted` of a batch, byte for byte, for a model that must run without Pillow.

    Nothing here branches on a size, so an exported model takes images of any size.
    """
    rows_h, columns_w = (
        torch.arange(images_nhwc.shape[dim], dtype=torch.float64, device=images_nhwc.device) for dim in (1, 2)
    )
    height, width = rows_h.max() + 1, columns_w.max() + 1
    if square:
        least = torch.minimum(height, width)
        rows_h, columns_w = rows_h - ((height - least) / 2).ceil(), columns_w - ((width - least) / 2).ceil()
        height = width = least
    down_sh, across_ws = _weights(rows_h, height, side), _weights(columns_w, width, side).T
    # Pillow rounds to bytes after each direction. In float64 these sums of whole numbers are exact.
    images_nchw = images_nhwc.permute(0, 3, 1, 2).double()
    resized_ncss = _to_bytes(down_sh @ _to_bytes(images_nchw @ across_ws))
    if int(PIL.__version__.partition(".")[0]) >= 13:  # From then on, Pillow first shortens a tall image.
        is_tall = (height > side) & (height - side > 2 * (width - side))
        resized_ncss = torch.where(
            is_tall, _to_bytes(_to_bytes(down_sh @ images_nchw) @ across_ws), resized_ncss
        )
    return resized_ncss.permute(0, 2, 3, 1).to(torch.get_default_dtype())


def _weights(places_i: Tensor, length: Tensor, side: int) -> Tensor:
    """Pillow's bilinear filter, as a side × pixels matrix. Only the places from 0 up to `length` count."""
    scale = length / side
    centres_s1 = (torch.arange(side, dtype=torch.float64, device=places_i.device)[:, None] + 0.5) * scale
    weights_si = (1 - ((places_i - centres_s1 + 0.5) / scale.clamp(min=1)).abs()).clamp(min=0)
    weights_si = weights_si * ((places_i >= 0) & (places_i < length))
    return (weights_si / weights_si.sum(dim=1, keepdim=True) * _UNIT + 0.5).floor()


def _to_bytes(sums: Tensor) -> Tensor:
    return (sums / _UNIT + 0.5).floor().clamp(0, 255)

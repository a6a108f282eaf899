"""Augmentations that move pixels. Images are n × height × width × 3."""

import torch
from torch import Tensor
from torch.nn import functional

_ATTEMPTS = 10  # As in torchvision, a resized crop takes the first of this many boxes that fits.
CROP_DRAWS = 2 * _ATTEMPTS + 2
_WIDEST = 4 / 3
_SIGMAS = (0.1, 2.0)
_BLUR_REACH = 6  # Three times the largest sigma.


def cropped(images_nhwc: Tensor, size: int, draws_n2: Tensor, flips_n: Tensor | None) -> Tensor:
    """Crop each image at the place that its draws give, and mirror the crops that `flips_n` marks."""
    # Each image's crop is picked whole from a view of all its windows, which is faster than pixel by pixel.
    tops_n, lefts_n = (draws_n2 * (images_nhwc.shape[1] - size + 1)).long().unbind(1)
    windows_ntlhwc = images_nhwc.unfold(1, size, 1).unfold(2, size, 1).permute(0, 1, 2, 4, 5, 3)
    crops_nhwc = windows_ntlhwc[torch.arange(len(tops_n), device=tops_n.device), tops_n, lefts_n]
    if flips_n is None:
        return crops_nhwc
    return torch.where(flips_n[:, None, None, None], crops_nhwc.flip(2), crops_nhwc)


def centre(images_nhwc: Tensor, size: int) -> Tensor:
    """The central `size` × `size` pixels of each image."""
    start = (images_nhwc.shape[1] - size) // 2
    return images_nhwc[:, start : start + size, start : start + size].contiguous()


def rotated(images_nhwc: Tensor, radians_n: Tensor) -> Tensor:
    # `affine_grid` is avoided: it is slow at this shape, and in TF32 it is off by a tenth of a pixel.
    side = images_nhwc.shape[1]
    centres_w = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=images_nhwc.device)[:, None]
    cosine_n, sine_n = radians_n.cos(), radians_n.sin()
    across_nw2 = centres_w * torch.stack([cosine_n, sine_n], dim=1)[:, None]
    down_nh2 = centres_w * torch.stack([-sine_n, cosine_n], dim=1)[:, None]
    # A CPU adds pairs several times as fast when it takes them for complex numbers.
    grid_nhw = torch.view_as_complex(across_nw2)[:, None] + torch.view_as_complex(down_nh2)[:, :, None]
    grid_nhw2 = torch.view_as_real(grid_nhw)
    turned_nchw = functional.grid_sample(images_nhwc.permute(0, 3, 1, 2), grid_nhw2, align_corners=False)
    return turned_nchw.permute(0, 2, 3, 1)


def crop_boxes(side: int, least_area: float, draws_nk: Tensor) -> tuple[Tensor, Tensor]:
    """Each random box's top and left, and its height and width. If no attempt fits, it is the whole image."""
    areas_na, shapes_na, places_n2 = draws_nk.split([_ATTEMPTS, _ATTEMPTS, 2], dim=1)
    areas_na, ratios_na = side**2 * (least_area + (1 - least_area) * areas_na), _WIDEST ** (2 * shapes_na - 1)
    extents_na2 = torch.stack([areas_na / ratios_na, areas_na * ratios_na], dim=2).sqrt().round()
    fits_na = ((extents_na2 > 0) & (extents_na2 <= side)).all(dim=2)
    first_n2 = extents_na2.take_along_dim(fits_na.byte().argmax(dim=1)[:, None, None], dim=1)[:, 0]
    extents_n2 = torch.where(fits_na.any(dim=1, keepdim=True), first_n2, side)
    return (places_n2 * (side - extents_n2 + 1)).floor(), extents_n2


def resized_crop(
    images_nhwc: Tensor, size: int, corners_n2: Tensor, extents_n2: Tensor, flips_n: Tensor | None
) -> Tensor:
    """Resize each image's box to `size` × `size`, bilinearly and with antialiasing.

    Each output along an axis is a weighted mean of its inputs.
    """
    start, extent = corners_n2[..., None, None], extents_n2[..., None, None]
    outputs_o1 = torch.arange(size, device=start.device)[:, None] + 0.5
    inputs_i = torch.arange(images_nhwc.shape[1], device=start.device) + 0.5
    scale = extent / size
    weights_n2oi = (1 - (inputs_i - start - scale * outputs_o1).abs() / scale.clamp(min=1)).clamp(min=0)
    weights_n2oi *= (inputs_i > start) & (inputs_i < start + extent)
    down_noi, across_noi = (weights_n2oi / weights_n2oi.sum(dim=3, keepdim=True)).unbind(1)
    if flips_n is not None:
        across_noi = torch.where(flips_n[:, None, None], across_noi.flip(1), across_noi)
    return _filtered(images_nhwc, down_noi, across_noi)


def blur_sigmas(draws_n: Tensor) -> Tensor:
    return _SIGMAS[0] + (_SIGMAS[1] - _SIGMAS[0]) * draws_n


def blurred(images_nhwc: Tensor, sigmas_n: Tensor) -> Tensor:
    """A Gaussian blur, with the image mirrored at its edges."""
    last = images_nhwc.shape[1] - 1
    reach, places_o = min(_BLUR_REACH, last), torch.arange(last + 1, device=sigmas_n.device)
    offsets_t = torch.arange(-reach, reach + 1, device=sigmas_n.device)
    taps_nt = (-0.5 * (offsets_t / sigmas_n[:, None]).square()).softmax(dim=1)
    sources_to = last - (last - (offsets_t[:, None] + places_o).abs()).abs()
    weights_noi = torch.tensordot(taps_nt, (sources_to[..., None] == places_o).to(taps_nt.dtype), dims=1)
    return _filtered(images_nhwc, weights_noi, weights_noi)


def _filtered(images_nhwc: Tensor, down_noh: Tensor, across_npw: Tensor) -> Tensor:
    """Filter each image down and across with its two matrices. Matrix products need no loop over images."""
    images_nowc = torch.einsum("noh,nhwc->nowc", down_noh, images_nhwc)
    return torch.einsum("npw,nowc->nopc", across_npw, images_nowc)

"""The corruptions that change colour, geometry or encoding."""

import io
from collections.abc import Callable

import numpy as np
import torch
from numpy.random import RandomState
from PIL import Image
from scipy import ndimage
from torch.nn.functional import grid_sample

from ncray.data.images.corruptions.tools import SIDE, Floats, as_bytes


def brightness(images: Floats, level: int, random: RandomState) -> Floats:
    """Add to HSV's value, which scales the channels alike."""
    value = images.max(3, keepdims=True)
    raised = (value + (0.05, 0.10, 0.15, 0.20, 0.30)[level]).clip(0, 1)
    return raised * np.divide(images, value, out=np.ones_like(images), where=value > 0)


def contrast(images: Floats, level: int, random: RandomState) -> Floats:
    mean = images.mean((1, 2), keepdims=True)
    return mean + (0.75, 0.5, 0.4, 0.3, 0.15)[level] * (images - mean)


def saturate(images: Floats, level: int, random: RandomState) -> Floats:
    """Change HSV's saturation, which scales each channel's gap to the highest. A grey pixel's hue is red."""
    factor, shift = ((0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2))[level]
    value, spread = images.max(3, keepdims=True), np.ptp(images, axis=3, keepdims=True)
    gaps = np.divide(value - images, spread, out=np.ones_like(images) * (0, 1, 1), where=spread > 0)
    return value - gaps * np.minimum(factor * spread + shift * value, value)


def jpeg(images: Floats, level: int, random: RandomState) -> Floats:
    def reencoded(image: Image.Image) -> Image.Image:
        image.save(buffer := io.BytesIO(), "JPEG", quality=(80, 65, 58, 50, 40)[level])
        return Image.open(buffer)

    return _through_pillow(images, reencoded)


def pixelate(images: Floats, level: int, random: RandomState) -> Floats:
    side, box = (30, 28, 27, 24, 20)[level], Image.Resampling.BOX
    return _through_pillow(images, lambda image: image.resize((side, side), box).resize(image.size, box))


def _through_pillow(images: Floats, change: Callable[[Image.Image], Image.Image]) -> Floats:
    """Apply `change` to one image at a time. JPEG and pixelation are defined by what Pillow gives."""
    return np.stack([np.asarray(change(Image.fromarray(pixels))) for pixels in as_bytes(images)]) / 255


def elastic(images: Floats, level: int, random: RandomState) -> Floats:
    """Warp each image by a random affine map, and then by a smooth random field."""
    levels = ((0, 0, 2.56), (1.6, 6.4, 2.24), (2.56, 1.92, 1.92), (3.2, 1.28, 1.6), (3.2, 0.96, 0.96))
    strength, deviation, shake = levels[level]
    grid = np.stack(np.meshgrid(np.arange(SIDE), np.arange(SIDE)), axis=-1)  # The last axis is (x, y).

    anchors = np.array([[26.0, 26], [26, 6], [6, 6]])
    moved_n32 = anchors + random.uniform(-shake, shake, (len(images), 3, 2))
    back_n32 = np.linalg.solve(np.concatenate([moved_n32, np.ones((len(images), 3, 1))], axis=2), anchors)
    warped = _resampled(images, grid @ back_n32[:, None, :2] + back_n32[:, None, 2:], repeat_edge=False)

    field = random.uniform(-1, 1, (len(images), SIDE, SIDE, 2))
    field = ndimage.gaussian_filter(field, deviation, mode="reflect", truncate=3, axes=(1, 2))
    return _resampled(warped, grid + strength * field, repeat_edge=True)


def _resampled(images: Floats, places_nhw2: Floats, repeat_edge: bool) -> Floats:
    """Sample bilinearly. The border reflects about the edge itself, or about the last pixel's centre."""
    scaled = (2 * places_nhw2 + 1) / SIDE - 1 if repeat_edge else 2 * places_nhw2 / (SIDE - 1) - 1
    planes = torch.from_numpy(images).permute(0, 3, 1, 2)
    sampled = grid_sample(
        planes, torch.from_numpy(scaled), padding_mode="reflection", align_corners=not repeat_edge
    )
    return sampled.permute(0, 2, 3, 1).numpy()

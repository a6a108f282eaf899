"""Operations that several corruptions share. Arrays are n × 32 × 32 × channels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from scipy import ndimage

from ncray.data.inputs import Pixels

Floats = NDArray[Any]
Corruption = Callable[[Floats, int, RandomState], Floats]
SIDE = 32


def as_bytes(images: Floats) -> Pixels:
    """Turn floats in [0, 1] into bytes, truncating as the reference does.

    The small offset keeps k/255 from coming back as k − 1.
    """
    return (images.clip(0, 1) * 255 + 1e-6).astype(np.uint8)


def smooth(images: Floats, deviation: float) -> Floats:
    """A Gaussian blur of each image."""
    return ndimage.gaussian_filter(images, deviation, mode="nearest", axes=(1, 2))


def enlarged(images: Floats, factor: float) -> Floats:
    """The centre, enlarged bilinearly, at the same size. One matrix serves for both rows and columns."""
    inner = math.ceil(SIDE / factor)
    stretch = ndimage.zoom(np.eye(SIDE)[(SIDE - inner) // 2 :][:inner], (factor, 1), order=1, mode="nearest")
    matrix = stretch[(len(stretch) - SIDE) // 2 :][:SIDE]
    return (matrix @ images.transpose(0, 3, 1, 2) @ matrix.T).transpose(0, 2, 3, 1)


def streaked(images: Floats, radius: int, deviation: float, degrees_n: Floats) -> Floats:
    """A one-sided Gaussian streak at each image's angle. It stands in for ImageMagick's motion blur."""
    taps = np.arange(2 * radius + 1)
    weights = np.exp(-(taps**2) / (2 * deviation**2))
    samples, steps, angles_n = np.arange(len(images))[:, None, None], np.arange(SIDE), np.radians(degrees_n)
    total = np.zeros_like(images)
    for tap, weight in zip(taps, weights / weights.sum(), strict=True):
        rows, columns = (
            (steps + np.rint(tap * along_n)[:, None].astype(int)).clip(0, SIDE - 1)
            for along_n in (np.sin(angles_n), np.cos(angles_n))
        )
        total += weight * images[samples, rows[:, :, None], columns[:, None, :]]
    return total


def plasma(count: int, decay: float, random: RandomState) -> Floats:
    """Diamond-square maps that wrap around, each scaled to [0, 1]."""
    maps, step, roughness = np.zeros((count, SIDE, SIDE)), SIDE, 100.0

    def mean_and_noise(sum_of_four: Floats) -> Floats:
        return sum_of_four / 4 + random.uniform(-(roughness**2), roughness**2, sum_of_four.shape)

    while step >= 2:
        half = step // 2
        corners = maps[:, ::step, ::step]
        down, across = corners + np.roll(corners, -1, 1), corners + np.roll(corners, -1, 2)
        centres = maps[:, half::step, half::step] = mean_and_noise(down + np.roll(down, -1, 2))
        maps[:, ::step, half::step] = mean_and_noise(across + centres + np.roll(centres, 1, 1))
        maps[:, half::step, ::step] = mean_and_noise(down + centres + np.roll(centres, 1, 2))
        step, roughness = half, roughness / decay
    maps -= maps.min((1, 2), keepdims=True)
    return (maps / maps.max((1, 2), keepdims=True))[..., None]

"""The corruptions that blur an image."""

import numpy as np
from numpy.random import RandomState
from scipy import ndimage

from ncray.data.images.corruptions.tools import SIDE, Floats, as_bytes, enlarged, smooth, streaked


def gaussian(images: Floats, level: int, random: RandomState) -> Floats:
    return smooth(images, (0.4, 0.6, 0.7, 0.8, 1.0)[level])


def defocus(images: Floats, level: int, random: RandomState) -> Floats:
    radius, softness = ((0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1))[level]
    disc = np.hypot(*np.mgrid[-2:3, -2:3]) <= radius
    kernel = ndimage.gaussian_filter(disc / disc.sum(), softness, radius=1, mode="constant")
    return ndimage.convolve(images, kernel[None, :, :, None], mode="mirror")


def glass(images: Floats, level: int, random: RandomState) -> Floats:
    """Blur, replace pixels with random neighbours, and blur again, as if seen through frosted glass."""
    deviation, passes = ((0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2))[level]
    pixels = as_bytes(smooth(images, deviation))
    # The reference implementation goes from the last pixel to the first, and overwrites each with one that
    # it has not visited yet. Every copy is thus of an original pixel, so one gather does the whole pass.
    samples, (rows, columns) = np.arange(len(images))[:, None, None], np.mgrid[2:SIDE, 2:SIDE]
    for _ in range(passes):
        up, left = random.randint(2, size=(2, len(images), *rows.shape))
        pixels[:, 2:, 2:] = pixels[samples, rows - up, columns - left]
    return smooth(pixels / 255, deviation)


def motion(images: Floats, level: int, random: RandomState) -> Floats:
    radius, deviation = ((6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5))[level]
    return streaked(images, radius, deviation, random.uniform(-45, 45, len(images)))


def zoom(images: Floats, level: int, random: RandomState) -> Floats:
    """Average the image with ever larger enlargements of its centre."""
    percents = range(100, (106, 111, 115, 120, 125)[level] + 1)
    return sum((enlarged(images, percent / 100) for percent in percents), images) / (len(percents) + 1)

"""The corruptions that add noise to each pixel's channels."""

import numpy as np
from numpy.random import RandomState

from ncray.data.images.corruptions.tools import Floats


def gaussian(images: Floats, level: int, random: RandomState) -> Floats:
    return images + random.normal(0, (0.04, 0.06, 0.08, 0.09, 0.10)[level], images.shape)


def shot(images: Floats, level: int, random: RandomState) -> Floats:
    """Poisson noise, as from counting few photons."""
    photons = (500, 250, 100, 75, 50)[level]
    return random.poisson(images * photons) / photons


def impulse(images: Floats, level: int, random: RandomState) -> Floats:
    """Set a random share of the values to 0 or 1."""
    share, draws = (0.01, 0.02, 0.03, 0.05, 0.07)[level], random.random_sample(images.shape)
    return np.where(draws < share, draws < share / 2, images)


def speckle(images: Floats, level: int, random: RandomState) -> Floats:
    """Gaussian noise in proportion to each value."""
    return images * random.normal(1, (0.06, 0.10, 0.12, 0.16, 0.20)[level], images.shape)

"""Snow, frost, fog and spatter."""

import numpy as np
from numpy.random import RandomState

from ncray.data.images.corruptions.ripples import ripples
from ncray.data.images.corruptions.tools import SIDE, Floats, as_bytes, enlarged, plasma, smooth, streaked


def _layer(images: Floats, mean: float, deviation: float, random: RandomState) -> Floats:
    return random.normal(mean, deviation, (len(images), SIDE, SIDE, 1))


def snow(images: Floats, level: int, random: RandomState) -> Floats:
    mean, deviation, zoom, threshold, radius, streak, kept = (
        (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
    )[level]
    flakes = enlarged(_layer(images, mean, deviation, random), zoom)
    flakes = as_bytes(flakes * (flakes >= threshold)) / 255
    flakes = streaked(flakes, radius, streak, random.uniform(-135, -45, len(images)))
    whitened = np.maximum(images, 1.5 * (images @ (0.299, 0.587, 0.114))[..., None] + 0.5)
    return kept * images + (1 - kept) * whitened + flakes + flakes[:, ::-1, ::-1]


def synthetic_frost(images: Floats, level: int, random: RandomState) -> Floats:
    """The reference blends in photographs of frost. This draws needles of ice on a bluish haze."""
    kept, added = ((1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45))[level]
    needles = np.zeros((len(images), SIDE, SIDE, 1))
    for _ in range(3):
        needles += streaked(
            1.0 * (_layer(images, 0, 1, random) > 1.8), 3, 3, random.uniform(0, 360, len(images))
        )
    texture = (0.3 + 0.4 * plasma(len(images), 1.5, random) + 1.2 * needles).clip(0, 1)
    return kept * images + added * texture * (0.82, 0.92, 1.0)


def fog(images: Floats, level: int, random: RandomState) -> Floats:
    thickness, decay = ((0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75))[level]
    brightest = images.max((1, 2, 3), keepdims=True)
    return (images + thickness * plasma(len(images), decay, random)) * brightest / (brightest + thickness)


def spatter(images: Floats, level: int, random: RandomState) -> Floats:
    """Water at the three mild levels, and mud at the other two."""
    mean, deviation, blur, threshold, amount = (
        (0.62, 0.1, 0.7, 0.7, 0.5),
        (0.65, 0.1, 0.8, 0.7, 0.5),
        (0.65, 0.3, 1, 0.69, 0.5),
        (0.65, 0.1, 0.7, 0.69, 0.6),
        (0.65, 0.1, 0.5, 0.68, 0.6),
    )[level]
    liquid = smooth(_layer(images, mean, deviation, random), blur)
    if level >= 3:
        mud = smooth(1.0 * (liquid > threshold), amount)
        mud *= mud >= 0.8
        return (1 - mud) * images + mud * np.array([63, 42, 20]) / 255
    drops = as_bytes(liquid * (liquid >= threshold))[..., 0]
    water = (drops * ripples(drops))[..., None]
    water *= amount / water.max((1, 2), keepdims=True).clip(min=1)
    return images + water * np.array([175, 238, 238]) / 255

"""The corruptions of Hendrycks and Dietterich (ICLR 2019), in the two sets of Nam et al. (NeurIPS 2020).

Each takes n × 32 × 32 × 3 floats in [0, 1], a level from 0 to 4 and a generator, and works on all n at once.
"""

import numpy as np

from ncray.data.images.corruptions import blur, digital, noise, weather
from ncray.data.images.corruptions.tools import Corruption, as_bytes
from ncray.data.inputs import Pixels
from ncray.data.splits import Integers

SETS: tuple[dict[str, Corruption], ...] = (
    {
        "snow": weather.snow,
        "synthetic_frost": weather.synthetic_frost,
        "fog": weather.fog,
        "brightness": digital.brightness,
        "contrast": digital.contrast,
        "spatter": weather.spatter,
        "elastic": digital.elastic,
        "jpeg": digital.jpeg,
        "pixelate": digital.pixelate,
        "saturate": digital.saturate,
    },
    {
        "gaussian_noise": noise.gaussian,
        "shot_noise": noise.shot,
        "impulse_noise": noise.impulse,
        "speckle_noise": noise.speckle,
        "gaussian_blur": blur.gaussian,
        "defocus_blur": blur.defocus,
        "glass_blur": blur.glass,
        "motion_blur": blur.motion,
        "zoom_blur": blur.zoom,
        "unchanged": lambda images, level, random: images,
    },
)
_IMAGES_AT_ONCE = 500


def corrupt(
    clean: Pixels, groups: Integers, kind: int, severity: int, random: np.random.RandomState
) -> Pixels:
    """Give each image its group's corruption from `SETS[kind]`, at a severity from 1 to 5."""
    corrupted = np.empty_like(clean)
    for group, corruption in enumerate(SETS[kind].values()):
        group_rows = np.flatnonzero(groups == group)
        for start in range(0, len(group_rows), _IMAGES_AT_ONCE):
            rows = group_rows[start : start + _IMAGES_AT_ONCE]
            corrupted[rows] = as_bytes(corruption(clean[rows] / 255, severity - 1, random))
    return corrupted

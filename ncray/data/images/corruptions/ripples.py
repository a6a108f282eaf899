"""The shading of spatter's water drops. The reference makes it with OpenCV, and this follows its steps."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ncray.data.images.corruptions.tools import Floats

_SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
_EMBOSS = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]])
_FARTHEST = 20


def ripples(drops_nhw: NDArray[np.uint8]) -> Floats:
    """Shade the drops by embossing each pixel's distance to the nearest edge."""
    # The large spacing along the first axis keeps one image's edges from counting for another image.
    distances = ndimage.distance_transform_edt(~_canny_edges(drops_nhw, 50, 150), sampling=(1000, 1, 1))
    rings = _equalised(_box_blurred(distances.clip(max=_FARTHEST)).astype(int))
    return _box_blurred(ndimage.correlate(rings, _EMBOSS[None], mode="mirror").clip(0, 255)).round()


def _box_blurred(maps_nhw: Floats) -> Floats:
    return ndimage.correlate(maps_nhw, np.ones((1, 3, 3)), mode="mirror") / 9


def _equalised(levels_nhw: NDArray[np.int64]) -> Floats:
    flat = levels_nhw.reshape(len(levels_nhw), -1)
    at_most = (flat[:, :, None] <= np.arange(_FARTHEST + 1)).sum(1)
    ranks = np.take_along_axis(at_most, flat, axis=1)
    ranks -= ranks.min(1, keepdims=True)
    return np.rint(255 * ranks / ranks.max(1, keepdims=True).clip(min=1)).reshape(levels_nhw.shape)


def _canny_edges(maps_nhw: NDArray[np.uint8], weak: int, strong: int) -> NDArray[np.bool_]:
    across, down = (
        ndimage.correlate(maps_nhw.astype(int), kernel[None], mode="nearest") for kernel in (_SOBEL, _SOBEL.T)
    )
    slope = abs(across) + abs(down)
    padded = np.pad(slope, ((0, 0), (1, 1), (1, 1)))

    def is_ridge(rows: int, columns: int) -> NDArray[np.bool_]:
        before, after = (
            np.roll(padded, (sign * rows, sign * columns), (1, 2))[:, 1:-1, 1:-1] for sign in (1, -1)
        )
        return (slope > before) & (slope > after if rows and columns else slope >= after)

    degrees = np.degrees(np.arctan2(down, across)) % 180
    direction = np.rint(degrees / 45).astype(int) % 4
    ridges = np.choose(direction, [is_ridge(0, 1), is_ridge(1, 1), is_ridge(1, 0), is_ridge(1, -1)]) & (
        slope > weak
    )
    return ndimage.binary_propagation(ridges & (slope > strong), np.ones((1, 3, 3)), mask=ridges)

import colorsys

import numpy as np
import pytest
from scipy import ndimage

from ncray.data.images.corruptions import SETS, blur, corrupt, digital, noise, tools

ALL = SETS[0] | SETS[1]
IMAGES = (
    tools.as_bytes(
        ndimage.gaussian_filter(np.random.RandomState(0).normal(0.5, 1.2, (20, 32, 32, 3)), (0, 1, 1, 1))
    )
    / 255
)


def apply(corruption, level=4, images=IMAGES):
    return corruption(images.copy(), level, np.random.RandomState(0))


@pytest.mark.parametrize("name", [name for name in ALL if name != "unchanged"])
def test_each_level_is_a_corruption_of_its_own(name):
    levels = [apply(ALL[name], level) for level in range(5)]
    assert all(images.shape == IMAGES.shape and np.isfinite(images).all() for images in levels)
    assert len({images.tobytes() for images in (IMAGES, *levels)}) == 6
    for flat in (0, 1):
        assert np.isfinite(apply(ALL[name], 0, np.full((1, 32, 32, 3), flat, float))).all()


@pytest.mark.parametrize("name", ALL)
def test_no_image_leaks_into_another(name):
    others_black = IMAGES * (np.arange(20) == 0)[:, None, None, None]
    assert np.array_equal(apply(ALL[name])[0], apply(ALL[name], images=others_black)[0])


def test_each_group_gets_its_own_corruption():
    clean, groups = tools.as_bytes(IMAGES), np.arange(20) % 10
    got = corrupt(clean, groups, 1, 5, np.random.RandomState(0))
    assert ((got == clean).all((1, 2, 3)) == (groups == 9)).all()
    assert np.array_equal(
        got[4], tools.as_bytes(ndimage.gaussian_filter(IMAGES[4], (1, 1, 0), mode="nearest"))
    )


@pytest.mark.parametrize(
    ("corruption", "change"),
    [
        (digital.brightness, lambda h, s, v: (h, s, min(v + 0.3, 1))),
        (digital.saturate, lambda h, s, v: (h, min(2.5 * s + 0.2, 1), v)),
    ],
)
def test_colour_changes_agree_with_a_round_trip_through_hsv(corruption, change):
    pixels = np.concatenate([IMAGES[0, 0], [[0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 1]]])
    wanted = [colorsys.hsv_to_rgb(*change(*colorsys.rgb_to_hsv(*pixel))) for pixel in pixels]
    np.testing.assert_allclose(apply(corruption, images=pixels[None, None])[0, 0], wanted, atol=1e-12)


def test_zoom_agrees_with_scipy():
    wanted = ndimage.zoom(IMAGES[:, 2:30, 2:30], (1, 1.18, 1.18, 1), order=1, mode="nearest")[:, :32, :32]
    np.testing.assert_allclose(tools.enlarged(IMAGES, 1.18), wanted, atol=1e-12)


def test_glass_is_the_walk_from_the_last_pixel_to_the_first():
    up, left = np.random.RandomState(0).randint(2, size=(2, 20, 30, 30))
    walked = IMAGES[0].copy()
    for row in range(31, 1, -1):
        for column in range(31, 1, -1):
            walked[row, column] = walked[
                row - up[0, row - 2, column - 2], column - left[0, row - 2, column - 2]
            ]
    np.testing.assert_allclose(apply(blur.glass, 0)[0], walked, atol=1e-9)


def test_a_streak_is_one_sided_and_keeps_the_light():
    dot = np.zeros((1, 32, 32, 1))
    dot[0, 16, 16] = 1
    got = tools.streaked(dot, 3, 2, np.zeros(1))[0, :, :, 0]
    assert (got[16, 10:17].sum(), got[16, 15] / got[16, 16]) == pytest.approx((1, np.exp(-1 / 8)))


def test_noise_has_its_stated_strength():
    grey = np.full((20, 32, 32, 3), 0.5)
    deviations = [apply(kind, images=grey).std() for kind in (noise.gaussian, noise.shot, noise.speckle)]
    assert deviations == pytest.approx([0.1, 0.1, 0.1], rel=0.02)
    assert [(apply(noise.impulse, images=grey) == end).mean() for end in (0, 1)] == pytest.approx(
        [0.035] * 2, rel=0.1
    )

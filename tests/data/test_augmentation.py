"""The batched augmentations, against torchvision's for the same parameters."""

import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as reference

from ncray import InputError
from ncray.config.augment import Augment, ColorJitter
from ncray.data.images.augmentation import augmented, colour, draws_needed, geometry
from tests.support import helpers


def drawn(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def images(count=48, side=20):
    """Some have black, white, grey and pure pixels, where hues are undefined or at a seam."""
    pixels = (255 * drawn(count, side, side, 3, seed=1)).round()
    pixels[::3] = 255 * (pixels[::3] > 128)
    return pixels


def draws_for(augment, count=48):
    return {name: drawn(count, width, seed=width) for name, width in draws_needed(augment).items()}


def assert_like(got_nhwc, wanted):
    torch.testing.assert_close(got_nhwc.permute(0, 3, 1, 2) / 255, torch.stack(wanted), rtol=0, atol=2e-5)


def each(pixels):
    return enumerate(pixels.permute(0, 3, 1, 2) / 255)


@pytest.mark.parametrize(("side", "size"), [(20, 20), (32, 12), (5, 5), (1, 1)])
def test_a_resized_crop_with_its_flip(side, size):
    augment, pixels, wanted = Augment(resized_crop=True, flip=True), images(side=side), []
    draws = draws_for(augment)
    boxes = torch.cat(geometry.crop_boxes(side, 0.08, draws["resized_crop"]), dim=1).long().tolist()
    for row, image in each(pixels):
        crop = reference.resized_crop(image, *boxes[row], [size, size], antialias=True)
        wanted.append(crop.flip(2) if draws["augmentation"][row, 2] < 0.5 else crop)
    assert_like(augmented(pixels, size, augment, draws), wanted)


@pytest.mark.parametrize("least", [0.08, 0.9])
def test_boxes_are_distributed_as_torchvisions(least):
    torch.manual_seed(0)
    image = torch.empty(3, 28, 28)
    theirs = torch.tensor(
        [RandomResizedCrop.get_params(image, (least, 1), (3 / 4, 4 / 3)) for _ in range(1500)]
    )
    own = torch.cat(geometry.crop_boxes(28, least, drawn(20_000, geometry.CROP_DRAWS)), dim=1)
    assert (own[:, :2] + own[:, 2:]).max() == 28
    assert min(ks_2samp(own[:, column], theirs[:, column]).pvalue for column in range(4)) > 0.01


@pytest.mark.parametrize(
    "jitter", [True, 0.5, {"hue": 0.5}, {"brightness": 2, "contrast": 1.5, "saturation": 3, "hue": 0.3}]
)
def test_colour_jitter_in_every_order(jitter):
    augment, pixels, wanted = Augment(color_jitter=jitter), images(200, 6), []
    draws = draws_for(augment, 200)
    factors, turns, orders = colour.jitter_of(augment.color_jitter, draws["color_jitter"])
    changes = [
        getattr(reference, f"adjust_{name}") for name in ("brightness", "contrast", "saturation", "hue")
    ]
    for row, image in each(pixels):
        for kind in orders[row]:
            image = changes[kind](image, [*factors[row].tolist(), turns[row].item()][kind])
        wanted.append(image)
    assert len(orders.unique(dim=0)) == 24
    assert_like(augmented(pixels, 6, augment, draws), wanted)


def test_the_jitters_ranges_and_chance():
    settings = ColorJitter(brightness=0.4, contrast=1.5, hue=0.1, p=0.8)
    factors, turns, _ = colour.jitter_of(settings, drawn(20_000, colour.JITTER_DRAWS))
    values = torch.cat([factors, turns[:, None]], dim=1)
    assert values.amin(0).tolist() == pytest.approx([0.6, 0, 1, -0.1], abs=0.002)
    assert values.amax(0).tolist() == pytest.approx([1.4, 2.5, 1, 0.1], abs=0.002)
    assert (values == torch.tensor([1, 1, 1, 0])).all(1).float().mean() == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize(("side", "kernel"), [(20, 13), (4, 7)])
def test_grey_and_then_blur(side, kernel):
    augment, pixels, wanted = Augment(grey=0.3, blur=0.6), images(side=side), []
    draws = draws_for(augment)
    for row, image in each(pixels):
        if draws["grey"][row, 0] < 0.3:
            image = reference.rgb_to_grayscale(image, 3)
        chance, strength = draws["blur"][row].tolist()
        wanted.append(reference.gaussian_blur(image, kernel, 0.1 + 1.9 * strength) if chance < 0.6 else image)
    assert_like(augmented(pixels, side, augment, draws), wanted)


@pytest.mark.parametrize("off", [None, False, 0, "off"])
def test_an_augmentation_that_is_off_is_not_in_the_key(off):
    augment = dict.fromkeys(("resized_crop", "color_jitter", "grey", "blur"), off)
    plain, switched = (helpers.resolve(helpers.small(train=own))[0] for own in ({}, {"augment": augment}))
    assert switched.trials == plain.trials


@pytest.mark.parametrize(
    ("augment", "cause"),
    [
        ({"resized_crop": [0.7, 1.0]}, "resized_crop: should be one number below 1"),
        ({"grey": 20}, "grey: should be less than or equal to 1"),
        ({"color_jitter": {"hue": 0.6}}, "color_jitter.hue"),
        ({"gray": 0.2}, "Did you mean grey"),
    ],
)
def test_bad_values_are_named(augment, cause):
    with pytest.raises(InputError, match=cause):
        helpers.settings(train={"augment": augment})


@pytest.mark.parametrize(
    ("dataset", "augment", "named"),
    [
        ("colored_digits", {"color_jitter": {"hue": 0.1}}, "hue"),
        ("colored_digits", {"grey": True}, "grey"),
        ("corrupted_cifar10", {"blur": True}, "blur"),
        ("colored_digits", {"blur": True, "resized_crop": True, "color_jitter": {"hue": 0.1, "p": 0}}, None),
    ],
)
def test_the_plan_warns_of_a_change_to_the_shortcut(dataset, augment, named):
    notes = helpers.plan(helpers.small(datasets=dataset, train={"augment": augment})).notes
    warned = [note.partition(" by ")[2].partition(".")[0] for note in notes if "the shortcut itself" in note]
    assert warned == ([named] if named else [])

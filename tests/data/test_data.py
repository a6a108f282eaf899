import gzip
import hashlib

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as reference

from ncray import InputError
from ncray.config.inputs import InputSettings, InputSpec
from ncray.core.locations import Locations
from ncray.data import DATASETS, bias, upload
from ncray.data.batches import BatchSource
from ncray.data.datasets.colored import COLOURS
from ncray.data.files import mnist
from ncray.data.inputs import Inputs
from ncray.data.splits import GROUP, Split
from tests.support import helpers
from tests.support.helpers import ALONE, digits, pixels

MNIST_CLASSES = (5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949)


def conflicting(split):
    return int((split.labels != split.groups).sum())


@pytest.mark.parametrize(
    ("ratio", "total", "zeros"),
    [
        (0.005, 300, [5893, 4, 3, 3, 4, 3, 3, 3, 4, 3]),
        (0.01, 598, [5864, 6, 7, 7, 6, 7, 6, 7, 6, 7]),
        (0.02, 1199, [5805, 13, 13, 13, 13, 13, 14, 13, 13, 13]),
        (0.05, 3000, [5627, 33, 33, 33, 32, 33, 33, 33, 33, 33]),
    ],
)
def test_counts_are_those_of_the_published_colored_mnist(ratio, total, zeros):
    sizes = bias.cell_sizes(MNIST_CLASSES, ratio)
    assert (sizes.sum(), sizes.sum() - sizes.trace(), sizes[0].tolist()) == (60_000, total, zeros)


def test_real_mnist(real_data):
    data = helpers.load("colored_mnist", real_data, 0.01)
    splits = data.splits
    assert (data.cell_sizes("train").sum(1) + 500).tolist() == list(MNIST_CLASSES)
    assert [len(split) for split in splits.values()] == [55_000, 5_000, 10_000]
    assert [conflicting(split) for split in splits.values()] == [pytest.approx(550, abs=5), 4_500, 9_000]
    assert pixels(splits["val"]).shape == (5_000, 28, 28, 3)


@pytest.mark.parametrize(
    ("validation", "sizes", "conflicts"),
    [
        ("unbiased", [1100, 300, 397], [220, 270]),
        ("biased", [1100, 300, 397], [220, 60]),
        ("none", [1400, 397], [280]),
    ],
)
def test_validation_alternatives(validation, sizes, conflicts):
    *held, test = digits(0.2, validation=validation).splits.values()
    assert [len(split) for split in (*held, test)] == sizes
    assert [conflicting(split) for split in held] == conflicts
    assert torch.equal(pixels(test), pixels(digits(0.05).splits["test"]))


def test_no_image_is_in_two_splits():
    dataset = DATASETS.build({"name": "colored_digits"}, Locations.choose())
    train, test, _ = dataset.source(download=False)
    parts = [
        {image.tobytes() for image in part.pixels} for part in (*map(train.subset, train.hold_out(30)), test)
    ]
    assert len(set.union(*parts)) == sum(map(len, parts)) == 1797


def test_the_seed_fixes_the_colours_and_not_the_split():
    first, again, other = (digits(seed=seed).splits["train"] for seed in (0, 0, 1))
    assert torch.equal(pixels(first), pixels(again))
    assert torch.equal(pixels(first), pixels(first))
    assert not np.array_equal(first.groups, other.groups)
    assert np.array_equal(first.labels, other.labels)


def test_strokes_have_their_groups_colour():
    split = digits(0.2, jitter=0).splits["train"]
    brightest = pixels(split).flatten(1, 2).amax(1).numpy()
    assert (np.linalg.norm(brightest[:, None] / 255 - COLOURS, axis=2).argmin(1) == split.groups).all()
    assert not torch.equal(pixels(split), pixels(digits(0.2).splits["train"]))


@pytest.fixture
def mirror(web, monkeypatch):
    """A twenty-image MNIST, whose checksums stand in for the real ones."""
    served, address = web
    for name in mnist.MD5:
        array = (np.arange(20) % 10 if "labels" in name else np.ones((20, 28, 28))).astype(np.uint8)
        content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        (served / f"{name}.gz").write_bytes(gzip.compress(content))
        monkeypatch.setitem(mnist.MD5, name, hashlib.md5(content).hexdigest())
    monkeypatch.setattr(mnist, "MIRROR", address)
    return served


def colored_mnist(root, cache):
    return DATASETS.build({"name": "colored_mnist"}, Locations(root, cache))


def test_absent_mnist_is_downloaded_once(mirror, tmp_path):
    dataset = colored_mnist(None, tmp_path / "cache")
    with pytest.raises(InputError, match="A run downloads it"):
        dataset.source(download=False)
    fingerprint = dataset.source(download=True).fingerprint
    for path in mirror.iterdir():
        path.unlink()
    assert dataset.source(download=False).fingerprint == fingerprint


def test_torchvisions_layout_needs_no_download(mirror, tmp_path):
    raw = tmp_path / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for path in mirror.iterdir():
        (raw / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    colored_mnist(tmp_path, tmp_path / "cache").source(download=True)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("content", "cause"), [(b"other", "checksum differs"), (b"\x1f\x8b\x08cut", "damaged")]
)
@pytest.mark.parametrize("downloaded", [True, False])
def test_wrong_bytes_are_refused_and_never_cached(mirror, tmp_path, content, cause, downloaded):
    (mirror / "train-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        colored_mnist(None if downloaded else mirror, tmp_path / "cache").source(download=True)
    assert {path.suffix for path in tmp_path.glob("cache/*/*")} <= {".lock", ".used"}


def test_a_failed_download_says_where_it_looked(mirror, tmp_path, command):
    (mirror / "train-images-idx3-ubyte.gz").unlink()
    arguments = ("--set", "datasets=colored_mnist", "--data-root", tmp_path, "--out", tmp_path / "out")
    status, _, error = command("run", *arguments)
    assert status == 2
    assert "MNIST is missing" in error
    assert str(tmp_path / "MNIST" / "raw") in error


def source(images, **settings):
    zeros = np.zeros(len(images), int)
    return BatchSource(
        Split(zeros, {GROUP: zeros}, lambda: Inputs.in_memory(images.numpy())),
        InputSpec("image", settings["image_size"]),
        InputSettings(**settings),
        ALONE,
    )


def test_inputs_match_torchvision_and_leave_the_data_alone():
    images = pixels(digits().splits["val"])
    kept = images.clone()
    got = source(images, image_size=20, normalize="imagenet", input_scale=0.5).inputs(slice(0, 9))
    scaled = reference.resize(images[:9].permute(0, 3, 1, 2) / 255, [20, 20]) * 0.5
    torch.testing.assert_close(got, reference.normalize(scaled, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    assert got.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(images, kept)


@pytest.mark.parametrize(("pad", "flip"), [(1, True), (2, False), (0, True)])
def test_augmentation_gives_every_crop_and_flip_and_nothing_else(pad, flip):
    image = torch.arange(1, 49, dtype=torch.uint8).view(1, 4, 4, 3)
    batches = source(image, image_size=4, input_scale=255, augment={"pad": pad, "flip": flip})
    got = helpers.batch(batches, torch.zeros(500, dtype=torch.long)).own_inputs
    padded = reference.pad(image[0].permute(2, 0, 1), [pad]).float()
    crops = [
        reference.crop(padded, top, left, 4, 4) for top in range(2 * pad + 1) for left in range(2 * pad + 1)
    ]
    wanted = crops + [reference.horizontal_flip(crop) for crop in crops if flip]
    assert torch.equal(got.unique(dim=0), torch.stack(wanted).unique(dim=0))
    assert torch.equal(batches.inputs(slice(0, 1)), image.permute(0, 3, 1, 2).float())


def test_cropping_is_random_in_training_and_central_otherwise():
    image = torch.arange(108, dtype=torch.uint8).view(1, 6, 6, 3)
    batches, planes = (
        source(image, image_size=4, crop=0.67, input_scale=255),
        image[0].permute(2, 0, 1).float(),
    )
    got = helpers.batch(batches, torch.zeros(200, dtype=torch.long)).own_inputs
    assert sorted(set(got[:, 0, 0, 0].tolist())) == planes[0, :3, :3].flatten().tolist()
    assert torch.equal(batches.inputs(slice(0, 1))[0], reference.center_crop(planes, [4]))


@pytest.mark.parametrize("draw", [0.0, 0.4, 0.9])
def test_rotation_matches_torchvision(draw):
    image = pixels(digits().splits["val"])[:1]
    got = source(image, image_size=8, augment={"rotate": 30}).inputs(
        slice(0, 1), {"augmentation": torch.tensor([[0, 0, 0, draw]])}
    )
    wanted = reference.rotate(image.permute(0, 3, 1, 2) / 255, 60 * draw - 30, "bilinear")
    torch.testing.assert_close(got, wanted)


def test_images_read_into_a_buffer_are_those_of_the_rows():
    images, rows = digits().splits["val"].inputs(), np.array([7, 299, 0, 7])
    buffer = np.zeros((len(rows), *images.shape), np.uint8)
    images.subset(rows).read_into(buffer)
    assert np.array_equal(buffer, images[rows])


def test_images_copied_to_a_device_give_the_same_batches(monkeypatch):
    monkeypatch.setattr(upload, "_BYTES_AT_ONCE", 7 * 8 * 8 * 3)
    batches = source(pixels(digits().splits["val"]), image_size=8, augment={"pad": 1})
    inputs = []
    for resident in (None, upload.upload_all(torch.device("cpu"), batches.stored)):
        batches._resident = resident
        batch = helpers.batch(batches, torch.arange(299, 0, -3))
        inputs.append(torch.cat([batch.own_inputs, batches.inputs(slice(290, 300))]))
    assert torch.equal(*inputs)

"""The dataset `arrays`."""

import numpy as np
import pytest

from ncray import InputError
from tests.support import helpers, kinds
from tests.support.helpers import data_of

CLEAN = kinds.arrays()


def by_id(data, what):
    """Each sample's value, in the order of the file's rows."""
    ids = np.concatenate([split.who().ids for split in data.splits.values()]).astype(int)
    return np.concatenate([what(split) for split in data.splits.values()])[ids.argsort()]


def test_vectors_are_standardised_by_the_training_split_alone(tmp_path):
    split = np.array(["train", "train", "val", "test", "test"])[np.arange(300) % 5]
    inputs = CLEAN["inputs"] + 100 * (split != "train")[:, None]
    data = data_of(kinds.npz(tmp_path / "a.npz", inputs=inputs, split=split))
    train = inputs[split == "train"]
    stored = by_id(data, lambda split: split.inputs()[:])
    np.testing.assert_allclose(stored, (inputs - train.mean(0)) / train.std(0), rtol=1e-5, atol=1e-6)
    assert np.array_equal(by_id(data, lambda split: split.groups), CLEAN["groups"])
    plain = data_of(kinds.npz(tmp_path / "a.npz") | {"scale": False})
    assert np.array_equal(by_id(plain, lambda split: split.inputs()[:]), CLEAN["inputs"].astype(np.float32))


@pytest.mark.parametrize(
    "changes",
    [
        {"inputs": np.asfortranarray(CLEAN["inputs"]).astype(">f8")},
        {"labels": CLEAN["labels"][:, None].astype(np.float32), "groups": CLEAN["groups"].astype(bytes)},
        {"labels": np.eye(2, dtype=bool)[CLEAN["labels"]], "ids": np.arange(300)},
        {"names": np.array([None] * 300), "classes": np.array(["a", "b"]), "note": np.array("made today")},
        {"meta": np.zeros(300, [("a", "i4"), ("b", "f4")])},
    ],
)
def test_a_file_saved_in_another_way_gives_the_same_data(tmp_path, changes):
    one, other = (
        data_of(kinds.npz(tmp_path / name, **each)) for name, each in (("a.npz", {}), ("b.npz", changes))
    )
    assert one.fingerprint == other.fingerprint


def test_trials_map_one_copy_and_notice_a_changed_file(tmp_path, cache):
    entry = kinds.npz(tmp_path / "a.npz")
    first, again = (data_of(entry, seed=seed) for seed in (0, 1))
    files = {split.inputs().file for data in (first, again) for split in data.splits.values()}
    assert [file.parents[2] for file in files] == [cache]
    changed = data_of(kinds.npz(tmp_path / "a.npz", inputs=CLEAN["inputs"] ** 2))
    assert changed.fingerprint != first.fingerprint
    assert not np.allclose(changed.splits["test"].inputs()[:], first.splits["test"].inputs()[:])


def test_a_dry_run_writes_nothing_and_needs_no_file(tmp_path, cache):
    (cell,) = helpers.resolve({"datasets": kinds.npz(tmp_path / "a.npz"), "methods": "vanilla"})
    assert (bool(cell.fingerprint), cache.exists()) == (True, False)
    for train in ({"model": "identity"}, {"model": "resnet18", "image_size": 32}):
        plan = helpers.plan(
            {"datasets": {"name": "arrays", "path": "elsewhere.npz"}, "methods": "lff", "train": train}
        )
        assert "arrays is missing" in plan.notes[0]


def test_patients_and_copies_stay_in_one_split(tmp_path):
    data = data_of(kinds.npz(tmp_path / "a.npz", patients=np.arange(300) // 3))
    assert sum(len(set(split.who().patients)) for split in data.splits.values()) == 100
    thrice = {name: array[np.arange(300) % 100] for name, array in CLEAN.items()}
    data = data_of(kinds.npz(tmp_path / "a.npz", **thrice))
    assert sum(len(np.unique(split.inputs()[:], axis=0)) for split in data.splits.values()) == 100
    with pytest.raises(InputError, match="train has exact copies of test samples"):
        data_of(kinds.npz(tmp_path / "a.npz", **thrice, split=np.repeat(["train", "test"], 150)))


def test_equal_binary_embeddings_are_copies(tmp_path):
    bits = np.random.RandomState(0).rand(150, 256) < 0.5
    data = data_of(kinds.npz(tmp_path / "a.npz", inputs=np.concatenate([bits, bits])))
    assert sum(len(np.unique(split.inputs()[:], axis=0)) for split in data.splits.values()) == 150


def test_coarse_vectors_that_are_equal_are_no_copies(tmp_path):
    data = data_of(kinds.npz(tmp_path / "a.npz", inputs=CLEAN["inputs"][:, :3] > 5))
    assert ([len(split) for split in data.splits.values()], data.caveats) == ([210, 30, 60], ())


@pytest.mark.parametrize("val", ["val_", "valid_"])
def test_a_medmnist_file_is_read_as_it_is(tmp_path, val):
    images = np.random.RandomState(0).randint(256, size=(30, 9, 9), dtype=np.uint8)
    images[29] = images[0]
    parts = {"train": slice(20), "val": slice(20, 24), "test": slice(24, 30)}
    labels = (np.arange(30) % 2).astype(np.uint8)[:, None]
    saved = {
        f"{split}_{name}".replace("val_", val): array[rows]
        for split, rows in parts.items()
        for name, array in (("images", images), ("labels", labels))
    }
    np.savez_compressed(tmp_path / "breastmnist.npz", **saved)
    entry = {"name": "arrays", "path": str(tmp_path / "breastmnist.npz")}
    data = data_of(entry)
    for split, rows in parts.items():
        assert np.array_equal(data.splits[split].inputs()[:], images[rows, ..., None].repeat(3, axis=3))
        assert np.array_equal(data.splits[split].labels, labels[rows, 0])
    assert data.caveats == ("1 test image is an exact copy of a training image",)
    (cell,) = helpers.resolve({"datasets": entry, "methods": "vanilla"})
    assert (cell.model, cell.input_size, cell.select) == ("resnet20", 9, "val/loss")


def test_images_may_have_their_channels_first_and_run_to_1(tmp_path):
    images = np.random.RandomState(0).randint(256, size=(300, 4, 5, 3), dtype=np.uint8)
    fingerprints = set()
    for inputs in (images, images.transpose(0, 3, 1, 2) / 255, images.astype(np.int64)):
        data = data_of(kinds.npz(tmp_path / "a.npz", inputs=inputs))
        assert np.array_equal(by_id(data, lambda split: split.inputs()[:]), images)
        fingerprints.add(data.fingerprint)
    assert len(fingerprints) == 1


def with_value(row, value):
    inputs = CLEAN["inputs"].copy()
    inputs[row, 2] = value
    return {"inputs": inputs}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (with_value(17, np.nan), r"1 unusable input, such as row 17 \(non-finite input\)"),
        (with_value(0, -np.inf), "row 0 .*skip_missing"),
        (with_value(3, 1e300), "row 3"),
        ({"labels": CLEAN["labels"][1:]}, "labels has 299 rows, and the inputs have 300"),
        ({"groups": CLEAN["groups"][1:]}, "groups has 299 rows"),
        ({"patients": np.arange(7)}, "patients has 7 rows"),
        (
            {"labels": CLEAN["labels"].astype(object)},
            "labels holds Python objects, which are never unpickled",
        ),
        (
            {"inputs": CLEAN["inputs"].astype(object)},
            "inputs should hold real numbers, and has Python objects",
        ),
        ({"inputs": None, "X": CLEAN["inputs"]}, "unknown array 'inputs'.* The option `inputs`"),
        ({"patient_id": np.arange(300).astype(object)}, "patient_id holds Python objects"),
        ({"labels": None}, "unknown column 'labels'"),
        ({"labels": CLEAN["inputs"][:, 0]}, "labels has fractions"),
        ({"labels": np.ones((300, 14))}, "14 labels for each sample.*label: labels_0"),
        ({"inputs": np.zeros((300, 4, 4, 4))}, r"has the shape \(300, 4, 4, 4\)"),
        ({"inputs": CLEAN["inputs"].reshape(300, 3, 4)}, "is read as images, and runs from"),
        ({"ids": np.arange(300) // 2}, "the id 0 is repeated"),
    ],
)
def test_a_bad_file_gets_one_message(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        data_of(kinds.npz(tmp_path / "a.npz", **changes))


def test_skip_missing_leaves_out_non_finite_rows_and_says_so(tmp_path):
    entry = kinds.npz(tmp_path / "a.npz", **with_value(17, np.nan)) | {"skip_missing": True}
    assert all(np.isfinite(split.inputs()[:]).all() for split in data_of(entry).splits.values())
    (cell,) = helpers.resolve({"datasets": entry, "methods": "vanilla"})
    assert cell.caveats == ["the data lacks 1 sample with an empty or non-finite input"]


@pytest.mark.parametrize(
    "damage", [lambda content: content[:-200], lambda content: content[:999] + b"!" + content[1000:]]
)
def test_a_damaged_file_is_refused(tmp_path, damage):
    entry = kinds.npz(path := tmp_path / "a.npz")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"cut short|is damaged"):
        data_of(entry)

"""The released and the medical datasets."""

import hashlib
import json
import pickle
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import ncray
from ncray import InputError
from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.data.files import cifar, mnist
from ncray.data.files.tree import Tree
from ncray.data.loading import sample_splits
from ncray.data.loading.listing import Request
from tests.support import helpers, layouts
from tests.support.helpers import load


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    return root, layouts.everything(root)


@pytest.fixture
def root(everything):
    return everything[0]


def sizes(data):
    return {name: len(split) for name, split in data.splits.items()}


def cells(data):
    return sum(data.cell_sizes(split) for split in data.splits).tolist()


def rows_with_splits(name, folder, **options):
    """From the tables alone, for the datasets whose real images are not at hand."""
    dataset = DATASETS.build({"name": name, **options}, Locations.choose())
    listing = dataset.read(Tree([folder]), Request(None))
    return sample_splits.split(name, listing, {}, is_plugin=False), listing


def assert_no_patient_crosses(rows):
    assert len({(row.patient, row.split) for row in rows}) == len({row.patient for row in rows}) < len(rows)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"attribute": "sex"}, [111, 222, 35, 52]),
        ({"attribute": "age"}, [163, 170, 15, 72]),
        ({"attribute": "age", "threshold": 59}, [159, 174, 11, 76]),
    ],
)
def test_real_papila(real_data, options, wanted):
    rows, listing = rows_with_splits("papila", real_data / "papila", **options)
    assert (len(rows), len({row.patient for row in rows}), len(listing.dropped["suspect"])) == (420, 210, 68)
    assert [count for _, count in sorted(Counter((row.label, row.group) for row in rows).items())] == wanted
    assert Counter(row.split for row in rows) == {"train": 294, "val": 42, "test": 84}
    assert len({(row.split, row.label, row.group) for row in rows}) == 12
    assert_no_patient_crosses(rows)


def test_real_ham10000_table(real_data):
    rows, listing = rows_with_splits("ham10000", real_data / "ham10000", attribute="age")
    assert (len(rows), sum(row.label for row in rows), len(listing.dropped["no age"])) == (9958, 1438, 57)
    assert Counter((row.label, row.group) for row in rows) == {
        (0, 0): 6475,
        (1, 0): 684,
        (0, 1): 2045,
        (1, 1): 754,
    }
    assert_no_patient_crosses(rows)
    rows, listing = rows_with_splits("ham10000", real_data / "ham10000")
    assert (len(rows), len(listing.dropped["no sex"])) == (9948, 10)


@pytest.mark.slow
def test_real_ham10000_images(real_data):
    with pytest.raises(InputError, match=r"missing images, such as ISIC_.*skip_missing: true"):
        load("ham10000", real_data)
    data = load("ham10000", real_data, skip_missing=True)
    assert cells(data) == [[2796, 2475], [412, 261]]  # of the images with both an age and a sex
    assert sum(sizes(data).values()) + sum(map(len, data.dropped.values())) == 10_015


def test_real_waterbirds_table(real_data):
    rows, _ = rows_with_splits("waterbirds", real_data / "waterbirds")
    counts = Counter((row.split, row.label, row.group) for row in rows)
    assert [
        [counts[split, cell // 2, cell % 2] for cell in range(4)] for split in ("train", "val", "test")
    ] == [
        [3498, 184, 56, 1057],
        [467, 466, 133, 133],
        [2255, 2255, 642, 642],
    ]


def test_real_bar_names(real_data, tmp_path):
    for name in (real_data / "bar" / "files.txt").read_text().splitlines():
        layouts.image(tmp_path / "BAR-master" / name)
    data = load("bar", tmp_path)
    assert sizes(data) == {"train": 1747, "val": 194, "test": 654}
    assert (data.cell_sizes("train") + data.cell_sizes("val")).sum(1).tolist() == [
        326,
        520,
        163,
        336,
        317,
        279,
    ]
    assert [data.conflicting_share(split) for split in data.splits] == [0, 0, 1]
    (cell,) = helpers.plan(
        {"datasets": "bar", "methods": "vanilla", "train": {"model": "mlp"}}, root=tmp_path
    ).cells
    assert (cell.select, cell.headline) == ("last", "acc")


def test_real_cifar(real_data):
    data = load("corrupted_cifar10", real_data, 0.05, type=1)
    assert sizes(data) == {"train": 5400, "val": 600, "test": 2000}
    assert (data.cell_sizes("test") == 20).all()
    assert any("8,000 images" in note for note in data.notes)
    source = DATASETS.build({"name": "corrupted_cifar10"}, Locations.choose(real_data)).source(download=False)
    assert source.train.pixels.mean((0, 1, 2)) / 255 == pytest.approx([0.491, 0.481, 0.445], abs=1e-3)


def test_cifars_two_releases_are_one_dataset(root, tmp_path):
    layouts.cifar(tmp_path / "cifar-10-batches-bin")
    from_python, from_binary = (load("corrupted_cifar10", place, 0.05) for place in (root, tmp_path))
    assert from_python.fingerprint == from_binary.fingerprint
    assert from_python.group_names[1] == "synthetic_frost"


def test_a_python_2_batch_is_read(tmp_path):
    """The official files hold their pixels as a Python 2 string."""
    row = bytes(range(256)) * 12
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\nK\x00\x85U\x01btR(K\x01K\x01M\x00\x0c\x86"
    )
    array += (
        b"cnumpy\ndtype\n(U\x02u1K\x00K\x01tR(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x0c\x00\x00"
        + row
        + b"tb"
    )
    (tmp_path / "test_batch").write_bytes(b"\x80\x02}(U\x04data" + array + b"U\x06labels]K\x07au.")
    clean = cifar.read((tmp_path / "test_batch",))
    assert (clean.pixels.transpose(0, 3, 1, 2).tobytes(), clean.labels.tolist()) == (row, [7])


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_no_pickle_runs_code(tmp_path):
    trap = Touches(tmp_path / "ran")
    layouts.cifar(tmp_path / "cifar10", binary=False)
    (tmp_path / "cifar10" / "data_batch_2").write_bytes(pickle.dumps({"data": trap}))
    with pytest.raises(InputError, match=r"data_batch_2 is not a CIFAR-10 batch.*could run code"):
        load("corrupted_cifar10", tmp_path, 0.01)
    layouts.lff_arrays(folder := tmp_path / "ColoredMNIST-Skewed0.01-Severity4", 28)
    np.save(folder / "train" / "attrs.npy", np.array([trap]))
    with pytest.raises(InputError, match="as a plain array"):
        load("colored_mnist_lff", tmp_path, 0.01)
    torch.save(trap, tmp_path / "weights.pth")
    with pytest.raises(InputError, match=r"refers to _?io.open, and so could run code"):
        helpers.plan(
            helpers.small(train={"model": {"name": "resnet18", "pretrained": str(tmp_path / "weights.pth")}})
        )
    assert not (tmp_path / "ran").exists()


def test_absent_cifar_is_downloaded_and_checksummed(web, tmp_path, cache, monkeypatch, root):
    served, address = web
    archive = shutil.make_archive(served / "cifar", "gztar", root, "cifar-10-batches-py")
    monkeypatch.setattr(cifar, "URL", f"{address}cifar.tar.gz")
    with pytest.raises(InputError, match="wrong checksum"):
        load("corrupted_cifar10", None, 0.01)
    monkeypatch.setattr(cifar, "MD5", hashlib.md5((served / archive).read_bytes()).hexdigest())
    fingerprint = load("corrupted_cifar10", None, 0.01).fingerprint
    (served / archive).unlink()
    assert (
        load("corrupted_cifar10", None, 0.01).fingerprint
        == fingerprint
        == load("corrupted_cifar10", root, 0.01).fingerprint
    )


@pytest.mark.parametrize(
    ("name", "classes"),
    [("bffhq", 2), ("dogs_and_cats", 2), ("colored_mnist_disent", 10), ("corrupted_cifar10_disent", 10)],
)
def test_align_and_conflict_folders(root, name, classes):
    data = load(name, root, 0.01)
    assert sizes(data) == {"train": 4 * classes, "val": 2 * classes, "test": 2 * classes}
    assert [data.conflicting_share(split) for split in data.splits] == [0.25, 0.5, 0.5]


def test_bffhq_with_a_train_folder_is_the_half_percent_release(tmp_path):
    layouts.align_conflict(tmp_path / "bffhq", 2, percent="train", valid="valid", flat=True)
    assert sizes(load("bffhq", tmp_path, 0.005))["train"] == 8
    with pytest.raises(InputError, match=r"It has 0\.5%"):
        load("bffhq", tmp_path, 0.01)


@pytest.mark.parametrize(
    ("name", "ratio", "cause"),
    [
        ("dogs_and_cats", 0.02, "no ratio 2%. It has 1%, 5%."),
        ("bar", 0.005, "It has none, 1%, 5%."),
        ("waterbirds", 0.05, "`bias_ratios: none`"),
        ("bffhq", 0.05, "This copy lacks it. It has 1%."),
        ("colored_mnist_lff", 0.05, "This copy lacks it. It has 1%."),
    ],
)
def test_a_ratio_that_is_not_there_lists_those_that_are(root, name, ratio, cause):
    with pytest.raises(InputError) as refusal:
        load(name, root, ratio)
    assert cause in str(refusal.value)


def test_a_misnamed_file_is_refused(tmp_path):
    layouts.align_conflict(tmp_path / "bffhq", 2)
    layouts.image(tmp_path / "bffhq" / "test" / "1_0_1 copy.png")
    with pytest.raises(InputError, match=r"copy\.png should be named"):
        load("bffhq", tmp_path, 0.01)


def test_lff_arrays_call_their_test_set_valid(root):
    data = load("corrupted_cifar10_lff", root, 0.01)
    assert (sizes(data), data.conflicting_share("train")) == ({"train": 30, "test": 20}, 0.1)


def test_bar_gives_stand_in_labels_only_on_request(root, tmp_path, command):
    entry = {"name": "bar", "path": str(root / "bar"), "bias_ratios": "5%", "stand_in_labels": [False, True]}
    train = {"model": "mlp", "image_size": 8, "epochs": 1}
    sweep = {"datasets": entry, "methods": ["vanilla", "etf_debias", "dfr"], "train": train}
    assert sizes(load("bar", root, 0.05)) == {"train": 48, "val": 12, "test": 6}
    helpers.fill(tmp_path, sweep, lambda trial: not trial.cell.skipped)
    results = ncray.load(tmp_path).results
    assert results["status"].tolist() == ["done", "skipped", "skipped", "done", "done", "skipped"]
    done = results[results["status"] == "done"]
    assert done[["test/acc", "test/acc_conflicting", "train/acc_aligned"]].notna().all(axis=None)
    assert done[["test/acc_unbiased", "test/acc_worst_group", "val/acc_aligned"]].isna().all(axis=None)
    assert "(n=1, stand-in labels)" in command("report", tmp_path, "--tables-only")[1]


def test_celebas_two_forms_agree_and_blond_goes_with_female(root, tmp_path):
    layouts.celeba(tmp_path / "celeba-dataset", kaggle=True)
    data = load("celeba", root)
    assert (cells(data), data.aligned_group) == ([[8, 8], [4, 4]], (1, 0))
    assert load("celeba", tmp_path).fingerprint == data.fingerprint


@pytest.mark.parametrize(
    ("attribute", "wanted", "dropped"),
    [("sex", [19, 20], 2), ("age", [20, 20], 0), ("race", [15, 16], 18)],
)
def test_chexpert(root, attribute, wanted, dropped):
    data = load("chexpert", root, attribute=attribute)
    assert cells(data) == [wanted, wanted]
    assert (len(data.dropped.pop("lateral view")), sum(map(len, data.dropped.values()))) == (40, dropped)
    # Each image's colour holds its patient and its study, and only the second study has a finding.
    colours = {name: helpers.pixels(split)[:, 0, 0].numpy() for name, split in data.splits.items()}
    assert all((colours[name][:, 1] - 1 == split.labels).all() for name, split in data.splits.items())
    assert sum(len(set(own[:, 0])) for own in colours.values()) == sum(wanted)


def test_ham10000_from_dataverse_and_from_kaggle(root, tmp_path):
    original = root / "skin-cancer-mnist-ham10000"
    (dataverse := tmp_path / "dataverse_files").mkdir()
    pd.read_csv(original / "HAM10000_metadata.csv").to_csv(
        dataverse / "HAM10000_metadata.tab", sep="\t", quoting=2
    )
    kaggle = shutil.copytree(original, tmp_path / "archive")
    for part in original.glob("*part*"):
        shutil.make_archive(dataverse / part.name, "zip", part)
        shutil.copytree(part, kaggle / "again" / part.name.lower())
    assert len({load("ham10000", place).fingerprint for place in (root, dataverse, kaggle)}) == 1


@pytest.mark.parametrize(
    ("make", "file", "cause"),
    [
        (layouts.ham10000, "HAM10000_metadata.csv", "image ISIC_0000000"),
        (layouts.waterbirds, "metadata.csv", "image 000"),
    ],
)
def test_a_repeated_id_is_refused(tmp_path, command, make, file, cause):
    make(tmp_path)
    lines = (tmp_path / file).read_text().splitlines()
    (tmp_path / file).write_text("\n".join([*lines, lines[1]]))
    status, _, error = command("data", "inspect", make.__name__, "--set", f"path={tmp_path}")
    assert status == 2
    assert f"line {len(lines) + 1}: the {cause}" in error


def test_papila_from_hand_made_exports(root, tmp_path):
    copy = shutil.copytree(
        next(root.glob("Papila*")), tmp_path / "papila", ignore=shutil.ignore_patterns("*.xlsx")
    )
    lines = [
        "ID;Age;Gender;Diagnosis",
        *(f"#{row:03};{40 + row},0;{row % 2};{row // 2 % 3}" for row in range(2, 42)),
    ]
    for eye in ("od", "os"):
        (copy / "ClinicalData" / f"patient_data_{eye}.csv").write_text("\n".join(lines))
    assert load("papila", tmp_path).fingerprint == load("papila", root).fingerprint
    (copy / "ClinicalData" / "patient_data_os.csv").write_text("\n".join([*lines, lines[1]]))
    with pytest.raises(InputError, match="the patient 002 is repeated"):
        load("papila", tmp_path)


@pytest.mark.parametrize(("group", "chosen"), [(None, 1), ("Male", 0)])
def test_label_bias_changes_only_the_chosen_groups_positives_and_never_test(root, group, chosen):
    clean, biased, other_seed = (
        load("ham10000", root, *drawn, group=group) for drawn in ((0,), (0.5, 0), (0.5, 1))
    )
    for name, split in biased.splits.items():
        before = clean.splits[name].labels
        eligible, changed = (before == 1) & (split.groups == chosen), split.labels != before
        assert not (changed & ~eligible).any()
        assert changed.sum() == (0 if name == "test" else eligible.sum() / 2)
    assert np.array_equal(biased.splits["train"].clean_labels, clean.splits["train"].labels)
    assert not np.array_equal(biased.splits["train"].labels, other_seed.splits["train"].labels)


ABSENT = [
    dataset.name
    for dataset in DATASETS
    if hasattr(dataset, "download_hint")
    and dataset.name not in ("csv", "folder", "arrays", "corrupted_cifar10")
]


@pytest.mark.parametrize("name", ABSENT)
def test_an_absent_dataset_says_where_to_get_it_and_passes_a_dry_run(tmp_path, command, name):
    status, _, error = command("data", "inspect", name, "--data-root", tmp_path)
    assert (status, error.count("\n")) == (2, 1)
    assert all(words in error for words in (DATASETS[name].download_hint, "Looked for", str(tmp_path)))
    status, _, error = command(
        "run",
        "--dry-run",
        "--set",
        f"datasets={name}",
        "--set",
        "blocks=[{}]",
        "--set",
        f"bias_ratios={DATASETS[name].recipes['default']['bias_ratios']}",
    )
    assert status == 0
    assert f"{name} is missing" in error


def test_inspect(root, tmp_path, command):
    arguments = ("data", "inspect", "papila", "--data-root", root, "--sheet", tmp_path / "sheet.png")
    status, output, _ = command(*arguments)
    assert status == 0
    assert all(words in output for words in ("1 glaucoma", "female", "Dropped, suspect: 28", "RET004OD"))
    assert Image.open(tmp_path / "sheet.png").width > 900

    clean, biased = (
        json.loads(command(*arguments, "--json", "--set", f"bias_ratio={ratio}")[1])
        for ratio in ("0", "100%")
    )
    assert (clean["dropped"], sum(cell["n"] for cell in clean["cells"])) == ({"suspect": 28}, 52)
    assert set(clean["cells"][0]) == {"split", "label", "group", "n"}
    assert [cell["split"] for cell in biased["cells"] if (cell["label"], cell["group"]) == (1, "female")] == [
        "test"
    ]


def test_a_dry_run_decodes_nothing(everything, cache):
    root, entries = everything
    plan = helpers.plan({"datasets": entries, "methods": "vanilla"}, root=root)
    assert not cache.exists()
    assert any("waterbirds is not in the cache yet" in note for note in plan.notes)


def test_the_types_of_corruption_have_their_own_recipes(root):
    entry = {"name": "corrupted_cifar10", "type": [0, 1], "bias_ratios": "5%"}
    cells = helpers.plan({"datasets": entry, "methods": "vanilla"}, root=root).cells
    assert [(cell.details["train.optimizer"], cell.details["train.lr"]) for cell in cells] == [
        ("sgd", 0.05),
        ("adam", 0.01),
    ]


@pytest.mark.slow
def test_every_dataset_trains_through_the_command(everything, tmp_path, command):
    root, entries = everything
    entries = [*entries, {"name": "colored_digits", "bias_ratios": "5%"}]
    # Colored MNIST needs the real files, and has the next test. The other three have tests of their own.
    assert len(entries) + len(("colored_mnist", "multi_color_mnist", "adult", "arrays")) == len(
        DATASETS.components
    )
    train = {"model": "resnet20", "image_size": 16, "epochs": 1}
    (tmp_path / "sweep.yaml").write_text(
        str({"datasets": entries, "methods": ["vanilla", "etf_debias"], "train": train})
    )
    with helpers.tables_only():
        status, output, _ = command(
            "run", tmp_path / "sweep.yaml", "--data-root", root, "--out", tmp_path / "out", "--in-process"
        )
    assert status == 0
    results = ncray.load(tmp_path / "out").results
    skipped = results[results["status"] != "done"]
    assert skipped["dataset"].tolist() == ["bar", "folder"]
    assert set(zip(skipped["method"], skipped["status"], strict=True)) == {("etf_debias", "skipped")}
    assert "no value" not in output.partition("at the operating point")[0]
    assert all(f" {metric} " in output for metric in ("auroc", "acc", "acc_conflicting", "acc_aligned"))


@pytest.mark.slow
def test_real_mnist_trains_through_the_command(real_data, tmp_path):
    assert mnist.find(Locations.choose(real_data), download=False)
    sweep = helpers.small(datasets="colored_mnist", train={"epochs": 1})
    with helpers.bare():
        done = ncray.run(sweep, out=tmp_path, data_root=real_data, in_process=True)
    assert done.results["test/acc_unbiased"][0] > 0.5


def test_linked_folders_count_and_a_loop_does_not(tmp_path):
    layouts.align_conflict(root := tmp_path / "bffhq", 2)
    (root / "5pct").symlink_to(root / "1pct")
    (root / "test" / "loop").symlink_to(root)
    for ratio in (0.01, 0.05):
        assert sizes(load("bffhq", tmp_path, ratio)) == {"train": 8, "val": 4, "test": 4}


def test_a_copy_without_conflicting_images_is_refused(tmp_path):
    layouts.align_conflict(tmp_path / "bffhq", 2)
    shutil.rmtree(tmp_path / "bffhq" / "1pct" / "conflict")
    with pytest.raises(InputError, match="1pct/conflict"):
        load("bffhq", tmp_path, 0.01)


def test_both_releases_of_bar_can_lie_side_by_side(tmp_path):
    layouts.bar_arranged(tmp_path / "bar")
    for action in layouts.ACTIONS:
        for number in range(11):
            layouts.image(
                tmp_path / "BAR-master" / ("train" if number else "test") / f"{action}_{number}.jpg"
            )
    assert sizes(load("bar", tmp_path)) == {"train": 54, "val": 6, "test": 6}
    assert sizes(load("bar", tmp_path, 0.05)) == {"train": 48, "val": 12, "test": 6}
    notes = helpers.plan(
        {"datasets": "bar", "methods": "vanilla", "train": {"model": "resnet34"}}, root=tmp_path
    ).notes
    assert any("this resnet34 has none" in note for note in notes)

import numpy as np
import pytest
from PIL import Image

import ncray
from ncray import InputError
from tests.plugin.support import EXAMPLES, loaded, saved
from tests.support import helpers

ARRAYS = """
import numpy as np
from ncray.plugin import Dataset, Sample

class Mine(Dataset):
    name, shortcut = "mine", True

    def samples(self):
        for n in np.arange(80):
            usual = dict(id=n, image=np.full((4, 4), n, np.uint8), label=n % 2, group=n % 2 ^ (n % 5 == 0))
            yield Sample(**usual | {})
"""


def scans(folder, first=0):
    folder.mkdir()
    for n in range(first, first + 80):
        name = f"p{n // 2}_site{n // 2 % 2}_{'ill' if n // 4 % 2 else 'healthy'}_{n}.png"
        Image.fromarray(np.random.RandomState(n).randint(0, 256, (8, 8, 3), np.uint8)).save(folder / name)
    return str(folder)


def sweep(tmp_path, folder):
    train = {"model": "mlp", "image_size": 8, "epochs": 2}
    entry, plugins = {"name": "scans", "folder": folder}, saved(tmp_path, EXAMPLES["Scans"])
    return {"plugins": plugins, "datasets": entry, "methods": "group_dro", "train": train}


def test_the_manuals_dataset_is_split_by_patient_scored_and_private(tmp_path, command):
    own, out = sweep(tmp_path, scans(tmp_path / "a")), tmp_path / "out"
    results = helpers.run_bare(own, out)
    (trial,) = results._stored.plan.trials()
    assert (trial.cell.private, trial.cell.class_names) == (True, ["healthy", "ill"])
    val, test = (set(results.predictions(split=name)["patient"]) for name in ("val", "test"))
    assert (len(val), len(test), val & test) == (4, 8, set())
    assert ncray.load_model(out, trial.key).class_names == ["healthy", "ill"]

    plugins = ("--set", f"plugins={own['plugins']}", "--set")
    status, printed, _ = command("data", "inspect", "scans", *plugins, f"folder={tmp_path / 'a'}")
    assert status == 0
    assert "site1" in printed
    results._stored.folder.samples(trial.cell).unlink()
    with helpers.bare():
        status, _, error = command(
            "evaluate", out, "scans", "--name", "b", *plugins, f"folder={scans(tmp_path / 'b', 80)}"
        )
    assert status == 0, error
    assert (len(ncray.load(out).predictions(split="b")), len(ncray.load(out).predictions())) == (80, 16)


def test_a_plugin_datasets_key_follows_the_images_and_the_code_but_not_the_path(tmp_path):
    def key(folder, edit=""):
        own = sweep(tmp_path, str(folder))
        saved(tmp_path, EXAMPLES["Scans"] + edit)
        return helpers.plan(own, prepare=True).cells[0].trials[0]

    first = key(scans(tmp_path / "a"))
    assert key(scans(tmp_path / "b")) == first != key(tmp_path / "b", "# edited")
    Image.new("RGB", (8, 8)).save(next((tmp_path / "b").iterdir()))
    assert key(tmp_path / "b") != first


def test_pixels_and_a_bias_ratio(tmp_path, cache):
    with loaded(tmp_path, ARRAYS):
        whole, biased = (helpers.load("mine", ratio=ratio, side=4) for ratio in (None, 0.1))
    for split in whole.splits.values():
        assert split.inputs()[:][:, 0, 0, 0].tolist() == list(map(int, split.who().ids))
    assert biased.conflicting_share("train") == pytest.approx(0.1, abs=0.03)
    assert len(biased.splits["train"]) < len(whole.splits["train"])


def test_a_dry_run_writes_no_pixels(tmp_path, cache):
    plan = helpers.plan({"plugins": saved(tmp_path, ARRAYS), "datasets": "mine", "methods": "vanilla"})
    assert "a run puts it there" in plan.notes[0]
    assert not cache.exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("dict(id=n // 2)", "the id 0 is repeated"),
        ("dict(label=np.nan)", "0 needs a label"),
        ("dict(split='dev')", "a split of train, val, test"),
        ("dict(patient=1, split=['train', 'test'][n % 2])", "the patient 1 is in two splits"),
        ("dict(image=np.zeros((3, 4, 4)))", "uint8 pixels"),
        ("dict(image=f'absent{n}.png')", "its 80 images"),
        ("dict(image=open('absent.csv'))", "there is no absent.csv"),
        ("dict(image=undefined)", "NameError"),
    ],
)
def test_bad_samples_get_a_message(tmp_path, change, cause):
    with loaded(tmp_path, ARRAYS.replace("| {}", f"| {change}")), pytest.raises(InputError, match=cause):
        helpers.load("mine")

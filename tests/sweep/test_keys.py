import hashlib

import pytest

from ncray.data.datasets.colored import ColoredDigits, _read_digits
from ncray.models.mlp import Mlp
from ncray.plugin.vanilla import Vanilla
from ncray.sweep.planning import remaining_work
from tests.support import helpers
from tests.support.helpers import small


def key(**changes):
    (trial,) = helpers.plan(small(**changes)).trials()
    return trial.key


def test_generated_data_stays():
    """If this fails, results have changed: raise the dataset's revision."""
    images = helpers.pixels(helpers.digits().splits["train"])
    assert hashlib.sha256(images.numpy().tobytes()).hexdigest()[:16] == "6331c06854b4b6c0"


def test_whatever_changes_the_numbers_changes_the_key():
    resnet = {"model": "resnet20"}
    changes = [
        {},
        {"seeds": 1},
        {"bias_ratios": "6%"},
        {"validation": "biased"},
        {"methods": "etf_debias"},
        {"methods": {"name": "etf_debias", "alpha": 0.1}},
        {"train": {"precision": "bf16"}},
        {"train": {"epochs": 4}},
        {"early_stopping": {"patience": 2}},
        {"train": resnet},
        {"train": resnet, "resources": {"workers": 2}},
    ]
    assert len({key(**change) for change in changes}) == len(changes)


@pytest.mark.parametrize(
    "change",
    [
        {"name": "other"},
        {"select": "last"},
        {"metrics": {"every": 5}},
        {"keep": "none"},
        {"resources": {"workers": 2, "cpus_per_worker": 2, "executor": "train"}},
        {"resources": {"cuda_graphs": True, "pinned_memory": True, "compile": True}},
        {"train": {"lr": "1e-3", "input_scale": 1}},
    ],
    ids=str,
)
def test_a_setting_that_changes_no_number_leaves_the_key_alone(change):
    assert key(**change) == key()


@pytest.mark.parametrize(
    ("part", "name", "value"),
    [
        (Vanilla, "revision", 99),
        (Mlp, "revision", 99),
        (ColoredDigits, "revision", 99),
        (ColoredDigits, "source", lambda self, download: _read_digits()._replace(fingerprint="other")),
    ],
)
def test_a_new_revision_or_other_data_makes_trials_stale(tmp_path, monkeypatch, part, name, value):
    folder = helpers.fill(tmp_path, small())
    assert remaining_work(helpers.plan(small()), folder).done == 1
    monkeypatch.setattr(part, name, value)
    work = remaining_work(helpers.plan(small(seeds=[0, 1])), folder)
    assert (work.done, len(work.todo), work.stale) == (0, 2, 1)

"""What is pinned. `python -m tests.pins.cases` records the cases that the JSON files lack."""

import json
import tempfile
from pathlib import Path

from tests.support import helpers, kinds, layouts
from tests.support.helpers import small
from tests.support.variants import MODERN, UNEVEN, VARIANTS

HERE = Path(__file__).parent
PLUGIN = """\
from torch import nn

from ncray.plugin import Encoder, Options, Vanilla


class Scaled(Vanilla):
    name = "scaled"

    class Options(Options):
        factor: float = 2.0

    def loss(self, batch):
        return self.options.factor * super().loss(batch)


class Tiny(Encoder):
    name, width, batch_norm = "tiny", 12, False

    def __init__(self, options, image_size):
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(3 * image_size**2, self.width), nn.ReLU())

    def forward(self, images):
        return self.layers(images)
"""
SHIPPED = (
    *("all_methods", "collapse", "colored_mnist", "etf_debias", "nc_fairness"),
    *("published", "quickstart", "resnet34", "search"),
    *("collapse_cnn", "guessed", "leaders", "subpopulation", "adult", "two_shortcuts"),
    *("bar", "multinli", "resnet34_mnist", "corrupted_cifar10", "fairness_ham10000"),
)


def pinned(name):
    return json.loads((HERE / f"{name}.json").read_text(encoding="utf-8"))


def keys(scratch):
    """Each case's whole keys."""
    (scratch / "mine.py").write_text(PLUGIN)
    sweeps = {f"method {name}": small(methods=method) for name, method in VARIANTS.items()}
    sweeps |= {f"default {name}": small(methods=method["name"]) for name, method in VARIANTS.items()}
    for model in ("mlp", "resnet18", "resnet20", "resnet34", "resnet50"):
        sweeps[f"model {model}"] = small(train={"model": model}, resources={"workers": [1, 2]})
    for entry in layouts.everything(scratch / "data"):
        name = entry if isinstance(entry, str) else entry["name"]
        train = {"model": "mlp", "image_size": 8}
        sweeps[f"dataset {name}"] = {"datasets": entry, "methods": "vanilla", "train": train}
    for name in ("waterbirds", "celeba"):
        sweeps[f"standard {name}"] = sweeps[f"dataset {name}"]
        sweeps[f"dataset {name}"] = sweeps[f"dataset {name}"] | {"recipe": "medical"}
    sweeps |= {
        "optimisers": small(train={"optimizer": ["adam", "sgd"]}),
        "schedules": small(train={"schedule": ["step", "plateau"]}),
        "augmentation": small(train={"augment": {"pad": 1, "flip": True, "rotate": 10}, "crop": 0.8}),
        "modern recipe": small(train=MODERN),
        "newer models": small(
            train={
                "model": ["cnn", {"name": "timm", "id": "test_vit", "freeze": [False, True]}],
                "image_size": 32,
            }
        ),
        "guesser": small(methods="dpr", guesser={"q": 0.5, "train": {"epochs": 2}}),
        "stopping": small(early_stopping={"train_on": [False, True]}),
        "search": small(train={"lr": {"loguniform": [1e-4, 1e-2]}}, search={"samples": 3}),
        "plug-in": small(
            plugins=str(scratch / "mine.py"), methods="scaled", train={"model": ["mlp", "tiny"]}
        ),
    }
    chosen = {"where": {"site": ["back", "face"], "patient": {"not": "Pat-0-001"}}, "audit": "age"}
    entry = {"name": "csv", **layouts.clinic(scratch / "clinic", count=60), **chosen}
    train = {"model": "mlp", "image_size": 8, "class_weights": "balanced"}
    sweeps["chosen rows"] = {"datasets": entry, "methods": "vanilla", "train": train}
    layouts.adult(scratch / "data" / "adult")
    entries = {"arrays": kinds.npz(scratch / "vectors.npz"), "adult": "adult"}
    entries["table"] = kinds.table(scratch / "loans.csv", attribute=None, attributes=["sex", "town"])
    sweeps |= {
        f"dataset {name}": {"datasets": entry, "methods": "vanilla"} for name, entry in entries.items()
    }
    partly = [{"freeze": True, "neck": [8]}, {"freeze": {"except": "layers.4"}}]
    sweeps["partly trained"] = small(train={"model": [{"name": "mlp"} | each for each in partly]})
    plans = {name: helpers.plan(sweep, root=scratch / "data", prepare=True) for name, sweep in sweeps.items()}
    found = {name: [trial.key for trial in plan.all_trials()] for name, plan in plans.items()}
    as_released = {path.stem: path for path in (HERE / "sweeps").glob("*.yaml")}
    return found | {
        f"shipped {name}": helpers.settings_halves(as_released.get(name, name)) for name in SHIPPED
    }


def _label_bias(scratch):
    entry = layouts.own(scratch / "own", count=200) | {"name": "csv", "bias": "label"}
    return {
        "datasets": entry | {"positive": "carcinoma", "group": "Oslo"},
        "bias_ratios": "25%",
        "train": {"model": "mlp", "image_size": 7, "batch_size": 16, "lr": 0.01},
    }


_BATCH_NORM = {"model": "resnet20", "image_size": 4, "batch_size": 550, "optimizer": "sgd", "lr": 0.01}
_NOISY = {"lr": 1e-6, "epochs": 5, "augment": {"pad": 2}}  # so that the objective rises in some epochs
ONE_WORKER = {name: {"methods": method, "train": UNEVEN} for name, method in VARIANTS.items()} | {
    "defaults": {},
    "sgd": {"train": {"optimizer": "sgd", "lr": 0.1, "weight_decay": 0.01}},
    "step": {"train": {"schedule": {"name": "step", "every": 1, "factor": 0.5}}},
    "plateau": {"train": _NOISY | {"schedule": {"name": "plateau", "patience": 1}}},
    "pad": {"train": {"augment": {"pad": 2}}},
    "flip": {"train": {"augment": {"flip": True}}},
    "rotate": {"train": {"augment": {"rotate": 20}}},
    "crop": {"train": {"crop": 0.8, "normalize": "imagenet"}},
    "batch norm": {"train": _BATCH_NORM},
    "label bias": _label_bias,
    "vectors": lambda scratch: {"datasets": kinds.npz(scratch / "vectors.npz"), "bias_ratios": "none"},
    "modern recipe": {"train": MODERN},
    "frozen": {"train": {"model": {"name": "mlp", "freeze": True}}},
}
TWO_WORKERS = {
    "two workers": {"methods": "lff", "train": UNEVEN},
    "two workers with batch norm": {"train": _BATCH_NORM},
}


def _by_metric(folder):
    epochs = helpers.numbers(folder)
    names = sorted({name for metrics in epochs for name in metrics})
    return {name: [metrics.get(name) for metrics in epochs] for name in names}


def on_one_worker(name, scratch):
    """Every metric by epoch. In float64, rounding differs too little between machines to matter."""
    changes = ONE_WORKER[name](scratch) if callable(ONE_WORKER[name]) else ONE_WORKER[name]
    with helpers.float64():
        return _by_metric(helpers.train(scratch / name, **changes))


def _train_together(distributed, scratch):
    with helpers.float64():
        for name, changes in TWO_WORKERS.items():
            helpers.train(scratch / name, distributed, **changes)


def on_two_workers(scratch):
    helpers.on_workers(2, _train_together, scratch)
    return {name: _by_metric(helpers.TrialFolder(scratch / name)) for name in TWO_WORKERS}


def _record(name, found):
    """A value that is already pinned is never replaced."""
    path = HERE / f"{name}.json"
    cases = found | (pinned(name) if path.exists() else {})
    lines = (
        f"{json.dumps(case)}: {json.dumps(values, ensure_ascii=False)}" for case, values in cases.items()
    )
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        _record("keys", keys(scratch))
        _record(
            "numbers", {name: on_one_worker(name, scratch) for name in ONE_WORKER} | on_two_workers(scratch)
        )

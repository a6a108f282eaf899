"""A small fairness study on invented patients, which several tests ask questions of."""

from tests.support import helpers, layouts

AUDIT = ["sex", {"column": "age", "cuts": [40, 65]}, ["sex", "age"]]
TRAIN = {"model": "mlp", "image_size": 7, "epochs": 4, "batch_size": 16, "lr": 0.003, "augment": {}}


def sweep(root, **changes):
    entry = {"name": "csv", **layouts.clinic(root / "clinic"), "audit": AUDIT}
    grid = {"datasets": entry, "methods": ["vanilla", "group_balance"], "seeds": [0, 1], "train": TRAIN}
    return helpers.sweep_file.merge(grid, changes)


def as_flags(options):
    return [word for name, value in options.items() for word in ("--set", f"{name}={value}")]

"""Every registered method, with options that suit a run of three epochs."""

import pytest

from ncray.methods import METHODS

VARIANTS = {method.name: {"name": method.name} for method in METHODS} | {
    # With its defaults, a run this short would leave BiasEnsemble's mask empty.
    "lff_be": {"name": "lff_be", "members": 2, "member_share": 1, "confidence": 0.15},
    "jtt": {"name": "jtt", "first_share": 0.6, "copies": 1},
    "dfr": {"name": "dfr", "draws": 1},
    "disent": {"name": "disent", "swap_after": 0.3},
    "afr": {"name": "afr", "steps": 6, "checks": 2},
    "etf_debias guessing": {"name": "etf_debias", "groups": "guessed"},
    "selecmix on lff": {"name": "selecmix", "base": "lff"},
    "group_balance by weighting": {"name": "group_balance", "by": "weighting"},
}
each_method = pytest.mark.parametrize("name", VARIANTS)
# With 1,100 images in batches of 157, workers get unequal shards, and some get none of the last batch.
UNEVEN = {
    "epochs": 3,
    "batch_size": 157,
    "schedule": {"name": "step", "every": 2},
    "augment": {"pad": 1, "flip": True},
}
# These are enough steps for SelecMix too to be replayed, with a short last one.
MANY_STEPS = UNEVEN | {"batch_size": 36, "augment": {"pad": 1, "flip": True, "rotate": 10}}
MODERN = UNEVEN | {
    "optimizer": "adamw",
    "weight_decay": 0.1,
    "clip": 0.1,
    "schedule": {"name": "cosine", "warmup": 1},
    "average": 0.9,
    "augment": {"flip": True, "resized_crop": 0.7, "color_jitter": True, "grey": True, "blur": True},
}


def each_of(names, quick):
    """Cases for all these names, of which only the `quick` ones run after every change."""
    return [name if name in quick else pytest.param(name, marks=pytest.mark.long) for name in names]

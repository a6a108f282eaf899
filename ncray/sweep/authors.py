"""Filling in `settings: authors`. They replace the recipe's, and yield to what the sweep states."""

from collections.abc import Callable
from typing import Any

from ncray.core.errors import InputError
from ncray.core.text import percent
from ncray.methods import METHODS
from ncray.methods.authors import CHOICES, AuthorsOptions, Choice


def with_authors_settings(raw: dict[str, Any], is_stated: Callable[[str], bool]) -> dict[str, Any]:
    """`raw` is laid out like `Settings`. `is_stated` tells whether the sweep gives a setting of `train:`."""
    options = METHODS.options(raw["method"])
    if not (isinstance(options, AuthorsOptions) and options.settings == "authors"):
        return raw
    choice = _choice(raw["method"]["name"], raw["dataset"]["name"], raw["bias_ratio"])
    train = {name: value for name, value in choice.train.items() if not is_stated(name)}
    return raw | {"method": (choice.options or {}) | raw["method"], "train": raw["train"] | train}


def _choice(method: str, dataset: str, ratio: float | None) -> Choice:
    own = [choice for choice in CHOICES if choice.method == method]
    on_dataset = [choice for choice in own if dataset in choice.datasets]
    for choice in on_dataset:
        if choice.ratios is None or ratio in choice.ratios:
            return choice
    known = [percent(each) for choice in on_dataset for each in choice.ratios or ()]
    known = known or list(dict.fromkeys(name for choice in own for name in choice.datasets))
    where = f"{dataset} at {percent(ratio)}" if on_dataset else dataset
    others = f" They have some for {', '.join(known)}." if known else ""
    raise InputError(f"method {method}: its authors give no settings for {where}.{others}")

"""The plan's notes on settings that are valid, but may not do what the user expects."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ncray.core.text import some
from ncray.data.dataset import BaseDataset, Facts
from ncray.data.recipes import Recipe, pretrained_model
from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.training.settings import Settings


def recipe_notes(settings: Settings, recipe: Recipe, dataset: BaseDataset, facts: Facts) -> Iterator[str]:
    train, model = settings.train, settings.train.model
    if pretrained_model(recipe) and not model.get("pretrained") and not MODELS[model["name"]].plugins:
        yield f"{dataset.name}'s recipe is for pretrained weights, and this {model['name']} has none."
    if settings.metrics.gradients and not facts.tied:
        yield f"{dataset.name} has no group tied to a class, so metrics.gradients adds nothing."
    if acting := [name for name in train.augment.changes if name in dataset.shortcut_changed_by]:
        yield (
            f"on {dataset.name}, train.augment changes the shortcut itself, by {some(acting, 5)}. That "
            "debiases every method, vanilla too, so compare only with results of the same augmentation."
        )
    if MODELS.is_frozen(model) and not MODELS[model["name"]].plugins and not model.get("pretrained"):
        yield f"{model['name']} is frozen without pretrained weights, so its features are random."
    if MODELS.is_frozen(model) and train.augments:
        yield (
            f"on {dataset.name} the images are augmented, so the frozen {model['name']} runs in every epoch. "
            "With `train: {augment: null, crop: 1}` it runs once for all trials."
        )
    method = METHODS[settings.method["name"]]
    if method.plugins and "train" not in method.bias_labels and "batch.groups" in _source(method):
        yield f'{method.name} mentions batch.groups. If it reads them, declare `bias_labels = ("train",)`.'


def _source(method: Any) -> str:
    """That of the functions which it has, its own or inherited from another plug-in class."""
    texts = []
    for _, function in inspect.getmembers_static(method, inspect.isfunction):
        with suppress(OSError):
            if not function.__module__.startswith("torch."):
                texts.append(inspect.getsource(function))
    return "".join(texts)

"""The plan's notes on settings that are valid, but may not do what the user expects."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ncray.core.text import some
from ncray.data.dataset import Dataset, Facts
from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.models.encoder import BuiltIn
from ncray.training.settings import Settings


def recipe_notes(settings: Settings, dataset: Dataset, facts: Facts) -> Iterator[str]:
    train, model = settings.train, settings.train.model
    usual_model = dataset.recipes["default"]["train"].get("model")
    if isinstance(usual_model, dict) and usual_model.get("pretrained") and not model.get("pretrained"):
        yield f"{dataset.name}'s recipe is for pretrained weights, and this {model['name']} has none."
    if "standard" in dataset.recipes and not dataset.plugins and not model.get("pretrained"):
        yield (
            f"published results on {dataset.name} are for a pretrained ResNet-50 with SGD, and this model "
            "has no pretrained weights. `recipe: standard` has that recipe."
        )
    if settings.method["name"] == "disent" and train.optimizer == "sgd" and settings.method["lambda_dis"] > 5:
        yield "under SGD, disent's lambda_dis multiplies its bias branch's rate. Use `lambda_dis: 1` there."
    if settings.metrics.gradients and not facts.tied:
        yield f"{dataset.name} has no group tied to a class, so metrics.gradients adds nothing."
    if acting := [name for name in train.augment.changes if name in dataset.shortcut_changed_by]:
        yield (
            f"on {dataset.name}, train.augment changes the shortcut itself, by {some(acting, 5)}. That "
            "debiases every method, vanilla too, so compare only with results of the same augmentation."
        )
    if MODELS.is_frozen(model) and issubclass(MODELS[model["name"]], BuiltIn) and not model.get("pretrained"):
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

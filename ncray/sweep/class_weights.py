"""Which methods get `train.class_weights`."""

import re

from ncray.config.trial import Settings
from ncray.core.options import is_built_in
from ncray.plugin import Method
from ncray.training.plugins.loader import loaded_source

# Code that uses the class weights must match this pattern. If a match is false, training reports it.
_MAY_USE = re.compile(
    r"(?<!\bF)(?<!functional)\.cross_entropy|\.weighted\b|class_weights|\.loss\b|\)\.step\b"
)


def takes_class_weights(method: type[Method]) -> bool:
    """Whether the method's loss uses class weights. If a plug-in does not say, its source is searched."""
    if method.weighs_classes is not None:
        return method.weighs_classes
    has_own_loss = any(
        {"loss", "step"} & vars(base).keys() for base in method.__mro__ if not is_built_in(base)
    )
    return has_own_loss and _MAY_USE.search(loaded_source(method)) is not None


def without_class_weights(settings: Settings) -> Settings:
    """Turn off the trial's class weights. Its guesser keeps them, and so stays shared with other methods."""
    train, guesser = settings.train.model_copy(update={"class_weights": "none"}), settings.guesser
    if guesser:
        guesser_train = {"class_weights": settings.train.class_weights} | guesser.train
        guesser = guesser.model_copy(update={"train": guesser_train})
    return settings.model_copy(update={"train": train, "guesser": guesser})

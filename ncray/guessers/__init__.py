"""Bias guessers: networks that are kept biased on purpose, so that their errors mark conflicting samples.

A guesser sees inputs and class labels alone. It is written like a method, and the same loop trains it.
"""

from ncray.config.train import Train
from ncray.config.trial import Guessing, Settings
from ncray.core.options import Registry
from ncray.guessers.plain import Early, Gce, Guesser, Probe
from ncray.guessers.subset import Subset
from ncray.guessers.twins import Twins
from ncray.models import MODELS

GUESSERS = Registry[Guesser]("guesser", Gce, Early, Subset, Probe, Twins)


def guesser_settings(settings: Settings) -> Settings:
    """The settings under which a trial's bias guesser is trained, with the guesser as the method."""
    guessing, train = settings.guesser or Guessing(), settings.train.model_dump()
    train |= {
        "epochs": Guessing.usual_epochs(train["epochs"]),
        "schedule": None,
        "average": None,
    }
    if GUESSERS[guessing.name].freezes_encoder:
        train["model"] = MODELS.frozen(train["model"])
    method = {"name": guessing.name} | ({"q": guessing.q} if guessing.q else {})
    return Settings(
        dataset=settings.dataset,
        bias_ratio=settings.bias_ratio,
        method=GUESSERS.resolve(method),
        train=Train.parse(train | guessing.train, "guesser.train"),
        resources=settings.resources,
    )

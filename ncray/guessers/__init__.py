"""Bias guessers: networks that are kept biased on purpose, so that their errors mark conflicting samples.

A guesser sees images and class labels alone. It is written like a method, and the same loop trains it.
"""

from ncray.core.options import Registry
from ncray.guessers.plain import Early, Gce, Guesser, Probe
from ncray.guessers.subset import Subset
from ncray.guessers.twins import Twins

GUESSERS = Registry[Guesser]("guesser", Gce, Early, Subset, Probe, Twins)

"""The base classes for built-in methods and for users' plug-ins. `docs/reference/` lists what is public."""

from ncray.core.errors import TrialError
from ncray.core.options import Options, UserPath
from ncray.data.batches import Batch
from ncray.data.contents.texts import texts_of
from ncray.data.images.augmentation.transform import Transform
from ncray.models.encoder import Encoder
from ncray.plugin.dataset import Dataset, Sample
from ncray.plugin.guess import Guess
from ncray.plugin.measure import Measure
from ncray.plugin.method import Method, Phase
from ncray.plugin.options import AuthorsOptions, GroupOptions, GuessOptions, TieOptions
from ncray.plugin.setup import Setup
from ncray.plugin.vanilla import Vanilla

__all__ = [
    "AuthorsOptions",
    "Batch",
    "Dataset",
    "Encoder",
    "GroupOptions",
    "Guess",
    "GuessOptions",
    "Measure",
    "Method",
    "Options",
    "Phase",
    "Sample",
    "Setup",
    "TieOptions",
    "Transform",
    "TrialError",
    "UserPath",
    "Vanilla",
    "texts_of",
]

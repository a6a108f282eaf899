"""Private. Datasets: one table of image, label and group for each split."""

from ncray._options import Registry
from ncray.data.colored import ColoredDigits, ColoredMnist
from ncray.data.dataset import Dataset

DATASETS = Registry[Dataset]("dataset", ColoredMnist, ColoredDigits)

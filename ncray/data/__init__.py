"""Datasets, splits, batches and augmentation. To add a dataset, write it in `datasets/` and list it here."""

from ncray.data.datasets import (
    adult,
    align_conflict,
    bar,
    chexpert,
    colored,
    corrupted,
    folder,
    ham10000,
    lff_arrays,
    papila,
    subpopulation,
)
from ncray.data.datasets.arrays.dataset import Arrays
from ncray.data.datasets.csv.dataset import Csv
from ncray.data.registry import Datasets

DATASETS = Datasets(
    "dataset",
    *(colored.ColoredMnist, colored.ColoredDigits, corrupted.CorruptedCifar),
    *(align_conflict.Bffhq, bar.Bar, align_conflict.DogsAndCats),
    *(align_conflict.ColoredMnistDisEnt, align_conflict.CorruptedCifarDisEnt),
    *(lff_arrays.ColoredMnistLfF, lff_arrays.CorruptedCifarLfF),
    *(subpopulation.Waterbirds, subpopulation.CelebA),
    *(papila.Papila, ham10000.Ham10000, chexpert.CheXpert),
    *(colored.MultiColorMnist, adult.Adult),
    *(Csv, folder.Folder, Arrays),
)

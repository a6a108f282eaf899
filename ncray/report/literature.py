"""The works to cite for each method and dataset. `works.bib` has only fields that a source confirmed."""

import re
from collections.abc import Iterable
from importlib import resources

from ncray.store.plan import Cell

METHODS = {
    "vanilla": (),
    "lff": ("nam2020lff",),
    "lff_be": ("nam2020lff", "lee2023amplifying"),
    "end": ("tartaglione2021end",),
    "sd": ("zhang2023shortcut",),
    "disent": ("lee2021disent",),
    "selecmix": ("hwang2022selecmix",),
    "etf_debias": ("wang2024navigate",),
    "group_balance": (),
    "logit_adjust": ("hong2021biascon",),
    "group_dro": ("sagawa2020dro",),
    "jtt": ("liu2021jtt",),
    "dfr": ("kirichenko2023dfr",),
    "dpr": ("han2024dpr",),
    "ccdb": ("zhao2026ccdb",),
    "ula": ("tsirigotis2023ula",),
    "afr": ("qiu2023afr",),
    "xrm": ("pezeshki2024xrm",),
    "mat": ("bayat2024mat",),
    "logit_correction": ("liu2023correction",),
    "gerne": ("asaad2025gerne",),
    "biascon": ("hong2021biascon",),
}
DATASETS = {
    "colored_mnist": ("mnist", "nam2020lff"),
    "colored_digits": (),
    "corrupted_cifar10": ("cifar10", "nam2020lff"),
    "bffhq": ("kim2021bffhq",),
    "bar": ("nam2020lff",),
    "dogs_and_cats": ("kim2019dogs",),
    "colored_mnist_disent": ("mnist", "lee2021disent"),
    "corrupted_cifar10_disent": ("cifar10", "lee2021disent"),
    "colored_mnist_lff": ("mnist", "nam2020lff"),
    "corrupted_cifar10_lff": ("cifar10", "nam2020lff"),
    "waterbirds": ("sagawa2020dro",),
    "celeba": ("celeba",),
    "papila": ("kovalyk2022papila",),
    "ham10000": ("tschandl2018ham",),
    "chexpert": ("chexpert",),
    "multi_color_mnist": ("mnist", "li2022debian"),
    "adult": ("becker1996adult",),
    "arrays": (),
    "csv": (),
    "folder": (),
}
LABEL_BIAS = ("mouheb2024fairness",)
_HEADING = "% Only fields that could be confirmed are given. Complete each entry before you cite it.\n"


def of_dataset(cell: Cell) -> tuple[str, ...]:
    """The BibTeX keys for the cell's dataset. A plug-in has none, even if it has a built-in's name."""
    return () if "dataset" in cell.plugin_kinds else DATASETS.get(cell.dataset, ())


def of_method(cell: Cell) -> tuple[str, ...]:
    """The BibTeX keys for the cell's method. A plug-in has none, even if it has a built-in's name."""
    return () if "method" in cell.plugin_kinds else METHODS.get(cell.method, ())


def works(cell: Cell) -> list[str]:
    """The BibTeX keys for the cell's dataset, its label-bias study if any, and its method."""
    study = LABEL_BIAS if cell.relabelled_group is not None and cell.bias_ratio else ()
    return [*of_dataset(cell), *study, *of_method(cell)]


def bibtex(cells: Iterable[Cell]) -> str:
    """The BibTeX entries of the works that the cells cite."""
    text = resources.files(__package__).joinpath("works.bib").read_text(encoding="utf-8")
    entries = {match[1]: match[0] for match in re.finditer(r"@\w+\{(\w+),.*?\n\}\n", text, re.DOTALL)}
    cited = dict.fromkeys(key for cell in cells for key in works(cell))
    return "\n".join([_HEADING, *(entries[key] for key in cited)])

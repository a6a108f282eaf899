"""The printed names of methods, datasets and scores, which `names:` may replace, and each method's colour."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Self

from ncray.core.options import canonical
from ncray.scoring.names import SCORES, Metric
from ncray.store.plan import Plan

METHODS = {
    "vanilla": "Vanilla",
    "lff": "LfF",
    "lff_be": "LfF+BE",
    "end": "EnD",
    "sd": "SD",
    "disent": "DisEnt",
    "selecmix": "SelecMix",
    "etf_debias": "ETF-Debias",
    "group_balance": "Group balance",
    "logit_adjust": "Logit adjustment",
    "group_dro": "Group DRO",
    "jtt": "JTT",
    "dfr": "DFR",
    "dpr": "DPR",
    "ccdb": "FG-CCDB",
    "ula": "uLA",
    "afr": "AFR",
    "xrm": "XRM",
    "mat": "MAT",
    "logit_correction": "Logit correction",
    "gerne": "GERNE",
    "biascon": "BiasCon",
}
DATASETS = {
    "colored_mnist": "Colored MNIST",
    "colored_digits": "Colored digits",
    "corrupted_cifar10": "Corrupted CIFAR-10",
    "bffhq": "Biased FFHQ",
    "bar": "BAR",
    "dogs_and_cats": "Dogs & Cats",
    "colored_mnist_disent": "Colored MNIST (DisEnt's)",
    "corrupted_cifar10_disent": "Corrupted CIFAR-10 (DisEnt's)",
    "colored_mnist_lff": "Colored MNIST (LfF's)",
    "corrupted_cifar10_lff": "Corrupted CIFAR-10 (LfF's)",
    "waterbirds": "Waterbirds",
    "celeba": "CelebA",
    "papila": "PAPILA",
    "ham10000": "HAM10000",
    "chexpert": "CheXpert",
    "multi_color_mnist": "Multi-Color MNIST",
    "adult": "Adult",
    "arrays": "Own data (arrays)",
    "csv": "Own data (table)",
    "folder": "Own data (folders)",
}
MODELS = {f"resnet{depth}": f"ResNet-{depth}" for depth in (18, 20, 34, 50)} | {"mlp": "MLP", "cnn": "CNN"}
_SPLITS = {"val": "validation", "train": "training"}
_FORMS = {"groups=guessed": "guessed", "settings=authors": "authors' settings"}
# `names:` may hold these words of splits, scores and headings, whatever the sweep.
VOCABULARY = frozenset(
    {*SCORES, "eq_odds", *_SPLITS, "test", "time", "group", "guessed", "authors", "data", "folder"}
)
# Okabe and Ito's colours for colour-blind readers, without yellow, and then some of Paul Tol's.
COLOURS = (
    *("#222222", "#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"),
    *("#882255", "#999933", "#332288", "#888888", "#44AA99", "#AA4499", "#661100"),
)


@dataclass(frozen=True)
class DisplayNames:
    """Gives the name to show for a method, dataset, model, group or metric.

    With no arguments, everything keeps the name that sweep files and CSV files use.
    """

    own: Mapping[str, str] = field(default_factory=dict)  # The sweep's `names:`.
    for_print: bool = False  # True also replaces the names that the sweep leaves alone.

    @classmethod
    def in_print(cls, names: Mapping[str, str]) -> Self:
        """The names for print: the sweep's `names`, and otherwise usual spellings such as `ETF-Debias`."""
        return cls(names, for_print=True)

    def of(self, name: str) -> str:
        """The name to show for a dataset, model or method."""
        usual = (METHODS.get(name) or DATASETS.get(name) or MODELS.get(name)) if self.for_print else None
        return self._given(name) or usual or name

    def text(self, name: str) -> str:
        """The name to show for a group, attribute, block or setting.

        The name may be the user's word, so only `names:` replaces it.
        """
        return self.own.get(name, name)

    def variant(self, method: str, marks: str, options: list[str]) -> str:
        """The name to show for a method with the options that tell it apart, each given as `alpha=0.4`."""
        if whole := self._given(" ".join([method, *options])):
            return whole + marks
        shown = [self.option(option) for option in options]
        if self.for_print and shown:
            return f"{self.of(method)}{marks} ({', '.join(shown)})"
        return " ".join([self.of(method) + marks, *shown])

    def metric(self, metric: str) -> str:
        """The name to show for a metric. `test/auroc_gap/sex` becomes `AUROC gap, sex`.

        The split is named unless it is test.
        """
        parts = Metric.parse(metric)
        if whole := self.own.get(str(parts)):
            return whole
        if not (self.for_print or self.own.keys() & filter(None, parts)):
            return metric
        split, score, attribute, group = parts
        gap_in_renamed = self.own.get(parts.base) and f"{self.own[parts.base]} gap"
        words = self.own.get(score) or gap_in_renamed or parts.facts.title
        where = [] if split == "test" else [self.own.get(split) or _SPLITS.get(split, split)]
        whose = [self.text(each) for each in (attribute, group) if each]
        return ", ".join([" ".join([*where, words]), *whose])

    def option(self, option: str) -> str:
        """The name to show for an option with its value, given as `alpha=0.4`."""
        name, equals, value = option.partition("=")
        usual = _FORMS.get(option) if self.for_print else None
        return self.own.get(option) or usual or f"{self.text(name)}{equals}{value}"

    def _given(self, name: str) -> str | None:
        """The new name that `names:` gives, if any. It may spell `etf_debias` as `ETF-Debias`."""
        return next((new for old, new in self.own.items() if canonical(old) == canonical(name)), None)


RAW = DisplayNames()


def distinct(shown: Mapping[str, str], taken: Sequence[str] = ()) -> dict[str, str]:
    """Make the shown names unique. Where two things would get one name, each has its old name added."""
    uses = Counter([*shown.values(), *taken])
    return {old: new if uses[new] == 1 or new == old else f"{new} ({old})" for old, new in shown.items()}


def method_colours(plan: Plan) -> dict[str, str]:
    return dict(zip(dict.fromkeys(cell.method for cell in plan.cells), cycle(COLOURS)))

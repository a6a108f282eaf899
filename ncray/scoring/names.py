"""The table of scores, and the parser of a metric's name.

A score is what is measured, such as `auroc`. A metric adds where, as in `test/auroc/sex/female`.
"""

import math
import re
from enum import Flag, auto
from functools import cache, partial
from typing import Literal, NamedTuple

from ncray.core.errors import InputError, unknown

FEW = 10  # A score that rests on fewer images than this is marked.
WORST_GROUP = "acc_worst_group"
GUESSED = "val/acc_guessed"  # Needs a bias guesser, and no bias labels.
# Only data with a shortcut gives these a value. BAR has no bias labels, but all its test images conflict.
SIGNS_OF_A_SHORTCUT = ("test/acc_conflicting", "test/acc_aligned", "train/acc_aligned")
LAST, EARLY_STOP = "last", "early_stop"
HIGHER, LOWER, UNRANKED = 1, -1, 0


class Needs(Flag):
    """What a score asks of the data."""

    NOTHING = 0
    TWO_CLASSES = auto()
    POSITIVE_CLASS = auto()  # The score changes when two classes change places.
    CUTOFF = auto()  # A cutoff that was fitted on validation data.
    BIAS_LABELS = auto()
    TIE = auto()  # A group that is tied to each class.
    CONFLICTING = auto()  # Samples that go against the shortcut.


class Form(Flag):
    """The forms in which stored predictions give a score."""

    NONE = 0
    OVERALL = auto()
    BY_GROUP = auto()
    GAP = auto()  # The gap between groups. Its row, `<score>_gap`, is made from the score's.


class Score(NamedTuple):
    """What is known about one score: a row of the table of scores."""

    title: str
    direction: int = UNRANKED  # Which way is better.
    unit: Literal["share", "count", "number"] = "number"  # Tables show a share in percent.
    forms: Form = Form.NONE
    needs: Needs = Needs.NOTHING
    # The score is unreliable with too few of these samples. `cells` is for a mean over classes or cells.
    rests_on: Literal["images", "cells", "positives", "negatives", "both", None] = None
    limits: tuple[float, float] = (-math.inf, math.inf)  # Its least and greatest value. Intervals end there.
    # The splits on which training records it in every epoch. Otherwise it comes from stored predictions.
    recorded_on: tuple[str, ...] = ()
    selects_on: str | None = None  # On this split it may stop a trial early, or select its epoch.


_EVERY_FORM = Form.OVERALL | Form.BY_GROUP | Form.GAP
_BINARY = Needs.TWO_CLASSES | Needs.POSITIVE_CLASS
_ALL_CELLS = Needs.BIAS_LABELS | Needs.CONFLICTING
_EVERY_SPLIT = ("train", "val", "test")
# Kinds of row that several scores share.
_share = partial(Score, unit="share", limits=(0, 1))
_rate = partial(_share, direction=HIGHER, forms=_EVERY_FORM)
_recorded_share = partial(_share, recorded_on=_EVERY_SPLIT)
_recorded_rate = partial(_rate, recorded_on=_EVERY_SPLIT, selects_on="val")
_accuracy = partial(_recorded_rate, forms=Form.OVERALL, rests_on="cells")
_at_cutoff = partial(_rate, needs=_BINARY | Needs.CUTOFF)
_loss = partial(Score, direction=LOWER, rests_on="images", limits=(0, math.inf))
_count = partial(Score, unit="count", limits=(0, math.inf), recorded_on=_EVERY_SPLIT)

_ROWS = {
    "acc": _accuracy("accuracy", forms=_EVERY_FORM, rests_on="images"),
    "acc_balanced": _accuracy("balanced accuracy"),
    "acc_unbiased": _accuracy("unbiased accuracy", needs=_ALL_CELLS),
    "acc_aligned": _accuracy("aligned accuracy", needs=Needs.BIAS_LABELS | Needs.TIE),
    "acc_conflicting": _accuracy("conflicting accuracy", needs=_ALL_CELLS | Needs.TIE),
    WORST_GROUP: _accuracy("worst-group accuracy", needs=_ALL_CELLS, rests_on=None),
    "acc_guessed": _accuracy(
        "accuracy over guessed groups", forms=Form.NONE, rests_on=None, recorded_on=("val",)
    ),
    "f1": _recorded_rate("F1", needs=Needs.POSITIVE_CLASS, rests_on="positives"),
    "auroc": _recorded_rate("AUROC", rests_on="both"),
    "auprc": _rate("AUPRC", needs=Needs.POSITIVE_CLASS, rests_on="positives"),
    "loss": _loss("loss", forms=Form.OVERALL, recorded_on=_EVERY_SPLIT, selects_on="val"),
    "brier": _loss("Brier score", forms=_EVERY_FORM),
    "ece": _recorded_share("ECE", LOWER, forms=Form.OVERALL, rests_on="images"),
    "tpr": _recorded_share(
        "TPR", HIGHER, forms=Form.BY_GROUP | Form.GAP, needs=_BINARY, rests_on="positives"
    ),
    "fpr": _recorded_share("FPR", LOWER, forms=Form.BY_GROUP, needs=_BINARY, rests_on="negatives"),
    # These two exist only as gaps.
    "eq_odds": _recorded_share("equalised-odds", forms=Form.GAP, rests_on="both"),
    "parity": _recorded_share("parity", forms=Form.GAP, rests_on="images"),
    # The table of the operating point shows these in this order.
    "sensitivity": _at_cutoff("sensitivity", rests_on="positives"),
    "specificity": _at_cutoff("specificity", rests_on="negatives"),
    "ppv": _at_cutoff("PPV", rests_on="positives"),
    "npv": _at_cutoff("NPV", rests_on="negatives"),
    "f1_tuned": _at_cutoff("f1_tuned", rests_on="positives"),
    "cutoff": Score("cutoff", needs=Needs.POSITIVE_CLASS),
    "n": _count("n", forms=Form.BY_GROUP),
    "positives": _count("positives", forms=Form.BY_GROUP, needs=_BINARY),
    "classes_predicted": _count("classes_predicted", forms=Form.OVERALL),
    "worst_group_size": _count("worst_group_size"),
    "probe_auroc": _share("probe_auroc", recorded_on=("test",)),
    **{f"nc{number}": Score(f"NC{number}", LOWER, recorded_on=_EVERY_SPLIT) for number in range(1, 5)},
    **{
        f"nc{number}_{kind}": Score(f"NC{number} of {kind} samples", LOWER, recorded_on=_EVERY_SPLIT)
        for number in (1, 4)
        for kind in ("aligned", "conflicting")
    },
    # This has no better direction: collapse onto the bias is what debiasing tries to avoid.
    "nc1_bias": Score("NC1 of the bias", recorded_on=("val", "test")),
    "objective": Score("objective", LOWER, recorded_on=("train",), selects_on="train"),
    "lr": Score("lr", recorded_on=("train",)),
    "train_s": Score("train_s", LOWER, recorded_on=("time",)),
    "eval_s": Score("eval_s", LOWER, recorded_on=("time",)),
}
# A score without a row is read by the first pattern that it fits, and is otherwise not ranked. This covers
# the variants of Neural Collapse, such as `nc2_etf_means`, and what a plug-in logs or measures.
_PATTERNS = {
    r"acc_.*_gap": Score("", LOWER, "share"),
    r".*_gap": Score("", LOWER),
    r"acc_.*": Score("", HIGHER, "share"),
    r"nc1_bias_layer\d+": Score(""),
    r"nc[1-4]_.*": Score("", LOWER),
}


def _gap_in(score: Score) -> Score:
    """The row of the gap between groups in this score."""
    least, most = score.limits
    return score._replace(
        title=f"{score.title} gap",
        direction=LOWER,
        forms=Form.NONE,
        limits=(0, most - least),
        selects_on=None,
    )


GAPS = {f"{name}_gap": _gap_in(row) for name, row in _ROWS.items() if Form.GAP in row.forms}
# With more than two classes there is no TPR, but its gap is then the largest in any class.
GAPS["tpr_gap"] = GAPS["tpr_gap"]._replace(needs=Needs.POSITIVE_CLASS)
SCORES = {name: row for name, row in _ROWS.items() if row.forms != Form.GAP} | GAPS
OVERALL = tuple(name for name, row in _ROWS.items() if Form.OVERALL in row.forms)
OF_A_GROUP = tuple(name for name, row in _ROWS.items() if Form.BY_GROUP in row.forms)
AT_CUTOFF = tuple(name for name, row in _ROWS.items() if Needs.CUTOFF in row.needs)
# The means and the least of accuracies by (label, group) cell. With several attributes, each has them too.
OF_CELLS = tuple(name for name, row in _ROWS.items() if Needs.BIAS_LABELS in row.needs)
EPOCH_RULES = tuple(f"{row.selects_on}/{name}" for name, row in _ROWS.items() if row.selects_on)


class Metric(NamedTuple):
    """The parts of a name such as `test/auroc/sex/female`, `test/auroc_gap/sex` or `train/nc1`."""

    split: str
    score: str
    attribute: str = ""  # The attribute that training sees has no name.
    group: str = ""

    def __str__(self) -> str:
        return "/".join(filter(None, self))

    @classmethod
    def parse(cls, name: str) -> "Metric":
        """Take any name apart, even one that a method logs. A bare score is of the test split."""
        split, score, *rest = name.split("/", 3) if "/" in name else ("test", name)
        rest = list(filter(None, rest))
        # A single further word is the attribute of a score across groups, and any other score's group.
        is_a_group = len(rest) == 1 and score not in GAPS and score not in OF_CELLS
        return cls(split, score, "", *rest) if is_a_group else cls(split, score, *rest)

    @classmethod
    def of_predictions(cls, name: str) -> "Metric":
        """Parse a name, and raise unless stored predictions can give that metric."""
        metric = cls.parse(name)
        if metric.score not in (*OVERALL, *GAPS, *OF_A_GROUP):
            raise InputError(unknown("score", metric.score, (*OVERALL, *GAPS)))
        if "/" in metric.group or metric.score not in (OF_A_GROUP if metric.group else (*OVERALL, *GAPS)):
            raise InputError(f"there is no {name}. Names are like test/auroc, or test/auroc/sex/female.")
        return metric

    @property
    def facts(self) -> Score:
        """The row of this metric's score in the table of scores."""
        return SCORES.get(self.score) or _facts_by_pattern(self.score)

    @property
    def base(self) -> str:
        """The score, or for a gap the score that it is the gap in."""
        return self.score.removesuffix("_gap")

    @property
    def is_gap(self) -> bool:
        return self.score in GAPS

    @property
    def is_by_group(self) -> bool:
        """Whether other groups would give another score."""
        return self.is_gap or bool(self.group) or Needs.BIAS_LABELS in self.facts.needs


@cache
def _facts_by_pattern(score: str) -> Score:
    row = next((row for pattern, row in _PATTERNS.items() if re.fullmatch(pattern, score)), Score(""))
    if (base := score.removesuffix("_gap")) != score:
        return _gap_in(_ROWS.get(base, Score(base)))._replace(unit=row.unit)
    return row._replace(title=score)


def is_metric(column: str) -> bool:
    """Whether a column's name is a metric, which begins with its split and a slash.

    A setting's name may hold a slash too, but only after a dot.
    """
    return bool(re.match(r"[^./]+/", column))


def split_of(rule: str) -> str | None:
    """The split that a metric is measured on. A rule for the epoch such as `last` has none."""
    return Metric.parse(rule).split if is_metric(rule) else None


@cache
def direction(metric: str) -> int:
    """1 if higher is better, −1 if lower is, and 0 for a count or a diagnostic."""
    return Metric.parse(metric).facts.direction

"""The scores that stored predictions can give, and how a metric's name is put together."""

import re
from typing import NamedTuple

from ncray.core.errors import InputError, unknown

AT_CUTOFF = ("sensitivity", "specificity", "ppv", "npv", "f1_tuned")
ADDED = ("auprc", "brier", *AT_CUTOFF)  # No trial records these by epoch.
TWO_CLASSES_ONLY = ("positives", "tpr", "fpr", *AT_CUTOFF)
OF_A_GROUP = ("n", "positives", "acc", "f1", "tpr", "fpr", "auroc", *ADDED)
WORST_GROUP = "acc_worst_group"
OF_CELLS = ("acc_unbiased", WORST_GROUP, "acc_aligned", "acc_conflicting")
OVERALL = ("loss", "ece", "classes_predicted", "acc", "acc_balanced", "f1", "auroc", *OF_CELLS, *ADDED)
GAPS = tuple(f"{name}_gap" for name in ("acc", "f1", "auroc", "tpr", "eq_odds", "parity", *ADDED))
COUNTS = ("n", "positives", "classes_predicted")
OF_THE_POSITIVE_CLASS = ("cutoff", "f1", "auprc", *TWO_CLASSES_ONLY)  # Another positive class changes these.
FEW = 10  # A score that rests on fewer images than this is marked.


def is_metric(column: str) -> bool:
    """A metric begins with its split. A setting may hold a slash too, but only after a dot."""
    return bool(re.match(r"[^./]+/", column))


class Metric(NamedTuple):
    """The parts of a name such as `test/auroc/sex/female` or `test/auroc_gap/sex`."""

    split: str
    score: str
    attribute: str = ""  # The attribute that training sees has no name.
    group: str = ""

    def __str__(self) -> str:
        return "/".join(filter(None, self))

    @property
    def is_gap(self) -> bool:
        return self.score in GAPS

    @property
    def is_by_group(self) -> bool:
        """Whether other groups would give another score."""
        return self.is_gap or bool(self.group) or self.score in OF_CELLS

    @classmethod
    def of(cls, name: str) -> "Metric":
        """The parts of any recorded metric, even one that predictions cannot give, such as `train/nc1`."""
        split, score, *rest = name.split("/", 3)
        return cls(split, score, *(rest if score in GAPS else ["", "", *rest][-2:]))

    @classmethod
    def parse(cls, name: str) -> "Metric":
        """A bare score is of the test split."""
        split, score, *rest = name.split("/") if "/" in name else ("test", name)
        if score in GAPS and len(rest) <= 1:
            return cls(split, score, *rest)
        if score in OF_A_GROUP and len(rest) in (1, 2):
            return cls(split, score, *["", *rest][-2:])
        if score in OVERALL and not rest:
            return cls(split, score)
        if score in (*OVERALL, *GAPS, *OF_A_GROUP):
            raise InputError(f"there is no {name}. Names are like test/auroc, or test/auroc/sex/female.")
        raise InputError(unknown("score", score, (*OVERALL, *GAPS)))

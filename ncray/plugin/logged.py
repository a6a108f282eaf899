"""The values that a method logs. They are summed on the device, and read once in each epoch."""

import math
import re
from typing import Any

import torch
from torch import Tensor

from ncray.core.errors import TrialError
from ncray.metrics.host import MetricValues

_NAME = re.compile(r"[\w-]{1,60}(/[\w-]{1,60})?", re.ASCII)
# ncray records these under `train/` itself.
_TAKEN = re.compile(
    r"(objective|lr|loss|n|positives|ece|classes_predicted|worst_group_size|nc[1-4_].*"
    r"|acc(_(balanced|unbiased|aligned|conflicting|worst_group|gap))?|(f1|auroc|tpr|fpr|eq_odds|parity)(_gap)?)(/.*)?"
)


class Logged:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        # Each holds a weighted sum and the sum of the weights. A recorded step refers to these tensors.
        self.sums: dict[str, Tensor] = {}
        self.weight = 1  # A step's values count by its number of samples.

    def add(self, name: str, value: Tensor | float) -> None:
        """Record `train/<name>`: the mean of the values in this epoch."""
        if name not in self.sums:
            _check(name)
            self.sums[name] = torch.zeros(2, dtype=torch.float64, device=self._device)
        total, weights = self.sums[name]
        total.add_(
            value.detach().double().mean() if isinstance(value, Tensor) else float(value), alpha=self.weight
        )
        weights.add_(self.weight)

    def end_epoch(self) -> MetricValues:
        if not self.sums:
            return {}
        pairs = dict(zip(self.sums, torch.stack([*self.sums.values()]).tolist(), strict=True))
        for pair in self.sums.values():
            pair.zero_()
        return {
            f"train/{name}": plain_number(total / weights)
            for name, (total, weights) in sorted(pairs.items())
            if weights
        }


def plain_number(value: Any) -> float | None:
    """As the history can hold it."""
    value = value.item() if hasattr(value, "item") else value
    return value if value is not None and math.isfinite(value) else None


def _check(name: str) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise TrialError(f"log: a name has letters, digits, _ and -, and at most one /, got {name!r}")
    if _TAKEN.fullmatch(name):
        raise TrialError(f"log: ncray keeps train/{name} for a metric of its own. Choose another name.")

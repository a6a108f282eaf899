"""The values that a method logs. They are summed on the device, and read once in each epoch."""

import math
import re
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from ncray.core.errors import TrialError
from ncray.metrics import gradients, neural_collapse
from ncray.metrics.host import MetricValues
from ncray.scoring.names import SCORES, Metric

_NAME = re.compile(r"[\w-]{1,60}(/[\w-]{1,60})?", re.ASCII)
# ncray records these under `train/` itself. A suffix after another / would pass for a group's name.
TAKEN = {
    *(name for name, row in SCORES.items() if "train" in row.recorded_on),
    *(*neural_collapse.NAMES, "nc1_own", "nc2_own", "nc3_own"),
    *("guessed_share", "guessed_precision", "guessed_recall"),
    *(f"{name}{kind}" for name in gradients.NAMES for kind in ("", "_plain")),
}


class Logged:
    """The running means of the values that a method logs in one epoch."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # For each name, a weighted sum and the sum of the weights. A recorded step refers to these tensors.
        self.sums: dict[str, Tensor] = {}
        self.weight = 1  # A step's values count by its number of samples.
        self.feature_parts: Collection[str] = ()  # NC1 to NC4 are measured on each of these too.

    def add(self, name: str, value: Tensor | float) -> None:
        """Record `train/<name>`: the mean of the values in this epoch."""
        if name not in self.sums:
            _check(name)
            self.refuse_taken(name, "log")
            self.sums[name] = torch.zeros(2, dtype=torch.float64, device=self._device)
        total, weights = self.sums[name]
        total.add_(
            value.detach().double().mean() if isinstance(value, Tensor) else float(value), alpha=self.weight
        )
        weights.add_(self.weight)

    def refuse_taken(self, name: str, source: str) -> None:
        """Raise `TrialError` if `train/<name>` is one of ncray's metrics. `source` begins the message."""
        of_parts = (f"nc{number}_{part}" for number in range(1, 5) for part in self.feature_parts)
        if Metric.parse(f"train/{name}").score in (*TAKEN, *of_parts):
            raise TrialError(
                f"{source}: ncray keeps train/{name} for a metric of its own. Choose another name."
            )

    def end_epoch(self) -> MetricValues:
        """Return the epoch's means, and reset the sums."""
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
    """Return the value as a Python number for the history, or `None` if it is not finite."""
    value = value.item() if hasattr(value, "item") else value
    return value if value is not None and math.isfinite(value) else None


def _check(name: str) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise TrialError(f"log: a name has letters, digits, _ and -, and at most one /, got {name!r}")

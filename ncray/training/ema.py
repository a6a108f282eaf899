"""A moving average of a method's weights.

Between epochs the method holds the average, so that is what is measured, selected and kept. The weights that
are being trained wait here meanwhile.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ncray.data.batches import Batch
from ncray.models.frozen import Frozen
from ncray.plugin.batch_norm import batch_norms, measure_statistics
from ncray.plugin.method import Method


class Average:
    """The exponential moving average of a method's weights.

    After t steps it is Σ dᵗ⁻ⁱ · wᵢ / Σ dᵗ⁻ⁱ, so the initial weights have no part in it.
    """

    def __init__(self, method: Method, decay: float) -> None:
        self._method, self._decay = method, decay**method.batches_per_step
        frozen = {
            id(weight)
            for part in method.modules()
            if isinstance(part, Frozen)
            for weight in part.parameters()
        }
        self._weights = {
            name: weight for name, weight in method.named_parameters() if id(weight) not in frozen
        }
        self.sums = {name: torch.zeros_like(weight) for name, weight in self._weights.items()}
        self._steps = 0
        self._trained: dict[str, Tensor] = {}

    @torch.no_grad()
    def add(self) -> None:
        """Add the present weights to the average."""
        torch._foreach_lerp_([*self.sums.values()], [*self._weights.values()], 1 - self._decay)

    @torch.no_grad()
    def begin_epoch(self, afresh: bool) -> None:
        """Put the trained weights back into the method.

        With `afresh`, as in a new phase, the method instead trains on from the average, and a new average
        begins.
        """
        if afresh:
            self._steps = 0
            torch._foreach_zero_([*self.sums.values()])
        else:
            for name, tensor in self._replaced().items() if self._trained else ():
                tensor.copy_(self._trained[name])
        self._trained = {}

    @torch.no_grad()
    def end_epoch(self, steps: int, batches: Iterable[Batch]) -> None:
        """Set the trained weights aside, and put the average into the method.

        `batches` are this epoch's batches, from which batch norm's statistics are measured anew.
        """
        self._steps += steps
        if not (self._steps and self._method.phase.has_model):
            return
        self._trained = {name: tensor.clone() for name, tensor in self._replaced().items()}
        for name, weight in self._weights.items():
            weight.copy_(self.sums[name] / (1 - self._decay**self._steps))
        measure_statistics(self._method, self._method.features, batches, self._method.setup.dist)

    def state_dict(self) -> dict[str, Any]:
        return {"sums": self.sums, "steps": self._steps, "trained": self._trained}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, total in self.sums.items():
            total.copy_(state["sums"][name])
        self._steps, self._trained = state["steps"], state["trained"]

    def _replaced(self) -> dict[str, Tensor]:
        buffers = (buffer for norm in batch_norms(self._method) for buffer in norm.buffers())
        return self._weights | {f"statistic {place}": buffer for place, buffer in enumerate(buffers)}

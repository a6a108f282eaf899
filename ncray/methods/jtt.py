"""JTT: Liu et al., Just Train Twice, ICML 2021.

Train briefly and note the training samples that come out wrong. Then train a fresh network on the data and
`copies` more of each of those samples.

The authors tune both settings for each dataset, by worst-group validation accuracy. The defaults are theirs
for CelebA: a first training of 1 epoch in 50, and 50 copies. Where classes overlap, errors are common and
that many copies would teach the opposite of the labels, so by default errors fill at most half of an epoch.

Departure from the authors' code: the errors come from a clean pass after the first training, and not from
the training-mode predictions made during its last epoch. Their weight decay, which keeps the first network
from fitting the minority, is used only on their datasets and network (`sweep/method_defaults.py`).
"""

import torch
from pydantic import Field
from torch import Tensor

from ncray.plugin import AuthorsOptions, Phase, Setup, Vanilla

_MOST_COPIES = 50


class Jtt(Vanilla):
    """Just Train Twice (Liu et al., ICML 2021): repeat what a first, short training got wrong."""

    name = "jtt"
    batch_norm_revision = 1

    class Options(AuthorsOptions):
        first_share: float = Field(0.02, gt=0)  # The first training gets this share of the epochs.
        copies: int | None = Field(None, ge=0)

    wrong_n: Tensor

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.register_buffer("wrong_n", torch.zeros(len(setup.train), dtype=torch.bool))

    @classmethod
    def phases(cls, options: Options, epochs: int) -> list[Phase]:
        first = max(1, round(options.first_share * epochs))
        return [Phase("first", first, has_model=False), Phase("second", epochs)]

    def begin_epoch(self, epochs_done: int) -> None:
        if epochs_done > 0:
            return
        second = self.phase.name == "second"
        if second:
            self.setup.refresh_statistics(self.network)
            self.wrong_n = self.setup.probabilities(self.network).argmax(1) != self.setup.train.labels
        self.network.load_state_dict(self.setup.network("main" if second else "first").state_dict())
        self.optimiser.restart()

    def _copies(self) -> int:
        if self.options.copies is not None:
            return self.options.copies
        right_per_error = int((~self.wrong_n).sum()) // max(int(self.wrong_n.sum()), 1)
        return min(max(right_per_error - 1, 1), _MOST_COPIES)

    def order(self, generator: torch.Generator) -> Tensor:
        rows = torch.repeat_interleave(1 + self._copies() * self.wrong_n.cpu())
        return rows[torch.randperm(len(rows), generator=generator)]

    def diagnostics(self) -> dict[str, float]:
        return {"error_set_size": int(self.wrong_n.sum())} if self.phase.name == "second" else {}

    def caveat(self) -> str | None:
        if self.wrong_n.any():
            return None
        return "the first training made no errors, so this is vanilla training. Lower first_share."

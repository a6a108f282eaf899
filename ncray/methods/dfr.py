"""Kirichenko et al., Last Layer Re-Training is Sufficient for Robustness to Spurious Correlations (2023).

Train as vanilla does, freeze the encoder, and refit the head on the validation split: L1 logistic regression
on standardised features, averaged over draws in which every (label, group) cell is cut down to the smallest.

Departures from the authors' code: empty cells are passed over, the halves on which C is tuned share no
patient, and C is 1 when the cells are too small to tune it.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from ncray.plugin import Options as BaseOptions
from ncray.plugin import Phase, Setup, TrialError, Vanilla

_STRENGTHS = (1, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)
SMALLEST_TUNABLE_HALF = 5  # C is tuned if each half of each cell has this many samples.
Cells = list[NDArray[np.int64]]  # The rows of each non-empty cell.


class Dfr(Vanilla):
    """Deep feature reweighting (Kirichenko et al., ICLR 2023): refit the head on balanced validation data."""

    name = "dfr"
    bias_labels = ("val",)

    class Options(BaseOptions):
        c: float | None = Field(None, gt=0)  # The inverse L1 strength. `None` tunes it.
        draws: int = Field(20, ge=1)

    c: Tensor

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.register_buffer("c", torch.zeros((), dtype=torch.float64))

    @classmethod
    def phases(cls, options: Options, epochs: int) -> list[Phase]:
        return [Phase("vanilla", epochs), Phase("refit", 1)]

    def order(self, generator: torch.Generator) -> Tensor:
        return super().order(generator) if self.phase.name == "vanilla" else torch.arange(0)

    def begin_epoch(self, epochs_done: int) -> None:
        setup = self.setup
        if self.phase.name != "refit" or setup.val is None:
            return
        if len(setup.val.labels.unique()) < setup.classes:
            raise TrialError("dfr needs validation samples of every class")
        train_nd, val_nd = (
            setup.outputs(self.features, split).cpu().double() for split in (setup.train, setup.val)
        )
        mean_d, scale_d = train_nd.mean(0), train_nd.std(0, correction=0)
        scale_d[scale_d < 1e-12] = 1
        samples = ((val_nd - mean_d) / scale_d, setup.val.labels, setup.cells(setup.val))
        c, weight_kd, bias_k = setup.once(lambda: self._refit(*samples))
        weight_kd = weight_kd / scale_d  # Folding in the scaling lets the head read raw features.
        self.network.classifier.load_state_dict({"weight": weight_kd, "bias": bias_k - weight_kd @ mean_d})
        self.c.fill_(c)

    def _refit(self, features_nd: Tensor, labels_n: Tensor, cells_n: Tensor) -> tuple[float, Tensor, Tensor]:
        """Return C, and the head's weight and bias, averaged over balanced draws of the samples."""
        random = np.random.RandomState(self.setup.generator("dfr").initial_seed())
        labels_n, cell_of = labels_n.cpu(), cells_n.cpu().numpy()
        cells = [random.permutation(np.flatnonzero(cell_of == cell)) for cell in np.unique(cell_of)]
        assert self.setup.val is not None
        fitting, held_out = self.setup.val.halves(cells)

        def fit(among: Cells, c: float) -> tuple[Tensor, Tensor]:
            rows = np.concatenate([random.permutation(cell)[: min(map(len, among))] for cell in among])
            return _l1_regression(features_nd[rows], labels_n[rows], c)

        def worst_held_out_accuracy(c: float) -> float:
            weight_kd, bias_k = fit(fitting, c)
            right_n = (features_nd @ weight_kd.T + bias_k).argmax(1) == labels_n
            return min(right_n[cell].double().mean().item() for cell in held_out)

        tunable = min(map(len, fitting + held_out)) >= SMALLEST_TUNABLE_HALF
        c = self.options.c or (max(_STRENGTHS, key=worst_held_out_accuracy) if tunable else 1)
        weights, biases = zip(*(fit(cells, c) for _ in range(self.options.draws)), strict=True)
        return c, torch.stack(weights).mean(0), torch.stack(biases).mean(0)

    def diagnostics(self) -> dict[str, float]:
        return {"dfr_c": self.c.item()} if self.phase.name == "refit" else {}

    def caveat(self) -> str:
        setup = self.setup
        empty = setup.classes * setup.groups - len(setup.cells(setup.val).unique()) if setup.val else 0
        return (
            "its encoder is the last epoch's, whatever selection and early stopping say, and its head "
            "is fitted on validation images, which no other method trains on."
            + (f" {empty} (label, group) cells have none of those." if empty else "")
        )


def _l1_regression(features_nd: Tensor, labels_n: Tensor, c: float) -> tuple[Tensor, Tensor]:
    from sklearn.linear_model import LogisticRegression  # Slow to import.
    from sklearn.multiclass import OneVsRestClassifier

    regression = LogisticRegression(C=c, l1_ratio=1, solver="liblinear", random_state=0)
    fitted = OneVsRestClassifier(regression).fit(features_nd.numpy(), labels_n.numpy()).estimators_
    weight_kd = torch.from_numpy(np.concatenate([one.coef_ for one in fitted]))
    bias_k = torch.from_numpy(np.concatenate([one.intercept_ for one in fitted]))
    if len(fitted) > 1:
        return weight_kd, bias_k
    # Two classes get one logit. Two opposite halves of it give the same probabilities.
    return torch.cat([-weight_kd, weight_kd]) / 2, torch.cat([-bias_k, bias_k]) / 2

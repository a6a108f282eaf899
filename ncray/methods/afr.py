"""AFR: Qiu et al., Simple and Fast Group Robustness by Automatic Feature Reweighting, ICML 2023.

Train as vanilla does on 80% of the training split. Then freeze the encoder, and refit the head (W, c) on the
other 20% by full-batch gradient descent from where it stands:

    L = Σ mu · CE(W z + c, y) + anchor · (|W − W0|² + |c − c0|²),    mu ∝ exp(−gamma · p0[y]) / n_y

The refit's defaults are the authors' for Waterbirds. Departure from their code: `select` chooses among
`checks` evenly spaced steps of the refit, each of which counts as an epoch, and not among all.
"""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from ncray.plugin import Options as BaseOptions
from ncray.plugin import Phase, Setup, TrialError, Vanilla


def sample_weights(confidence_m: Tensor, labels_m: Tensor, gamma: float) -> Tensor:
    """The held-out samples' weights mu, which sum to 1. `confidence_m` is p0[y]."""
    return (-gamma * confidence_m - torch.bincount(labels_m)[labels_m].to(confidence_m.dtype).log()).softmax(
        0
    )


class Afr(Vanilla):
    """AFR (Qiu et al., ICML 2023): refit the head on held-out samples, weighing up its errors."""

    name = "afr"

    class Options(BaseOptions):
        held_out: float = Field(0.2, gt=0, lt=1)
        gamma: float = Field(10.0, ge=0)
        anchor: float = Field(0.0, ge=0)  # The paper's lambda.
        refit_lr: float = Field(0.01, gt=0)
        steps: int = Field(500, ge=1)
        checks: int = Field(10, ge=1)

    first_weight: Tensor
    first_bias: Tensor

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        rows = torch.randperm(len(setup.train), generator=setup.generator("held out"))
        held = max(1, round(options.held_out * len(rows)))
        if held >= len(rows):
            raise TrialError("afr would hold out every training sample. Lower held_out.")
        self.held_rows, self.other_rows = rows[:held], rows[held:]
        self.register_buffer("first_weight", torch.zeros_like(self.network.classifier.weight))
        self.register_buffer("first_bias", torch.zeros_like(self.network.classifier.bias))
        self._features_md: Tensor | None = None

    @classmethod
    def phases(cls, options: Options, epochs: int) -> list[Phase]:
        return [Phase("vanilla", epochs), Phase("refit", min(options.checks, options.steps))]

    def order(self, generator: torch.Generator) -> Tensor:
        if self.phase.name == "refit":
            return torch.arange(0)
        return self.other_rows[torch.randperm(len(self.other_rows), generator=generator)]

    def begin_epoch(self, epochs_done: int) -> None:
        if self.phase.name != "refit":
            return
        head, steps, checks = self.network.classifier, self.options.steps, self.phase.epochs
        if epochs_done == 0:
            self.first_weight.copy_(head.weight.detach())
            self.first_bias.copy_(head.bias.detach())
        if self._features_md is None:
            self._features_md = self.setup.outputs(self.features)[self.held_rows]
        self._refit(self._features_md, steps * (epochs_done + 1) // checks - steps * epochs_done // checks)

    def _refit(self, features_md: Tensor, steps: int) -> None:
        """Take `steps` of gradient descent on the head.

        Every worker has all the features, and so takes the same steps.
        """
        head, labels_m = self.network.classifier, self.setup.train.labels[self.held_rows]
        first_mk = linear(features_md, self.first_weight, self.first_bias).softmax(dim=1)
        weights_m = sample_weights(first_mk.gather(1, labels_m[:, None])[:, 0], labels_m, self.options.gamma)
        descent = torch.optim.SGD(head.parameters(), self.options.refit_lr)
        for _ in range(steps):
            drift = (head.weight - self.first_weight).square().sum() + (
                head.bias - self.first_bias
            ).square().sum()
            loss = weights_m @ cross_entropy(head(features_md), labels_m, reduction="none")
            descent.zero_grad()
            (loss + self.options.anchor * drift).backward()
            torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0)
            descent.step()

    def caveat(self) -> str:
        return "its encoder is the last epoch's, and selection and early stopping apply to the refit alone."

"""LfF with BiasEnsemble: Lee et al., Revisiting the Importance of Amplifying Bias for Debiasing, AAAI 2023.

Several short-lived members train with GCE, one after another, and each votes for the samples it is sure of.
Then LfF runs, but f_B trains with plain cross-entropy on the samples that have a majority:

    L = Σ m · CE(f_B(x), y) / Σ m + mean sg(w) · CE(f_D(x), y)

Departures from the authors' code: a short run has shorter members, and a member votes as it then stands,
on clean images, without a look at validation data. A batch with no masked sample adds 0, and not NaN.
"""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from ncray.methods.difficulty import DifficultyOptions, generalised
from ncray.methods.lff import LfF
from ncray.plugin import Batch, Phase, Setup


class LfFBiasEnsemble(LfF):
    """LfF with BiasEnsemble (Lee et al., AAAI 2023): the biased network sees aligned samples only."""

    name = "lff_be"
    batch_norm_revision = 1
    weighs_classes = True

    class Options(DifficultyOptions):
        members: int = Field(5, ge=1)
        member_share: float = Field(0.15, gt=0)  # A member trains for this share of the steps.
        # The authors' limit. Members that train for longer also learn the conflicting samples.
        member_steps: int = Field(501, ge=1)
        confidence: float = Field(0.99, ge=0, lt=1)

    votes_n: Tensor

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.register_buffer("votes_n", torch.zeros(len(setup.train), dtype=torch.long))

    @classmethod
    def phases(cls, options: Options, epochs: int) -> list[Phase]:
        """Train the members, and then LfF. The whole training of one member counts as one epoch."""
        return [Phase("members", options.members, has_model=False), Phase("main", epochs)]

    def begin_epoch(self, epochs_done: int) -> None:
        # Each member in turn uses the biased network's memory, so they need not all be kept.
        if self.phase.name == "members":
            if epochs_done > 0:
                self._vote()
            self._start_afresh(f"member {epochs_done}")
        elif epochs_done == 0:
            self._vote()
            self._start_afresh("biased")

    def order(self, generator: torch.Generator) -> Tensor:
        if self.phase.name == "main":
            return super().order(generator)
        samples, settings = len(self.setup.train), self.setup.settings
        steps = math.ceil(self.options.member_share * settings.epochs * samples / settings.batch_size)
        rows = min(steps, self.options.member_steps) * settings.batch_size
        passes = [torch.randperm(samples, generator=generator) for _ in range(math.ceil(rows / samples))]
        return torch.cat(passes)[:rows]

    def loss(self, batch: Batch) -> Tensor:
        if self.phase.name == "main":
            return super().loss(batch)
        losses = cross_entropy(self.biased(batch), batch.labels, reduction="none")
        return generalised(losses, self.options.q).mean()

    def biased_loss(self, batch: Batch, cross_entropies: Tensor) -> Tensor:
        mask = self.has_majority(self.votes_n[batch.index])
        return (mask * cross_entropies).sum() / mask.sum().clamp(min=1)

    def has_majority(self, votes: Tensor) -> Tensor:
        return 2 * votes > self.options.members

    def diagnostics(self) -> dict[str, float]:
        if self.phase.name != "main":
            return {}
        sizes = self._mask_sizes()
        return {"mask_size": sum(sizes)} | {f"mask_size/{label}": size for label, size in enumerate(sizes)}

    def caveat(self) -> str | None:
        sizes, advice = self._mask_sizes(), "Raise member_share and member_steps, or lower confidence."
        if not any(sizes):
            return f"the BiasEnsemble mask is empty, so the biased network learnt nothing. {advice}"
        return None if all(sizes) else f"the BiasEnsemble mask lacks whole classes. {advice}"

    def _mask_sizes(self) -> list[int]:
        """For each class, the number of training samples that have a majority."""
        labels = self.setup.train.labels[self.has_majority(self.votes_n)]
        return torch.bincount(labels, minlength=self.setup.classes).tolist()

    def _vote(self) -> None:
        """Add the vote of the member that has just trained, for each sample whose label it is sure of."""
        self.setup.refresh_statistics(self.biased)
        of_label_n = self.setup.probabilities(self.biased).gather(1, self.setup.train.labels[:, None])[:, 0]
        self.votes_n += of_label_n > self.options.confidence

    def _start_afresh(self, role: str) -> None:
        self.biased.load_state_dict(self.setup.network(role).state_dict())
        self.optimiser.restart()

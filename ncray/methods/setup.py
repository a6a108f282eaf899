"""What a method may know and use. The test split is not among it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from ncray._seeds import derive_seed
from ncray.data.batches import BatchSource
from ncray.data.dataset import Data
from ncray.models import MODELS
from ncray.models.encoder import Encoder
from ncray.training.optimiser import Optimiser
from ncray.training.settings import Train


class Setup:
    def __init__(
        self, settings: Train, seed: int, data: Data, train: BatchSource, val: BatchSource | None
    ) -> None:
        self.settings, self.seed, self.train, self.val = settings, seed, train, val
        self.team = train.team
        self.device = self.team.device
        self.classes, self.groups = data.classes, data.groups
        tie = data.aligned_group
        self.aligned_group = None if tie is None else torch.tensor(tie, device=self.device)
        self.optimisers: list[Optimiser] = []
        self.random = torch.Generator(self.device)
        """For draws within a step. It gives every worker the same numbers."""

    def generator(self, *purpose: str | int) -> torch.Generator:
        """A new CPU generator that depends on the seed and the purpose alone."""
        return torch.Generator().manual_seed(derive_seed(self.seed, *purpose))

    def encoder(self, role: str = "main") -> Encoder:
        """The recipe's encoder. For one seed and role it starts from the same weights in every method."""
        with self._initialising("encoder", role):
            encoder = MODELS.build(self.settings.model, self.settings.image_size)
        return encoder.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def head(self, width: int, role: str = "main", bias: bool = True) -> nn.Linear:
        with self._initialising("head", role):
            return nn.Linear(width, self.classes, bias).to(self.device)

    def optimiser(self, *modules: nn.Module) -> Optimiser:
        """The recipe's optimiser and schedule."""
        parameters = (parameter for module in modules for parameter in module.parameters())
        self.optimisers.append(Optimiser(parameters, self.settings, self.team))
        return self.optimisers[-1]

    @contextmanager
    def _initialising(self, *purpose: str) -> Iterator[None]:
        # Layers draw their first weights from the global generator.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(self.seed, *purpose))
            yield

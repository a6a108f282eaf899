"""What a method is given to build itself from. The test split is deliberately left out."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import EllipsisType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from ncray.config.train import OPTIMIZER_SETTINGS, Train
from ncray.core.errors import TrialError, unknown
from ncray.core.options import ComponentConfig, model_options
from ncray.core.seeds import derive_seed
from ncray.data.batches import Batch, BatchSource, outputs
from ncray.data.images.augmentation.transform import TRANSFORMS
from ncray.data.splits import Data
from ncray.models import MODELS
from ncray.models.encoder import Encoder
from ncray.models.weights.reads import weights_read
from ncray.optim.optimiser import Optimiser
from ncray.plugin.batch_norm import batch_norms, evaluating, measure_statistics
from ncray.plugin.guess import Guess
from ncray.plugin.logged import Logged
from ncray.plugin.tie import tied_classes

T = TypeVar("T")
_OF_AN_OPTIMISER = {"optimizer", "lr", "weight_decay", "schedule", "clip", *OPTIMIZER_SETTINGS}


class Network(nn.Module):
    """An encoder and a linear head."""

    def __init__(self, encoder: Encoder, classifier: nn.Linear) -> None:
        super().__init__()
        self.encoder, self.classifier = encoder, classifier

    def forward(self, batch: Batch) -> Tensor:
        """The logits of the whole batch."""
        return self.classifier(batch.encode(self.encoder))

    def predict(self, images: Tensor) -> Tensor:
        return self.classifier(self.encoder(images))


class Setup:
    """Makes seeded networks and optimisers. `settings` is `train:`, and `train` and `val` are the splits."""

    def __init__(
        self,
        settings: Train,
        seed: int,
        data: Data,
        train: BatchSource,
        val: BatchSource | None,
        guess: Guess | None = None,
        guesser_weights: Callable[[], dict[str, Tensor]] = dict,
    ) -> None:
        self._guess, self._guesser_weights = guess, guesser_weights
        self.settings, self.seed, self.train, self.val = settings, seed, train, val
        train.transform = TRANSFORMS.build(settings.transform) if settings.transform else None
        self.dist = train.dist
        self.device = self.dist.device
        self.spec, self.classes, self.groups = data.spec, data.classes, data.groups
        tie = data.aligned_group
        self.aligned_group = None if tie is None else torch.tensor(tie, device=self.device)
        self._training_data = replace(data, splits={"train": data.splits["train"]})
        self.bias_label_kind = data.bias_labels
        self.optimisers: list[Optimiser] = []
        self.methods: list[Any] = []  # The trial's method, then any methods nested in it.
        self.logged = Logged(self.device)
        self.epoch = 0  # The present epoch's number in the history, which counts from 1.
        self.step = 0  # The number of steps taken, over all epochs and phases.
        self.random = torch.Generator(self.device)  # Gives all workers the same draws in a step.
        self.inference_batch = settings.batch_size  # The trainer raises this where memory allows.
        # Returns each training sample's logit offsets. A method that adds offsets in training sets this.
        self.offsets: Callable[[], Tensor] | None = None
        self._class_weights_k, self.has_weighed_classes = None, False
        if settings.class_weights == "balanced":
            sizes_k = torch.bincount(train.labels, minlength=self.classes)
            self._class_weights_k = len(train) / (sizes_k.count_nonzero() * sizes_k.clamp(min=1))

    @property
    def guess(self) -> Guess:
        """The bias guesser's output for the training split."""
        if self._guess is None:
            raise TrialError("setup.guess needs the method's Options to subclass ncray.plugin.GuessOptions")
        return self._guess

    def guesser_weights(self) -> dict[str, Tensor]:
        """The state of the guesser's network. It is at hand from the first `begin_epoch` on."""
        return self._guesser_weights()

    def generator(self, *purpose: str | int) -> torch.Generator:
        """A new CPU generator that depends on the seed and the purpose alone."""
        return torch.Generator().manual_seed(derive_seed(self.seed, *purpose))

    def encoder(self, role: str = "main", model: ComponentConfig | None = None) -> Encoder:
        """A new encoder, by default `train.model`. Its initial weights depend only on the seed and role."""
        # The key covers what the sweep's models read, so `PluginChecks` need not see those files.
        named = (value for method in self.methods for value in model_options(dict(method.options)).values())
        is_in_key = model in (None, self.settings.model, *named)
        with self._initialising("encoder", role), weights_read() if is_in_key else nullcontext():
            encoder = MODELS.build(model or self.settings.model, self.spec.size, self.spec.kind)
        return encoder.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def linear(self, inputs: int, outputs: int, role: str = "main", bias: bool = True) -> nn.Linear:
        """A new linear layer. Its initial weights depend only on the seed and role."""
        with self._initialising("head", role):
            return nn.Linear(inputs, outputs, bias).to(self.device)

    def network(self, role: str = "main") -> Network:
        """A new encoder with a linear head that has one output for each class."""
        encoder = self.encoder(role)
        return Network(encoder, self.linear(encoder.width, self.classes, role))

    def optimiser(self, *parts: nn.Module | Tensor, **changes: Any) -> Optimiser:
        """A new optimiser and schedule from the `train:` settings. `changes`, such as `lr`, override them."""
        for name in changes.keys() - _OF_AN_OPTIMISER:
            raise TrialError(f"setup.optimiser: {unknown('setting', name, _OF_AN_OPTIMISER)}")
        if isinstance(changes.get("schedule"), str):
            changes["schedule"] = {"name": changes["schedule"]}
        self.optimisers.append(Optimiser(self.settings.model_copy(update=changes), self.dist, *parts))
        return self.optimisers[-1]

    def weighted(self, losses: Tensor, labels: Tensor) -> Tensor:
        """Each sample's loss, times N / (K · n_k) for its class under `class_weights: balanced`."""
        self.has_weighed_classes = True
        return losses if self._class_weights_k is None else self._class_weights_k[labels] * losses

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The batch's mean cross-entropy, under `train.class_weights`."""
        if self._class_weights_k is None:
            return functional.cross_entropy(logits, labels)
        return self.weighted(functional.cross_entropy(logits, labels, reduction="none"), labels).mean()

    def outputs(
        self, function: Callable[[Tensor], Tensor], split: BatchSource | EllipsisType | None = ...
    ) -> Tensor:
        """`function` of every training image in order: unaugmented, in evaluation mode, without gradients."""
        if split is None:
            raise TrialError("the method needs a validation split, and there is none")
        owners = [
            owner for owner in (function, getattr(function, "__self__", None)) if isinstance(owner, nn.Module)
        ]
        with evaluating(nn.ModuleList([*self.methods, *owners])):
            return outputs(function, self.train if split is ... else split, self.inference_batch)

    def refresh_statistics(self, network: Network) -> None:
        """Measure batch norm's statistics anew, under the network's present weights.

        Call this before a network scores samples whose training ended at a high rate. The running statistics
        are those of its earlier weights, and with them it misses many samples that it has learnt.
        """
        generators = self.train.new_generators()
        for purpose, generator in generators.items():
            generator.manual_seed(derive_seed(self.seed, "statistics", purpose))
        rows = torch.randperm(len(self.train), generator=self.generator("statistics"))
        # Equal parts of at least a batch, so that none is too small for batch norm.
        parts = rows.to(self.train.storage_device).tensor_split(max(len(rows) // self.settings.batch_size, 1))
        batches = (self.train.training_batch(part, generators) for part in parts)
        owners = nn.ModuleList([network, *self.methods])
        with evaluating(owners):  # This brings each layer's mode back afterwards.
            owners.train()  # A method may hold some layers in evaluation mode, and those are left alone.
            measure_statistics(network, network.encoder, batches, self.dist)

    def probabilities(self, network: Network) -> Tensor:
        """A network's softmax on every training image."""
        return self.outputs(network.predict).softmax(dim=1)

    def once(self, function: Callable[[], T]) -> T:
        """One worker calls the function, and all get its result. It must not use the other workers."""
        result: Any = function() if self.dist.is_rank_zero else None
        return self.dist.broadcast_object(result)

    def tied_classes(self, given: Mapping[str, str] | None = None) -> Tensor:
        """The class tied to each group. See `tie.tied_classes`."""
        self.train.groups_were_read |= self.train.guessed_groups is None
        return torch.tensor(tied_classes(self._training_data, given), device=self.device)

    def least_batch(self, method: nn.Module) -> int:
        """The smallest global batch that can be trained on. Batch norm needs two samples on every worker."""
        return 2 * self.dist.world_size if batch_norms(method) else 1

    def cells(self, samples: Batch | BatchSource) -> Tensor:
        """Each sample's (label, group) pair as one number."""
        return samples.labels * self.groups + samples.groups

    def cell_sizes(self) -> Tensor:
        """The number of training samples for each label and group."""
        sizes = torch.bincount(self.cells(self.train), minlength=self.classes * self.groups)
        return sizes.view(self.classes, self.groups)

    @contextmanager
    def _initialising(self, *purpose: str) -> Iterator[None]:
        # Layers draw their initial weights from the global generator, so that is the one to seed.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(self.seed, *purpose))
            yield

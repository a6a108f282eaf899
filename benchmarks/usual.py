"""The baseline: the usual training, with a Dataset, ToTensor, a DataLoader and torch's defaults.

It shares ncray's pixels, networks and formulas, so that only the way of running them differs.
"""

from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from ncray.config.train import Train
from ncray.data.splits import Data, Split
from ncray.metrics import collapse
from ncray.metrics.split_scores import score
from ncray.models import MODELS

_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class Pictures(Dataset[tuple[Tensor, int, int]]):
    """Decoded beforehand and held in memory, which spares the baseline all reading of files."""

    def __init__(self, split: Split, transform: Callable[[Any], Tensor]) -> None:
        self.pixels, self.transform = split.inputs()[:], transform
        self.labels, self.groups = split.labels.tolist(), split.groups.tolist()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int, int]:
        return self.transform(self.pixels[row]), self.labels[row], self.groups[row]


def _transform(train: Train, augmented: bool) -> Callable[[Any], Tensor]:
    """For the recipe of Colored MNIST, of Corrupted CIFAR-10 or of the medical datasets."""
    if augmented and train.augment.pad:
        crop = transforms.RandomCrop(train.image_size, train.augment.pad)
        flip, normalise = transforms.RandomHorizontalFlip(), transforms.Normalize(*_IMAGENET)
        return transforms.Compose([Image.fromarray, crop, flip, transforms.ToTensor(), normalise])
    if train.crop == 1:
        return transforms.ToTensor()
    geometry = [transforms.CenterCrop(train.image_size)]
    if augmented:
        turn = transforms.RandomRotation(train.augment.rotate)
        geometry = [transforms.RandomHorizontalFlip(), turn, transforms.RandomCrop(train.image_size)]
    steps = [Image.fromarray, *geometry, transforms.ToTensor(), transforms.Normalize(*_IMAGENET)]
    return transforms.Compose(steps)


class UsualTrial:
    def __init__(self, train: Train, data: Data, device: torch.device, loader_processes: int = 0) -> None:
        def loader(split: Split, training: bool) -> DataLoader[Any]:
            return DataLoader(
                Pictures(split, _transform(train, training)),
                train.batch_size,
                shuffle=training,
                num_workers=loader_processes,
                persistent_workers=loader_processes > 0,
                pin_memory=device.type == "cuda",
            )

        self.data, self.device = data, device
        self.shuffled = loader(data.splits["train"], training=True)
        self.in_order = {name: loader(split, training=False) for name, split in data.splits.items()}
        encoder = MODELS.build(train.model, train.image_size).to(device)
        self.encoder: nn.Module = encoder
        if train.model["name"] == "mlp":  # ncray's flattens in the order of its own batches
            self.encoder = nn.Sequential(nn.Flatten(), self.encoder.get_submodule("layers"))
        self.head = nn.Linear(encoder.width, data.classes).to(device)
        self.network = nn.Sequential(self.encoder, self.head)
        self.optimiser = torch.optim.Adam(
            self.network.parameters(), train.lr, weight_decay=train.weight_decay
        )

    def train_epoch(self) -> float:
        self.network.train()
        total = torch.zeros((), device=self.device)
        with _default_precision():
            for images, labels, _ in self.shuffled:
                images, labels = (each.to(self.device, non_blocking=True) for each in (images, labels))
                loss = cross_entropy(self.network(images), labels)
                self.optimiser.zero_grad()
                loss.backward()
                self.optimiser.step()
                total += loss.detach()
        return total.item() / len(self.shuffled)

    @torch.no_grad()
    def measure(self) -> dict[str, float]:
        """What ncray measures on Colored MNIST."""
        self.network.eval()
        measured: dict[str, float] = {}
        for name, loader in self.in_order.items():
            with _default_precision():
                batches = [(self.encoder(images.to(self.device)), *rest) for images, *rest in loader]
            features, labels, groups = (
                torch.cat(each).to(self.device) for each in zip(*batches, strict=True)
            )
            scored = score(self.head(features), labels, groups, self.data.groups, self.data.aligned_group)
            scores = scored.overall | scored.gaps
            if name == "train":
                scores |= collapse(features, labels, self.head.weight, self.head.bias)
            measured |= {f"{name}/{metric}": value for metric, value in scores.items() if value is not None}
        return measured


def _default_precision() -> Any:
    """ncray turns TF32 convolutions off outside its own steps. Usually they are on."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=True)

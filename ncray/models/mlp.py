"""The multi-layer perceptron of the Colored MNIST papers, which also takes vectors, and the identity."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ncray.core.options import ComponentConfig
from ncray.core.options import Options as BaseOptions
from ncray.models.encoder import Encoder


def dense_layers(inputs: int, widths: Sequence[int]) -> nn.Sequential:
    """A linear layer and a ReLU for each width."""
    layers = nn.Sequential()
    for before, after in pairwise((inputs, *widths)):
        layers.extend([nn.Linear(before, after), nn.ReLU(inplace=True)])
    return layers


class Mlp(Encoder):
    """Linear layers, each followed by a ReLU. The last one's output is the feature."""

    name = "mlp"
    takes = ("image", "vector")
    batch_norm = False

    class Options(BaseOptions):
        widths: tuple[PositiveInt, ...] = Field((100, 100, 100), min_length=1)

    def __init__(self, options: Options, size: int, kind: str = "image") -> None:
        super().__init__()
        self.width = options.widths[-1]
        self.layers = dense_layers(3 * size**2 if kind == "image" else size, options.widths)
        self.feature_layers = [f"layers.{place}" for place in range(1, len(self.layers), 2)]

    @classmethod
    def built(cls, options: Options, size: int, kind: str) -> Self:
        return cls(options, size) if kind == "image" else cls(options, size, kind)

    def forward(self, inputs: Tensor) -> Tensor:
        # Flattening in channels-last order, as images are stored, avoids a copy.
        return self.layers(inputs.movedim(1, -1).flatten(1))


class Identity(Encoder):
    """The vectors themselves, so that only a linear head is trained."""

    name = "identity"
    takes = ("vector",)
    batch_norm = has_weights = False

    def __init__(self, options: BaseOptions, size: int) -> None:
        super().__init__()
        self.width = size

    @classmethod
    def is_pretrained(cls, entry: ComponentConfig) -> bool:
        return True  # Whatever made the vectors stands in for a pretrained encoder.

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.clone()  # A method may change features in place.

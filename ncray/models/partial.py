"""Between frozen and fully trained: an encoder of which some layers train, and an MLP on an encoder."""

from collections.abc import Sequence
from typing import Self

from torch import Tensor, nn

from ncray.core.errors import InputError
from ncray.core.text import some
from ncray.models.encoder import Encoder, Wrapper
from ncray.models.mlp import dense_layers


class PartlyFrozen(Wrapper):
    """Trains only the named layers of an encoder. The others also keep their batch norm's statistics."""

    def __init__(self, encoder: Encoder, trained: Sequence[str]) -> None:
        super().__init__(encoder.requires_grad_(False))
        self.batch_norm = encoder.batch_norm  # type: ignore[misc]
        self._trained = [_layer(encoder, name).requires_grad_(True) for name in trained]
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(False)
        self.training = mode
        for layer in self._trained:
            layer.train(mode)
        return self

    def fixed_layers(self) -> set[nn.Module]:
        return set(self.encoder.modules()).difference(*(layer.modules() for layer in self._trained))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.encoder(inputs)


def _layer(encoder: Encoder, name: str) -> nn.Module:
    """The outermost layer whose dotted name ends in `name`, so that `layer4` finds `net.layer4`."""
    layers = {path: layer for path, layer in encoder.named_modules() if path and list(layer.parameters())}
    matches = [path for path in layers if f".{path}".endswith(f".{name}")]
    outermost = [path for path in matches if path.count(".") == min(each.count(".") for each in matches)]
    if len(outermost) == 1:
        return layers[outermost[0]]
    if outermost:
        raise InputError(f"model {encoder.name}: freeze.except: {name} may mean {some(outermost)}. Name one.")
    stages = [path for path in encoder.feature_layers if path in layers] or list(layers)
    raise InputError(
        f"model {encoder.name}: freeze.except: it has no layer {name} with weights. "
        f"It has {some(stages, 12)}."
    )


class Neck(Wrapper):
    """A trained MLP on an encoder's features. Its last layer gives the features that the head reads."""

    def __init__(self, encoder: Encoder, widths: Sequence[int]) -> None:
        super().__init__(encoder)
        self.batch_norm = encoder.batch_norm  # type: ignore[misc]
        self.layers, self.width = dense_layers(encoder.width, widths), widths[-1]

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(self.encoder(inputs))

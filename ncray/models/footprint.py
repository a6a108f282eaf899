"""An encoder's memory and arithmetic. They are worked out from shapes, so every machine gives one answer."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ncray.core.options import ComponentConfig, Options
from ncray.models import MODELS


class Footprint(NamedTuple):
    """An encoder's memory use, as bytes in float32, and the arithmetic of its forward pass."""

    weights: int
    all_layers: int  # What training keeps of each sample for the backward pass.
    largest_layer: int  # The largest tensor that one sample gives, the input included.
    multiply_adds: int  # For each sample, in the convolutions and linear layers.


def footprint(model: ComponentConfig, size: int, kind: str = "image") -> Footprint | None:
    """A model's footprint on inputs of this size.

    Returns `None` for a library's model or a plug-in, loaded or not, whose code may need real tensors.
    """
    if (
        model["name"] not in MODELS.components.keys() - {"timm", "transformer"}
        or MODELS[model["name"]].plugins
    ):
        return None
    return _footprint(model["name"], MODELS.options(without_pretraining(model)), size, kind)


def without_pretraining(model: ComponentConfig) -> ComponentConfig:
    """The entry with `pretrained` unset, if the model is built in."""
    built_in = not MODELS[model["name"]].plugins
    return model | {"pretrained": None} if built_in and "pretrained" in model else model


@functools.cache
def _footprint(name: str, options: Options, size: int, kind: str) -> Footprint:
    with torch.device("meta"):
        encoder = MODELS[name].built(options, size, kind).eval()
        example = torch.empty((1, 3, size, size) if kind == "image" else (1, size))
    sizes, multiply_adds = [example.numel()], []

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        sizes.append(output.numel())
        if isinstance(layer, nn.Conv2d | nn.Linear):
            multiply_adds.append(output.numel() * math.prod(layer.weight.shape[1:]))

    for layer in encoder.modules():
        if list(layer.parameters(recurse=False)):
            layer.register_forward_hook(note)
    encoder(example)
    weights = sum(parameter.numel() for parameter in encoder.parameters())
    return Footprint(4 * weights, 4 * sum(sizes), 4 * max(sizes), sum(multiply_adds))

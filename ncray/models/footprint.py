"""How much memory an encoder takes. It is worked out from shapes alone, so every machine gives one answer."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ncray.core.options import ComponentConfig, Options
from ncray.models import MODELS


class Footprint(NamedTuple):
    """An encoder's memory use, as bytes in float32."""

    weights: int
    all_layers: int  # What training keeps of each image for the backward pass.
    largest_layer: int  # The largest tensor that one image gives, the input included.


def footprint(model: ComponentConfig, image_size: int) -> Footprint | None:
    """A model's memory use at this image size.

    Returns `None` for timm or a plug-in, loaded or not, because their code may need real tensors.
    """
    if model["name"] not in MODELS.components.keys() - {"timm"} or MODELS[model["name"]].plugins:
        return None
    return _footprint(model["name"], MODELS.options(without_pretraining(model)), image_size)


def without_pretraining(model: ComponentConfig) -> ComponentConfig:
    """The entry with `pretrained` unset, if the model is built in."""
    built_in = not MODELS[model["name"]].plugins
    return model | {"pretrained": None} if built_in and "pretrained" in model else model


@functools.cache
def _footprint(name: str, options: Options, image_size: int) -> Footprint:
    with torch.device("meta"):
        encoder, image = MODELS[name](options, image_size).eval(), torch.empty(1, 3, image_size, image_size)
    sizes = [image.numel()]

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        sizes.append(output.numel())

    for layer in encoder.modules():
        if list(layer.parameters(recurse=False)):
            layer.register_forward_hook(note)
    encoder(image)
    weights = sum(parameter.numel() for parameter in encoder.parameters())
    return Footprint(4 * weights, 4 * sum(sizes), 4 * max(sizes))

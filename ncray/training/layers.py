"""Reading the features of an encoder's inner layers."""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor, nn

from ncray.core.errors import InputError
from ncray.data.batches import BatchSource, own_outputs
from ncray.data.unread import UnreadInputs
from ncray.models.encoder import Encoder, Wrapper
from ncray.plugin.method import Method


class NoLayers(InputError):
    """The layers of a model cannot be read."""


@torch.no_grad()
def own_layer_features(method: Method, source: BatchSource) -> list[Tensor]:
    """Each layer's pooled features, for this worker's shard of the split. Raises `NoLayers`.

    Where several encoders feed the head, as in DisEnt, their layers are joined as their features are.
    """
    # Every worker tries the same image first, so that they all raise or none does.
    widths = [layer_nd.shape[1] for layer_nd in _layers(method.eval(), source.inputs(slice(1)))]

    def joined(images: Tensor) -> Tensor:
        # A frozen encoder would look unread images up, and run no layer.
        images = images.pixels if isinstance(images, UnreadInputs) else images
        return torch.cat(_layers(method, images), dim=1) if len(images) else images.new_zeros(0, sum(widths))

    return list(own_outputs(joined, source, method.setup.inference_batch).split(widths, dim=1))


def _layers(method: Method, images: Tensor) -> list[Tensor]:
    """Run the test-time model on one batch, and return each layer's features."""
    outputs: dict[tuple[Encoder, str], list[Tensor | None]] = defaultdict(list)

    def keep(encoder: Encoder, name: str, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        is_batch = isinstance(output, Tensor) and output.ndim > 1 and len(output) == len(images)
        # The copy is for a next layer that works in place.
        outputs[encoder, name].append(encoder.pooled(name, output).clone() if is_batch else None)

    encoders = [
        part for part in method.modules() if isinstance(part, Encoder) and not isinstance(part, Wrapper)
    ]
    with ExitStack() as hooks:
        for encoder in encoders:
            layers = dict(encoder.named_modules(remove_duplicate=False))
            for name in dict.fromkeys(_names(encoder)):
                if name not in layers:
                    raise NoLayers(f"the model {_label(encoder)} lists the layer {name!r}, and has none such")
                hooks.enter_context(layers[name].register_forward_hook(partial(keep, encoder, name)))
        method.features(images)
    # An encoder that serves only in training has not run.
    used = [*dict.fromkeys(encoder for encoder, _ in outputs)] or [*filter(_names, encoders)]
    if not used:
        whose = f"the model {_label(encoders[0])}" if encoders else f"the method {method.name}"
        raise NoLayers(f"{whose} names no layers. An Encoder lists them in `feature_layers`.")
    by_encoder = [[_only(outputs[each, name], each, name) for name in _names(each)] for each in used]
    return [
        torch.cat([part for part in parts if part is not None], dim=1) for parts in zip_longest(*by_encoder)
    ]


def _names(encoder: Encoder) -> list[str]:
    return [encoder.feature_layers] if isinstance(encoder.feature_layers, str) else [*encoder.feature_layers]


def _only(outputs: list[Tensor | None], encoder: Encoder, name: str) -> Tensor:
    layer = f"the layer {name!r} of the model {_label(encoder)}"
    if len(outputs) != 1:
        raise NoLayers(f"{layer} runs {len(outputs)} times for a batch, and should run once")
    if outputs[0] is None:
        raise NoLayers(f"{layer} should give one tensor, with a row for each image")
    return outputs[0]


def _label(encoder: Encoder) -> str:
    return getattr(encoder, "name", type(encoder).__name__)

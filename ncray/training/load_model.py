"""`ncray.load_model`: a finished trial's test-time model, for use outside a sweep."""

import os
from collections import OrderedDict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.data.batches import preprocess_for
from ncray.data.contents import given
from ncray.data.images.resizing import Resizing, fitted
from ncray.models.encoder import Encoder
from ncray.plugin.method import Method
from ncray.store.output_folder import OutputFolder
from ncray.training import stand_in
from ncray.training.restore import Restored, find_trial, is_in_stop_weights, restored_to_predict


class MethodFeatures(nn.Module):
    """The features of a method that does more than call one encoder."""

    def __init__(self, method: Method) -> None:
        super().__init__()
        self.method = method

    def forward(self, images: Tensor) -> Tensor:
        return self.method.features(images)


class Model:
    """A trial's test-time model, on the CPU.

    Images are n × height × width × 3 bytes (RGB, uint8), or a list of images of any sizes. They are resized,
    cropped and normalised as the trial's test images were. Vectors are n × d numbers, a table's rows are
    a data frame, and texts are a list of strings or of pairs. They get the encoding that training fitted.
    """

    def __init__(self, restored: Restored, resizing: Resizing) -> None:
        method, settings = restored.method, restored.method.setup.settings
        self.epoch = restored.epoch  # The epoch that the weights are from.
        self.class_names = list(restored.data.class_names)
        self._resizing, self._side, self._batch_size = resizing, settings.stored_size, settings.batch_size
        self._spec = restored.data.spec
        self._preprocess = preprocess_for(self._spec, settings, torch.device("cpu"))
        example = self._preprocess(torch.from_numpy(stand_in.made_up(2, self._spec, settings)))
        self._encoder = _only_encoder(method, example) or MethodFeatures(method)
        self._head = _linear(*method.head())
        # Maps the result of `preprocess` to logits.
        self.module = nn.Sequential(OrderedDict(encoder=self._encoder, head=self._head)).eval()

    @property
    def head(self) -> tuple[Tensor, Tensor | None]:
        """The last layer's K × d weight, and its bias."""
        return self._head.weight, self._head.bias

    def preprocess(self, images: Any) -> Tensor:
        """The input of `module`. For images, that is n × 3 × size × size numbers."""
        return torch.cat(list(self._batches(images)))

    @torch.no_grad()
    def features(self, images: Any) -> Tensor:
        """The head's n × d input, on which Neural Collapse is measured."""
        device = self._head.weight.device  # The user may have moved `module`.
        return torch.cat([self._encoder(batch.to(device)) for batch in self._batches(images)])

    @torch.no_grad()
    def logits(self, images: Any) -> Tensor:
        """The n × K logits."""
        return self._head(self.features(images))

    def predict(self, images: Any) -> Tensor:
        """Each sample's predicted class, as an index into `class_names`."""
        return self.logits(images).argmax(dim=1)

    def _batches(self, images: Any) -> Iterator[Tensor]:
        if self._spec.kind != "image":
            yield from map(
                self._preprocess, torch.from_numpy(given.encoded(images, self._spec)).split(self._batch_size)
            )
            return
        listed = [np.asarray(image) for image in images] if np.iterable(images) else []
        if not (listed and all(map(_is_rgb, listed))):
            raise InputError("images should be a non-empty uint8 array of shape n × height × width × 3")
        if self._resizing != "array":
            square = self._resizing == "middle of file"
            listed = [np.asarray(fitted(Image.fromarray(image), self._side, square)) for image in listed]
        for _, run in groupby(listed, np.shape):
            alike = list(run)
            for start in range(0, len(alike), self._batch_size):
                yield self._preprocess(torch.from_numpy(np.stack(alike[start : start + self._batch_size])))


def _is_rgb(image: Any) -> bool:
    return image.dtype == np.uint8 and image.ndim == 3 and image.shape[2] == 3 and image.size > 0


def _linear(weight_kd: Tensor, bias_k: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight_kd.shape[1], len(weight_kd), bias_k is not None, device="meta")
    given = {"weight": weight_kd} | ({} if bias_k is None else {"bias": bias_k})
    layer.load_state_dict({name: tensor.detach().clone() for name, tensor in given.items()}, assign=True)
    return layer.requires_grad_(False)


@torch.no_grad()
def _only_encoder(method: Method, images: Tensor) -> Encoder | None:
    """The encoder that gets the method's input untouched, and whose untouched output is its features."""
    calls: list[tuple[Encoder, Tensor, int]] = []
    untouched = images._version  # Any change in place raises a tensor's version.

    def note(encoder: Any, inputs: tuple[Any, ...], keywords: dict[str, Any], output: Any) -> None:
        is_given_the_images = len(inputs) == 1 and inputs[0] is images and not keywords
        if is_given_the_images and images._version == untouched and isinstance(output, Tensor):
            calls.append((encoder, output, output._version))

    encoders = (part for part in method.modules() if isinstance(part, Encoder))
    hooks = [encoder.register_forward_hook(note, with_kwargs=True) for encoder in encoders]
    features = method.features(images)
    for hook in hooks:
        hook.remove()
    return next(
        (each for each, output, version in calls if output is features and output._version == version), None
    )


def load_model(
    out: str | os.PathLike[str],
    trial: str,
    *,
    early_stop: bool = False,
    data_root: str | os.PathLike[str] | None = None,
    epoch: int | None = None,
) -> Model:
    """Load a finished trial's model at the epoch that tables show, at its early stop, or at `epoch`.

    `trial` is a key from `results.trial`. This runs any plug-in code in `out` that the trial used. Only a
    plug-in method whose predictions rest on more than its weights needs the data.
    """
    folder = OutputFolder(out)
    found = find_trial(folder, trial)
    if early_stop and epoch is not None:
        raise InputError("load_model takes early_stop or epoch, and not both")
    is_stop = early_stop or is_in_stop_weights(folder, found, epoch)
    with restored_to_predict(folder, found, Locations.choose(data_root), is_stop) as rebuilt:
        return Model(rebuilt, DATASETS[found.cell.dataset].resizing(found.cell.settings["dataset"]))

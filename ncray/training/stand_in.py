"""Made-up data, on which a trained method can be built when it only has to predict."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ncray.config.inputs import InputSettings, InputSpec
from ncray.data.contents.texts import Texts
from ncray.data.inputs import Inputs, Pixels
from ncray.data.splits import GROUP, Attribute, Data, Split
from ncray.plugin.method import Method
from ncray.store.plan import Cell
from ncray.training import rng

NOISE_LOGITS = "noise_logits"  # A trial with plug-ins saves these beside its weights.
SPEC = "spec"  # A trial saves this beside its weights, unless it takes images.
_OF_EACH_CELL = 4


def data_like(cell: Cell, settings: InputSettings, spec: InputSpec) -> Data:
    """Made-up inputs, a few for each of the cell's classes and groups."""
    classes, groups = len(cell.class_names), len(cell.group_names)
    labels_n, groups_n = np.divmod(np.arange(_OF_EACH_CELL * classes * groups) % (classes * groups), groups)
    inputs = Inputs(made_up(1, spec, settings), rows=np.zeros_like(labels_n))
    splits = dict.fromkeys(("train", "val", "test"), Split(labels_n, {GROUP: groups_n}, lambda: inputs))
    attribute = Attribute(cell.group_names, aligned=tuple(label % groups for label in range(classes)))
    return Data(splits, cell.class_names, {GROUP: attribute}, spec, fingerprint=None)


def make_room_for(method: Method, weights: dict[str, Tensor]) -> None:
    """Give the method's buffers their saved shapes. Those with a row for each training sample differ."""
    for name, buffer in method.named_buffers():
        if name in weights and weights[name].shape != buffer.shape:
            buffer.data = torch.zeros_like(weights[name])


def noise(count: int, height: int, width: int) -> Pixels:
    """Random images, the same in every call."""
    return np.random.RandomState(0).randint(256, size=(count, height, width, 3), dtype=np.uint8)


def made_up(count: int, spec: InputSpec, settings: InputSettings) -> NDArray[Any]:
    """Stored inputs of any kind, the same in every call."""
    if spec.kind == "image":
        return noise(count, settings.stored_size, settings.stored_size)
    if spec.kind == "vector":
        return np.random.RandomState(0).standard_normal((count, spec.size)).astype(np.float32)
    samples = [[f"this is text number {number}"] * spec.encoding["parts"] for number in range(count)]
    return Texts(samples).encoded(np.arange(count), spec)


@torch.no_grad()
def noise_logits(method: Method) -> NDArray[np.floating]:
    """The method's logits of fixed noise, by which a rebuilt method shows that it is the trained one."""
    setup = method.setup
    inputs = setup.train.preprocess(torch.from_numpy(made_up(4, setup.spec, setup.settings)).to(setup.device))
    with rng.callers_generators_kept():
        return functional.linear(method.eval().features(inputs), *method.head()).cpu().numpy()

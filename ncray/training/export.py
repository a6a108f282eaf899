"""Writing a trained model, with its preprocessing, as a file that torch loads without ncray."""

import io
import json
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.export import Dim

from ncray.core import files
from ncray.core.errors import InputError, first_line
from ncray.core.own_files import in_the_way
from ncray.data.images.resizing_in_torch import fitted_in_torch, interpolated
from ncray.training import stand_in
from ncray.training.load_model import MethodFeatures, Model

ABOUT = "ncray.json"  # An extra file in the archive, with the trial, the epoch and the class names.


class _Exported(nn.Module):
    """Maps n × height × width × 3 bytes, or n × d numbers, to logits."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        encoder = model._encoder
        self._resizing, self._side, self._preprocess = model._resizing, model._side, model._preprocess
        self.head, self._takes_images = model._head, model._spec.kind == "image"
        scaling = model._spec.encoding or {"mean": 0, "scale": 1}
        self._mean_d, self._scale_d = (
            torch.tensor(scaling[name], dtype=torch.float64) for name in ("mean", "scale")
        )
        # A whole method is not made a submodule. The file then gets only the tensors that predict, and no
        # table about the training samples.
        self.encoder: Callable[[Tensor], Tensor] = (
            encoder.forward if isinstance(encoder, MethodFeatures) else encoder
        )

    def forward(self, images: Tensor) -> Tensor:
        if not self._takes_images:
            return self.head(self.encoder(((images.double() - self._mean_d) / self._scale_d).float()))
        if self._resizing == "array":
            stored = interpolated(images, self._side)
        else:
            stored = fitted_in_torch(images, self._side, square=self._resizing == "middle of file")
        return self.head(self.encoder(self._preprocess(stored)))


def check_target(path: Path) -> None:
    """Raise unless the model may be written there. Only an earlier export is replaced."""
    if path.suffix != ".pt2":
        raise InputError(f"--to: torch needs the name to end in .pt2, got {path}")
    if not path.parent.is_dir():
        raise InputError(f"--to: there is no folder {path.parent}")
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if any(name.endswith(f"/{ABOUT}") for name in archive.namelist()):
            return
    if path.exists():
        raise in_the_way(path)


def _examples(model: Model) -> list[NDArray[Any]]:
    """Batches of several sizes: one to trace the model with, and others to check the result."""
    (kind, size, encoding), side = model._spec, model._side
    if kind == "image":
        return [
            stand_in.noise(*shape)
            for shape in ((2, side + 3, side + 5), (1, side, side), (3, side + 1, 2 * side + 4))
        ]
    if kind == "text" or "columns" in (encoding or ()):
        raise InputError(
            "torch alone cannot read text or a table's cells, so this model cannot be exported. "
            "`ncray.load_model` can load it."
        )
    return [np.random.RandomState(0).standard_normal((count, size)).astype(np.float32) for count in (2, 1, 3)]


def export(model: Model, trial: str, path: Path) -> None:
    """Write the model with `torch.export`, once the file's content has given the model's own logits."""
    (example, *checked), content = _examples(model), io.BytesIO()
    # torch cannot be sure to save channels-last weights whole.
    for tensor in (*model.module.parameters(), *model.module.buffers()):
        tensor.data = tensor.data.contiguous()
    about = {"trial": trial, "epoch": model.epoch, "class_names": model.class_names}
    try:
        any_size = {"images": dict.fromkeys(range(example.ndim - 1), Dim.DYNAMIC)}
        program = torch.export.export(_Exported(model), (torch.from_numpy(example),), dynamic_shapes=any_size)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # These hold the user's paths.
        torch.export.save(program, content, extra_files={ABOUT: json.dumps(about)})
        loaded = torch.export.load(io.BytesIO(content.getvalue())).module()
        for images in checked:
            wanted = model.logits(images)
            tolerance = 1e-4 * max(1, float(wanted.abs().max()))
            torch.testing.assert_close(loaded(torch.from_numpy(images)), wanted, rtol=0, atol=tolerance)
    except Exception as error:
        raise InputError(
            f"torch cannot export this model for batches of any size ({first_line(error)}). "
            "`ncray.load_model` can still load it."
        ) from None
    try:
        files.write_bytes(path, content.getvalue())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None

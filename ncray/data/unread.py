"""Images that are read only if something needs their pixels. A frozen encoder often needs just their rows."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

if TYPE_CHECKING:
    from ncray.data.batches import BatchSource


class UnreadInputs(Tensor):
    """Stands for these rows of a split, unaugmented. Any tensor operation reads the real images."""

    source: "BatchSource"
    rows: Tensor | slice

    @classmethod
    def of(cls, source: "BatchSource", rows: Tensor | slice) -> "UnreadInputs":
        images = torch.empty(0).as_subclass(cls)
        images.source, images.rows = source, rows
        return images

    @cached_property
    def pixels(self) -> Tensor:
        return self.source.inputs(self.rows)

    @property
    def was_read(self) -> bool:
        """Whether the pixels have been read. If so, they may have been changed in place."""
        return "pixels" in vars(self)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(cls, lambda images: images.pixels, (args, kwargs or {}))
        return function(*args, **kwargs)

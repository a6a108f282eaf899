"""A CUDA graph's stand-in on a CPU. It freezes addresses and Python values in the same way."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("a recording cannot read a value back to the host")
        outputs = operation(*arguments, **(options or {}))
        if not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            self.operations.append((operation, arguments, options or {}, tree_leaves(outputs)))
        return outputs

    @torch.no_grad()
    def replay(self):
        for operation, arguments, options, outputs in self.operations:
            for old, new in zip(outputs, tree_leaves(operation(*arguments, **options)), strict=True):
                if isinstance(old, torch.Tensor) and old is not new:
                    old.copy_(new)


def record(step, setup, generators):
    with Tape() as tape:
        step()
    return tape.replay

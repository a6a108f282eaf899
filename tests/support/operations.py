"""Counting on a CPU what would cost time on a GPU."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode


class Operations(TorchDispatchMode):
    """Counts every operation, and collects those that would make the host wait for a GPU."""

    WAITING = ("_local_scalar_dense", "nonzero", "masked_select", "bincount", "unique", "repeat_interleave")

    def __init__(self):
        super().__init__()
        self.count, self.host_reads = 0, []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.count += 1
        name = operation.__name__
        masks = name.startswith(("index.", "index_put")) and any(
            index is not None and index.dtype == torch.bool for index in arguments[1]
        )
        if masks or any(word in name for word in self.WAITING) or name.startswith(("equal", "_linalg_")):
            self.host_reads.append(name)
        return operation(*arguments, **(options or {}))


class Transfers(TorchFunctionMode):
    """Counts copies to the host. On a CPU they are no operations, so `Operations` cannot see them."""

    def __init__(self):
        super().__init__()
        self.count = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        self.count += function in (torch.Tensor.cpu, torch.Tensor.tolist)
        return function(*arguments, **(options or {}))

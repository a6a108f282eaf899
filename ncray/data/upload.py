"""Bringing stored inputs to a GPU."""

import functools
import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ncray.core.errors import SpeedUpFailed
from ncray.data.inputs import Inputs

RESIDENT_SHARE = 0.25  # A split stays on a GPU if it takes less than this share of the free memory.
_BYTES_AT_ONCE = 2**25
_CHECKED_UPLOADS = 3
Rows = NDArray[np.int64] | slice


def fits_on(device: torch.device, inputs: Inputs) -> bool:
    """Whether the inputs are small enough to stay on this GPU."""
    return inputs.nbytes < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]


def upload_all(device: torch.device, inputs: Inputs) -> Tensor:
    """Copy all the inputs to the device, in pieces, so that no worker holds a whole split in host memory."""
    resident = torch.empty((len(inputs), *inputs.shape), dtype=_dtype_of(inputs), device=device)
    step = max(_BYTES_AT_ONCE // (math.prod(inputs.shape) * inputs.dtype.itemsize), 1)
    for start in range(0, len(inputs), step):
        resident[start : start + step] = torch.from_numpy(inputs[start : start + step])
    return resident


def upload_plainly(device: torch.device, inputs: Inputs, rows: Rows) -> Tensor:
    return torch.from_numpy(inputs[rows]).to(device, non_blocking=True)


class PinnedUploads:
    """Uploads through pinned memory. The first few are compared with plain ones."""

    def __init__(self) -> None:
        self._to_check = _CHECKED_UPLOADS

    def __call__(self, device: torch.device, inputs: Inputs, rows: Rows) -> Tensor:
        uploaded = _upload_pinned(device, inputs, rows)
        if self._to_check:
            self._to_check -= 1
            if not torch.equal(uploaded, upload_plainly(device, inputs, rows)):
                raise SpeedUpFailed("inputs that went through pinned memory differed from plain copies")
        return uploaded


def _upload_pinned(device: torch.device, inputs: Inputs, rows: Rows) -> Tensor:
    """Copy through pinned memory on a separate stream, so that the copy overlaps the previous step."""
    chosen = inputs.subset(rows)
    pinned = torch.empty((len(chosen), *inputs.shape), dtype=_dtype_of(inputs), pin_memory=True)
    chosen.read_into(pinned.numpy())
    computing, copying = torch.cuda.current_stream(device), _copying_stream(device)
    with torch.cuda.stream(copying):
        uploaded = pinned.to(device, non_blocking=True)
    computing.wait_stream(copying)
    uploaded.record_stream(computing)  # Otherwise the next copy could reuse this memory too early.
    return uploaded


@functools.cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _dtype_of(inputs: Inputs) -> torch.dtype:
    return torch.from_numpy(np.empty(0, inputs.dtype)).dtype

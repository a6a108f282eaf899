"""The step from sums on the device to scores on the host.

Whatever reads every sample is written in torch, and never waits for a GPU. The few resulting numbers are
copied in one transfer. The rest is NumPy, where an undefined value is NaN.
"""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.float64]
MetricValues = dict[str, float | None]


def to_host(**tensors: Tensor) -> dict[str, Floats]:
    """Copy the tensors in one transfer, as float64."""
    flat = torch.cat([tensor.double().flatten() for tensor in tensors.values()]).cpu().numpy()
    parts = np.split(flat, list(accumulate(tensor.numel() for tensor in tensors.values()))[:-1])
    return {name: part.reshape(tensors[name].shape) for name, part in zip(tensors, parts, strict=True)}


def sums_by(places_n: Tensor, values_n: Tensor, places: int) -> Tensor:
    """Add up the values at each place. `torch.bincount` would wait for the GPU to find the last place."""
    return values_n.new_zeros(places).index_add_(0, places_n, values_n)


def mean_of_defined(values: Floats) -> Any:
    """The mean over the last dimension, ignoring NaNs. Unlike `np.nanmean`, it does not warn of all NaNs."""
    return np.nansum(values, axis=-1) / np.isfinite(values).sum(axis=-1)


def defined(values: Mapping[str, Any]) -> MetricValues:
    """The values as plain Python numbers, with `None` for each that is not finite."""
    return {name: np.asarray(value).item() if np.isfinite(value) else None for name, value in values.items()}

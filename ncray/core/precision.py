"""Switching TF32 on and off.

TF32 keeps only 10 of float32's 23 bits. By default torch uses it in a GPU's convolutions.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.backends import cuda, cudnn


def allow_tf32(*, convolutions: bool = False, products: bool = False) -> None:
    """Allow TF32 in these operations, and forbid it in the others."""
    cudnn.allow_tf32, cuda.matmul.allow_tf32 = convolutions, products


@contextmanager
def tf32(device: torch.device, *, convolutions: bool = False, products: bool = False) -> Iterator[None]:
    """Like `allow_tf32`, but within the block, and only if the device is a GPU."""
    if device.type != "cuda":
        yield
        return
    before = {"convolutions": cudnn.allow_tf32, "products": cuda.matmul.allow_tf32}
    allow_tf32(convolutions=convolutions, products=products)
    try:
        yield
    finally:
        allow_tf32(**before)

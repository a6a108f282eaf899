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
    # Otherwise these would follow a caller's `torch.backends.fp32_precision`.
    for operation in (cudnn.conv, cudnn.rnn):  # type: ignore[attr-defined]
        operation.fp32_precision = "tf32" if convolutions else "ieee"  # type: ignore[union-attr]


@contextmanager
def tf32(device: torch.device, *, convolutions: bool = False, products: bool = False) -> Iterator[None]:
    """Like `allow_tf32`, but within the block, and only if the device is a GPU."""
    if device.type != "cuda":
        yield
        return
    flags = {"convolutions": cudnn.conv, "products": cuda.matmul}  # type: ignore[attr-defined]
    before = {name: operation.fp32_precision == "tf32" for name, operation in flags.items()}
    allow_tf32(convolutions=convolutions, products=products)
    try:
        yield
    finally:
        allow_tf32(**before)

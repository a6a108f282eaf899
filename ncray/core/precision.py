"""Switching TF32 on and off.

TF32 keeps only 10 of float32's 23 bits. By default torch uses it in a GPU's convolutions.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def allow_tf32(allowed: bool) -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allowed


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """Allow or forbid TF32 within the block."""
    before = torch.backends.cuda.matmul.allow_tf32
    if before == allowed:
        yield
        return
    allow_tf32(allowed)
    try:
        yield
    finally:
        allow_tf32(before)

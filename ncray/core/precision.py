"""Switching TF32 and bfloat16 on and off.

TF32 keeps only 10 of float32's 23 bits. By default torch uses it in a GPU's convolutions.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.backends import cuda, cudnn
from torch.nn import functional
from torch.overrides import TorchFunctionMode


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


def has_bf16() -> bool:
    """Whether this processor multiplies bfloat16 numbers itself."""
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


@contextmanager
def bf16(device: torch.device, *, enabled: bool) -> Iterator[None]:
    """Compute in bfloat16 within the block if `enabled`, and otherwise without a caller's autocast."""
    emulated = enabled and device.type == "cpu" and not has_bf16()
    with (
        torch.autocast(device.type, torch.bfloat16, enabled=enabled),
        _RoundedProducts() if emulated else nullcontext(),
    ):
        yield


class _RoundedProducts(TorchFunctionMode):
    """Gives convolutions and linear layers bfloat16's results, through float32's kernels.

    A processor with bfloat16 also adds up in float32, and rounds the sum. On one without it, torch's own
    kernels for bfloat16 are many times slower than this.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func not in (functional.conv2d, functional.linear) or not torch.is_autocast_enabled("cpu"):
            return func(*args, **kwargs)
        with torch.autocast("cpu", enabled=False):
            named = {name: _rounded(value) for name, value in kwargs.items()}
            return func(*map(_rounded, args), **named).bfloat16()


def _rounded(value: Any) -> Any:
    return value.bfloat16().float() if isinstance(value, Tensor) else value

"""How a trial computes on a CPU: on AMD's processors, wide linear layers multiply through NumPy.

torch multiplies with Intel's MKL, which leaves AVX-512 unused on them. NumPy's OpenBLAS uses it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ncray.plugin.method import Method
from ncray.training.gpu import has_plugins

_LEAST_WEIGHTS = 2**17  # In a smaller layer, the detour through Python costs too much.


def has_bf16() -> bool:
    """Whether this processor multiplies bfloat16 numbers itself."""
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


def suits_numpy(method: Method) -> bool:
    """Whether the method's wide layers should multiply through NumPy.

    With several threads, those of the two libraries would compete for the cores. A plug-in may want what only
    torch's own product can give, such as a second derivative.
    """
    return (
        "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
        and torch.get_num_threads() == 1
        and method.setup.settings.precision != "bf16"
        and not has_plugins(method)
    )


def multiply_through_numpy(module: nn.Module) -> None:
    """Change how the module's wide linear layers compute. Their weights and names stay."""
    for layer in module.modules():
        if type(layer) is nn.Linear and layer.weight.requires_grad and layer.weight.numel() >= _LEAST_WEIGHTS:
            layer.__class__ = _NumpyLinear


class _NumpyLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.ndim != 2:
            return super().forward(inputs)
        outputs_no = _Product.apply(inputs, self.weight)
        return outputs_no if self.bias is None else outputs_no + self.bias


class _Product(torch.autograd.Function):
    """x Wᵀ, and its gradients."""

    @staticmethod
    def forward(ctx: Any, inputs_ni: Tensor, weight_oi: Tensor) -> Tensor:
        ctx.save_for_backward(inputs_ni, weight_oi)
        return _product(inputs_ni, weight_oi.T)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient_no: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (inputs_ni, weight_oi), (of_inputs, of_weight) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _product(gradient_no, weight_oi) if of_inputs else None,
            _product(gradient_no.T, inputs_ni) if of_weight else None,
        )


@np.errstate(all="ignore")  # Divergence is reported after the epoch.
def _product(left: Tensor, right: Tensor) -> Tensor:
    return torch.from_numpy(left.detach().numpy() @ right.detach().numpy())

"""How a trial computes on a CPU: on AMD's processors with AVX-512, wide linear layers use oneDNN.

torch multiplies with Intel's MKL, which leaves AVX-512 unused on them. torch's oneDNN uses it.
"""

import torch
from torch import Tensor, nn

from ncray.plugin.method import Method
from ncray.training.gpu import has_plugins

_LEAST_WEIGHTS = 2**17  # In a smaller layer, converting the tensors costs too much.


def suits_onednn(method: Method) -> bool:
    """Whether the method's wide layers should multiply through oneDNN.

    A plug-in may want what only torch's usual product can give, such as a second derivative.
    """
    processor = torch.cpu.get_capabilities()
    return (
        "AMD" in processor.get("cpu_name", "")
        and processor.get("avx512_f", False)
        and torch.backends.mkldnn.is_available()
        and method.setup.settings.precision != "bf16"
        and not has_plugins(method)
    )


def multiply_through_onednn(module: nn.Module) -> None:
    """Change how the module's wide linear layers compute. Their weights and names stay."""
    for layer in module.modules():
        if type(layer) is nn.Linear and layer.weight.requires_grad and layer.weight.numel() >= _LEAST_WEIGHTS:
            layer.__class__ = _OneDnnLinear


class _OneDnnLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.ndim != 2 or inputs.dtype != torch.float32 or not len(inputs):
            return super().forward(inputs)
        return super().forward(inputs.to_mkldnn()).to_dense()

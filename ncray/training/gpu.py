"""How a trial computes on a GPU: precision, repeatability, compiled encoders and the measuring batch."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch
from torch import Tensor
from torch.backends import cudnn

from ncray.core.errors import SpeedUpFailed, is_out_of_gpu_memory
from ncray.core.precision import tf32
from ncray.models.encoder import Encoder, Wrapper
from ncray.models.footprint import footprint
from ncray.plugin.method import Method

MEASURING_BYTES = 2**29
LAYERS_ALIVE = 4  # Without gradients, about this many layers' outputs are in memory at once.


def training_precision(method: Method) -> AbstractContextManager[None]:
    """Return the context in which a GPU uses as much TF32 as `train.precision` allows."""
    precision = method.setup.settings.precision
    return tf32(method.setup.device, convolutions=precision in ("auto", "tf32"), products=precision == "tf32")


@contextmanager
def determinism(wanted: bool) -> Iterator[None]:
    """Switch off cuDNN's autotuning within the block.

    With `wanted`, torch also uses only kernels that repeat exactly, and raises where it has none.
    """
    with ExitStack() as stack:
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = False  # Autotuning would choose the kernels by their timings.
        if wanted:
            was_on = torch.are_deterministic_algorithms_enabled()
            only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
            stack.callback(torch.use_deterministic_algorithms, was_on, warn_only=only_warned)
            torch.use_deterministic_algorithms(True)
        yield


@contextmanager
def repeatable_convolutions() -> Iterator[None]:
    before, cudnn.deterministic = cudnn.deterministic, True
    try:
        yield
    finally:
        cudnn.deterministic = before


def may_blame_speed_ups(error: Exception) -> bool:
    """Whether the error came from CUDA, cuBLAS or cuDNN, and is not for want of memory.

    torch has no class for the errors of cuBLAS and cuDNN, so the message decides.
    """
    is_cudas = isinstance(error, RuntimeError) and bool(re.search(r"CUDA error|cuDNN|CUBLAS", str(error)))
    return is_cudas and not (isinstance(error, SpeedUpFailed) or is_out_of_gpu_memory(error))


def measuring_batch(method: Method) -> int:
    """Return the batch size for measuring: as many images as fit in `MEASURING_BYTES` on each worker.

    It is never below the training batch. Free memory plays no part, so that the rounding repeats.
    """
    settings, spec = method.setup.settings, method.setup.spec
    size = None if has_plugins(method) else footprint(settings.model, spec.size, spec.kind)
    fitting = MEASURING_BYTES // (LAYERS_ALIVE * size.largest_layer) if size else 0
    return max(settings.batch_size, fitting * method.setup.dist.world_size)


def compile_encoders(method: Method) -> None:
    torch.compiler.reset()  # Without this, a reused worker stops compiling after eight kinds of trial.
    setup = method.setup
    share = setup.dist.shard(setup.settings.batch_size)
    for encoder in _encoders(method):
        _compile_for_training(encoder, share.stop - share.start)


def _compile_for_training(encoder: Encoder, usual_size: int) -> None:
    """Compile for full training batches only. Recompiling for other inputs costs more than it saves."""
    plain = encoder.forward
    compiled = torch.compile(plain, dynamic=False)

    def forward(images: Tensor) -> Tensor:
        usual = encoder.training and torch.is_grad_enabled() and len(images) == usual_size
        return (compiled if usual else plain)(images)

    encoder.forward = forward


def has_plugins(method: Method) -> bool:
    """Whether the method, one of its encoders or its transform comes from a plug-in."""
    has_transform = method.setup.settings.transform is not None
    return has_transform or any(part.plugins for part in (method, *_encoders(method)))


def _encoders(method: Method) -> list[Encoder]:
    return [
        module
        for module in method.modules()
        if isinstance(module, Encoder) and not isinstance(module, Wrapper)
    ]

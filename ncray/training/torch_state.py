"""Putting torch's process-wide settings back after code that may have changed them."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch
from torch import backends

from ncray.training.rng import callers_generators_kept


@contextmanager
def torch_state_kept() -> Iterator[None]:
    """Restore the global generators, and every setting of torch that changes a trial's numbers."""
    with ExitStack() as stack:
        stack.enter_context(callers_generators_kept())
        if torch.cuda.is_initialized():
            stack.callback(_restore_cuda_generator, torch.cuda.get_rng_state())
        stack.callback(torch.set_flush_denormal, sys.float_info.min / 2 == 0)  # torch has no getter for it.
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(_restore_default_device, torch.get_default_device())
        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
        stack.callback(_restore_determinism, torch.are_deterministic_algorithms_enabled(), only_warns)
        for flag in ("benchmark", "deterministic"):
            stack.callback(setattr, backends.cudnn, flag, getattr(backends.cudnn, flag))
        _keep_precision(stack)
        yield


def _restore_cuda_generator(state: torch.Tensor) -> None:
    with suppress(RuntimeError):  # After a CUDA error this fails too, and would hide the first error.
        torch.cuda.set_rng_state(state)


def _restore_default_device(device: torch.device) -> None:
    if torch.get_default_device() != device:  # Any default device slows every operation, even the CPU.
        torch.set_default_device(None if device.type == "cpu" else device)


def _restore_determinism(is_on: bool, only_warns: bool) -> None:
    now = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    if now != (is_on, only_warns):  # The call imports torch's compiler, which takes a second.
        torch.use_deterministic_algorithms(is_on, warn_only=only_warns)


def _keep_precision(stack: ExitStack) -> None:
    on_cpu = (backends.mkldnn.matmul, backends.mkldnn.conv)  # type: ignore[attr-defined]
    for operation in (*on_cpu, backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):  # type: ignore[attr-defined]
        stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
    # torch's older flags cannot be read if the caller has used `fp32_precision`.
    with suppress(RuntimeError):
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    with suppress(RuntimeError):
        stack.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)

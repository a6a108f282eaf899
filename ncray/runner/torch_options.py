"""Setting torch's process-wide options for training: for good in a Ray worker, or briefly in the caller."""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import threadpoolctl
import torch
from torch import backends

from ncray.training.rng import callers_generators_kept

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's codes for `mallopt`.
_MEGABYTE = 2**20


@contextmanager
def like_a_ray_worker(threads: int, device: torch.device) -> Iterator[None]:
    """Give this process a Ray worker's torch options within the block, then restore the caller's."""
    import scipy.linalg  # noqa: F401 (threadpoolctl can limit only a BLAS that is already loaded.)

    with ExitStack() as stack:
        stack.callback(_end_openmp_threads)
        stack.callback(torch.set_flush_denormal, sys.float_info.min / 2 == 0)  # torch has no getter for it.
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        _end_openmp_threads()
        torch.set_flush_denormal(True)
        torch.set_num_threads(threads)
        torch.set_default_dtype(torch.float32)
        _use_full_float32(stack)
        if torch.get_default_device().type != "cpu":  # Entering this context slows every operation.
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(threadpoolctl.threadpool_limits(threads, user_api="blas"))
        stack.enter_context(callers_generators_kept())
        if device.type == "cuda":
            stack.callback(_restore_cuda_generator, torch.cuda.get_rng_state())
        stack.enter_context(torch.inference_mode(False))  # This also turns gradients on.
        # Only the outermost autocast block clears torch's cache, so every step would get the first weights.
        stack.enter_context(torch.autocast(device.type, enabled=False, cache_enabled=False))
        yield


def _restore_cuda_generator(state: torch.Tensor) -> None:
    with suppress(RuntimeError):  # After a CUDA error this fails too, and would hide the first error.
        torch.cuda.set_rng_state(state)


def _end_openmp_threads() -> None:
    """End OpenMP's threads, so that a new denormal setting takes effect.

    A thread keeps the denormal setting that it was started with. OpenMP starts new ones when needed.
    """
    for library in threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers:
        if hasattr(library.dynlib, "omp_pause_resource_all"):
            library.dynlib.omp_pause_resource_all(1)


def _use_full_float32(stack: ExitStack) -> None:
    """Use full float32 precision on the CPU, and have `stack` restore every precision flag.

    The trainer switches TF32 off on a GPU, so those flags only need restoring.
    """
    on_cpu = (backends.mkldnn.matmul, backends.mkldnn.conv)  # type: ignore[attr-defined]
    for operation in (*on_cpu, backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):  # type: ignore[attr-defined]
        stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
    # torch's older flags cannot be read if the caller has used `fp32_precision`.
    with suppress(RuntimeError):
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    with suppress(RuntimeError):
        stack.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
    for operation in on_cpu:
        operation.fp32_precision = "ieee"


def dedicate_to_training(threads: int) -> None:
    """Set the threads, denormals and memory allocator of a process that does nothing but train."""
    torch.set_num_threads(threads)
    # Weight decay shrinks unused weights to below 1e-38, which many processors multiply very slowly.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory. Otherwise every batch faults its memory in again from the kernel, page by page.
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 * _MEGABYTE)
        libc.mallopt(_TRIM_THRESHOLD, 512 * _MEGABYTE)

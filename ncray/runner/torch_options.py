"""Setting torch's process-wide options for training: for good in a Ray worker, or briefly in the caller."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import threadpoolctl
import torch
from torch import backends

from ncray.training.torch_state import torch_state_kept

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # glibc's codes for `mallopt`.
_MEGABYTE = 2**20


@contextmanager
def like_a_ray_worker(threads: int, device: torch.device) -> Iterator[None]:
    """Give this process a Ray worker's torch options within the block, then restore the caller's."""
    import scipy.linalg  # noqa: F401 (threadpoolctl can limit only a BLAS that is already loaded.)

    with ExitStack() as stack:
        stack.callback(_end_openmp_threads)
        if device.type == "cuda":
            torch.cuda.init()  # Only then is there a generator to keep.
        stack.enter_context(torch_state_kept())
        _end_openmp_threads()
        torch.set_flush_denormal(True)
        torch.set_num_threads(threads)
        torch.set_default_dtype(torch.float32)
        # The trainer switches TF32 off on a GPU.
        for operation in (backends.mkldnn.matmul, backends.mkldnn.conv):  # type: ignore[attr-defined]
            operation.fp32_precision = "ieee"
        if torch.get_default_device().type != "cpu":  # Entering this context slows every operation.
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(threadpoolctl.threadpool_limits(threads, user_api="blas"))
        stack.enter_context(torch.inference_mode(False))  # This also turns gradients on.
        # Only the outermost autocast block clears torch's cache, so every step would get the first weights.
        stack.enter_context(torch.autocast(device.type, enabled=False, cache_enabled=False))
        yield


def _end_openmp_threads() -> None:
    """End OpenMP's threads, so that a new denormal setting takes effect.

    A thread keeps the denormal setting that it was started with. OpenMP starts new ones when needed.
    """
    for library in threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers:
        if hasattr(library.dynlib, "omp_pause_resource_all"):
            library.dynlib.omp_pause_resource_all(1)


def dedicate_to_training(threads: int) -> None:
    """Set the threads, denormals and memory allocator of a process that does nothing but train."""
    torch.set_num_threads(threads)
    threadpoolctl.threadpool_limits(threads, user_api="blas")
    # Weight decay shrinks unused weights to below 1e-38, which many processors multiply very slowly.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory. Otherwise every batch faults its memory in again from the kernel, page by page.
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 * _MEGABYTE)
        libc.mallopt(_TRIM_THRESHOLD, 512 * _MEGABYTE)
        # Ray Train trains in a thread. A thread's memory comes in heaps of this size, which glibc gives back
        # as soon as they are empty, whatever the threshold.
        libc.mallopt(_TOP_PAD, 64 * _MEGABYTE)

"""Process-wide settings that speed up training on a CPU. Use them only in processes that ncray owns."""

import ctypes
import platform

import torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # These are glibc's codes for `mallopt`.
_MEGABYTE = 2**20


def dedicate_to_training(threads: int) -> None:
    torch.set_num_threads(threads)
    # Weight decay shrinks unused weights to below 1e-38, which many processors multiply very slowly.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory. Otherwise every batch faults its memory in again from the kernel, page by page.
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 * _MEGABYTE)
        libc.mallopt(_TRIM_THRESHOLD, 512 * _MEGABYTE)

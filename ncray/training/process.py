"""Settings of a whole process that speed up training on a CPU. For ncray's own workers, never a user's."""

import ctypes
import platform

import torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for them
_MEGABYTE = 2**20


def dedicate_to_training(threads: int) -> None:
    torch.set_num_threads(threads)
    # Weight decay wears unused weights down to below 1e-38, where many processors multiply slowly.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # Or each batch's memory goes back to the kernel, and the next one faults it in page by page.
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 * _MEGABYTE)
        libc.mallopt(_TRIM_THRESHOLD, 512 * _MEGABYTE)

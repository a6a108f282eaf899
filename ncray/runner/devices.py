"""Checking that a reserved GPU really exists, and freeing its memory between trials."""

import gc
from pathlib import Path

from ncray.core.errors import RunnerError

_NVIDIA = "0x10de"


def gpu_is_real() -> bool:
    """False if Ray was started with GPUs that the machine lacks, as it is when testing a cluster set-up."""
    import torch

    if torch.cuda.is_available():
        return True
    if any(path.read_text().strip() == _NVIDIA for path in Path("/sys/bus/pci/devices").glob("*/vendor")):
        raise RunnerError(
            f"torch {torch.__version__} cannot use the NVIDIA GPU. Is its driver missing or too old?"
        )
    return False


def free_gpu_memory() -> None:
    """The next trial decides by the free memory whether its images can stay on the GPU."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()

"""Whether a GPU that Ray has reserved is there to compute on."""

from pathlib import Path

from ncray.core.errors import RunnerError

_NVIDIA = "0x10de"


def gpu_is_real() -> bool:
    """False where Ray was told of GPUs that the machine lacks, as when trying out a set-up."""
    import torch

    if torch.cuda.is_available():
        return True
    if any(path.read_text().strip() == _NVIDIA for path in Path("/sys/bus/pci/devices").glob("*/vendor")):
        raise RunnerError(
            f"torch {torch.__version__} cannot use the NVIDIA GPU. Is its driver missing or too old?"
        )
    return False

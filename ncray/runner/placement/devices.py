"""Checking that a reserved GPU exists and works, and freeing its memory between trials.

torch is imported inside the functions, because Ray also loads this module in processes that never train.
"""

import gc
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ncray.core.errors import InputError, RunnerError, first_line, is_out_of_gpu_memory

_NVIDIA = "0x10de"
_LEAST_DRIVER = {"12": 525, "13": 580}  # By the major version of CUDA.
_ANOTHER_BUILD = "pytorch.org/get-started lists the builds"
# cuBLAS and cuDNN may report a full GPU so. A GPU in exclusive mode is "busy" for a second process.
_CROWDED = re.compile(
    "STATUS_NOT_INITIALIZED|CUDNN_STATUS_INTERNAL_ERROR|unable to find an engine|busy or unavailable"
)


def is_crowded(error: Exception) -> bool:
    """Whether this error may only mean that other processes have filled the GPU."""
    return is_out_of_gpu_memory(error) or (
        isinstance(error, RuntimeError) and bool(_CROWDED.search(str(error)))
    )


def hide_gpus() -> None:
    """Keep this process off every GPU. Call it before torch has looked for any.

    Ray lets a worker without a GPU see them all, and torch's optimisers would open a context on the first.
    """
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def gpu_is_real() -> bool:
    """Whether this machine has a GPU. Raises `RunnerError` if it has one that torch cannot use.

    Ray may have been started with GPUs that the machine lacks, as it is when testing a cluster set-up.
    """
    import torch

    if torch.cuda.is_available():
        return True
    vendors = Path("/sys/bus/pci/devices").glob("*/vendor")
    if torch.cuda.device_count() or any(path.read_text().strip() == _NVIDIA for path in vendors):
        raise RunnerError(driver_mismatch(torch.__version__, torch.version.cuda))
    return False


def check_gpus(only_current: bool = False) -> None:
    """Run small kernels of torch, cuBLAS and cuDNN on each kind of GPU. Raises `InputError` if one fails."""
    import torch

    if not torch.cuda.is_available():
        raise InputError(driver_mismatch(torch.__version__, torch.version.cuda))
    passed = set()
    for gpu in [torch.cuda.current_device()] if only_current else range(torch.cuda.device_count()):
        name = torch.cuda.get_device_name(gpu)
        if name in passed:
            continue
        try:
            ones = torch.ones(2, 2, 4, 4, device=f"cuda:{gpu}")
            torch.conv2d(ones @ ones, ones).cpu()
            passed.add(name)
        except RuntimeError as error:
            if not is_crowded(error):  # Another job may hold a card that this run will never be given.
                capability, built_for = torch.cuda.get_device_capability(gpu), torch.cuda.get_arch_list()
                raise InputError(kernel_fault(error, name, capability, built_for)) from None


def driver_mismatch(torch_version: str, cuda: str | None) -> str:
    """Return a message that says why this build of torch cannot use the GPU, and what to install."""
    if cuda is None:
        return f"torch {torch_version} is built without CUDA. Install it with CUDA: {_ANOTHER_BUILD}."
    least = _LEAST_DRIVER.get(cuda.partition(".")[0])
    driver = f"NVIDIA's driver {least} or later" if least else "an NVIDIA driver that supports it"
    return (
        f"torch {torch_version} cannot use the GPU. It is built for CUDA {cuda}, which needs {driver}. "
        f"Update the driver, or install torch for the CUDA version that `nvidia-smi` shows: {_ANOTHER_BUILD}."
    )


def kernel_fault(error: Exception, name: str, capability: tuple[int, int], built_for: Iterable[str]) -> str:
    """Return a message that says why a test kernel failed on the GPU `name`."""
    if "no kernel image" in str(error):
        return (
            f"the {name} has the architecture sm_{capability[0]}{capability[1]}, and this torch is built for "
            f"{', '.join(built_for)}. Install a build that includes it: {_ANOTHER_BUILD}."
        )
    return (
        f"a test kernel failed on the {name} ({first_line(error)}). See in `nvidia-smi` whether the GPU is "
        "healthy, or set resources.gpus_per_worker=0 to train on CPUs."
    )


def free_gpu_memory() -> None:
    """Release the GPU memory that torch has cached.

    The next trial decides by the free memory whether its images can stay on the GPU.
    """
    import torch

    gc.collect()
    with suppress(RuntimeError):  # After a CUDA error, every later call fails too.
        torch.cuda.empty_cache()

"""The device that benchmarks run on. With SIMULATED_GPU=1 it is the tests' simulated GPU, at tiny sizes.

That shows that a benchmark runs to its end, and its times mean nothing.
"""

import atexit
import importlib
import os
import sys
from contextlib import ExitStack
from pathlib import Path

import torch

IS_SIMULATED = os.environ.get("SIMULATED_GPU") == "1"
if IS_SIMULATED:
    sys.path.append(str(Path(__file__).parents[1]))
    _simulation = ExitStack()
    _simulation.enter_context(importlib.import_module("tests.support.simulated_gpu").simulated_gpu())
    atexit.register(_simulation.close)

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")
LOADER_PROCESSES = min((os.cpu_count() or 1) - 1, 15) if GPU and not IS_SIMULATED else 0

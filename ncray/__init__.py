"""Sweeps of debiasing methods, with Neural Collapse metrics.

Only `ncray.cli.main` and the names in `__all__` here, in `ncray.metrics` and in `ncray.plugin` are public.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from ncray.core.errors import InputError
from ncray.core.versions import __version__ as __version__

if sys.platform == "win32":
    sys.exit("ncray needs Linux or macOS. On Windows, install and run it in WSL.")

if TYPE_CHECKING:
    from ncray import metrics
    from ncray.api import run
    from ncray.results import Results, load
    from ncray.training.load_model import Model, load_model

__all__ = ["InputError", "Model", "Results", "load", "load_model", "metrics", "run"]

# Each name's module. It is imported on first use, so that `--help` waits for neither torch nor pandas.
_HOMES = {
    "run": "ncray.api",
    "load": "ncray.results",
    "Results": "ncray.results",
    "load_model": "ncray.training.load_model",
    "Model": "ncray.training.load_model",
}


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return importlib.import_module("ncray.metrics")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'ncray' has no attribute {name!r}")

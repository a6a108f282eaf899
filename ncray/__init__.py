"""Sweeps of debiasing methods, with Neural Collapse metrics.

Public: the names in `__all__` here, in `ncray.metrics` and in `ncray.plugin`. Every other module is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ncray._errors import InputError

if TYPE_CHECKING:
    from ncray import metrics
    from ncray._launch import run
    from ncray._trained import Model, load_model
    from ncray.report.results import Results, load

__version__ = "0.1.0"
__all__ = ["InputError", "Model", "Results", "load", "load_model", "metrics", "run"]

# Imported on first use, so that `ncray --help` waits for neither torch nor pandas.
_HOMES = {
    "run": "ncray._launch",
    "load": "ncray.report.results",
    "Results": "ncray.report.results",
    "load_model": "ncray._trained",
    "Model": "ncray._trained",
}


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return importlib.import_module("ncray.metrics")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'ncray' has no attribute {name!r}")

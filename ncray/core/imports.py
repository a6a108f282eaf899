"""Importing large libraries without Python's garbage collector, which takes a fifth of their time."""

import gc
import importlib
import sys


def import_quickly(*modules: str) -> None:
    """Import the modules, and keep all that then exists out of later collections.

    Those objects are never collected, so call this only as a process of ncray's own starts.
    """
    if all(name in sys.modules for name in modules):
        return
    gc.disable()
    try:
        for name in modules:
            importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()

"""Noticing which weights files a plug-in's code reads, wherever their paths come from."""

import functools
import io
import os
import site
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ncray.core.errors import MissingData
from ncray.core.options import Component, ComponentConfig

# Plug-ins are imported from folders named like this, whose files are hashed already.
COPIES = "ncray-plugins"
_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".npy", ".npz", ".pkl", ".pickle", ".joblib")
# Functions that open their files outside Python, or are given open ones. True marks one that only reads.
_OPENERS = (
    (safetensors, "safe_open", True),
    (safetensors.torch, "safe_open", True),
    (torch, "load", True),
    (torch.jit, "load", True),
    (torch, "save", False),
)
_watching: list[dict[Path, bool]] = []  # Each maps the files that were opened to whether they were only read.


def user_files(component: Component | type[Component], entry: ComponentConfig) -> Iterator[Path]:
    """The files that a component's `UserPath` options name. A folder stands for its unhidden files."""
    for path in map(Path, component.user_paths(entry).values()):
        if not path.exists():
            raise MissingData(f"The file {path} is missing.")
        inside = (file for file in path.rglob("*") if "/." not in f"/{file.relative_to(path)}")
        yield from (file.resolve() for file in (path, *sorted(inside)) if file.is_file())


@contextmanager
def weights_read(written: set[Path] | None = None) -> Iterator[list[Path]]:
    """Yield a list that, after the block, holds the weights files that the block read and did not write.

    A file that an inner block opens counts only for that block. `written` collects the files that several
    blocks write, which none of them then lists.
    """
    written = set() if written is None else written
    _add_hook()
    files: list[Path] = []
    _watching.append({})
    try:
        with ExitStack() as stack:
            for module, name, only_reads in _OPENERS:
                stack.callback(setattr, module, name, opener := getattr(module, name))
                setattr(module, name, _noting(opener, only_reads))
            yield files
    finally:
        libraries = [
            Path(folder).resolve() for folder in (*site.getsitepackages(), site.getusersitepackages())
        ]
        opened = _watching.pop()
        written.update(path.resolve() for path, only_read in opened.items() if not only_read)
        read = (path.resolve() for path in opened if os.path.isfile(path) and path.resolve() not in written)
        outside_libraries = (
            path for path in dict.fromkeys(read) if not any(map(path.is_relative_to, libraries))
        )
        files += (
            path for path in outside_libraries if not any(part.startswith(COPIES) for part in path.parts)
        )


@functools.cache  # A hook cannot be removed, so one serves every block.
def _add_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _watching and isinstance(arguments[0], str | os.PathLike):
        path, writes = Path(arguments[0]), arguments[2] & (os.O_WRONLY | os.O_RDWR)
        frames = traceback.walk_stack(sys._getframe())
        by_torch = any(frame.f_code is torch.serialization.load.__code__ for frame, _ in frames)
        if writes or path.suffix.lower() in _SUFFIXES or (by_torch and path.suffix not in (".py", ".pyc")):
            _note(path, only_read=not writes)


def _noting(opener: Callable[..., Any], only_reads: bool) -> Callable[..., Any]:
    @functools.wraps(opener, updated=())
    def noting(*arguments: Any, **keywords: Any) -> Any:
        for argument in (*arguments, *keywords.values()) if _watching else ():
            path = getattr(argument, "name", None) if isinstance(argument, io.IOBase) else argument
            if isinstance(path, str | os.PathLike):
                _note(Path(path), only_reads)
        return opener(*arguments, **keywords)

    return noting


def _note(path: Path, only_read: bool) -> None:
    _watching[-1][path] = only_read and _watching[-1].get(path, True)

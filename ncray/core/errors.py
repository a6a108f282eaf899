"""The errors that ncray explains to the user in one message, and the exit statuses."""

import difflib
import re
from collections.abc import Iterable

SOME_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130  # The command's exit statuses.


class InputError(ValueError):
    """Something that the user must fix, most often bad input. The message names the cause."""


class MissingData(InputError):
    """Data or weights were not found. A run stops at this error, and a dry run only lists it."""


class Unreachable(InputError):
    """The cluster that the user named does not answer."""


class TrialError(RuntimeError):
    """A trial cannot go on, and would fail in the same way if it were retried."""


class Diverged(TrialError):
    """The loss or the outputs are no longer finite."""


class SpeedUpFailed(RuntimeError):
    """A faster way of training on a GPU has gone wrong. The trial can go on by the plain path."""


class RunnerError(RuntimeError):
    """Ray, a node or the storage has failed, and trials are left unfinished."""


class Stopped(Exception):
    """The sweep has saved its checkpoints and stopped, as it was asked to."""


def first_line(error: BaseException) -> str:
    """The error's type and the first line of its message."""
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}".removesuffix(": ")


def unknown(what: str, given: object, valid: Iterable[str]) -> str:
    """The message for a misspelt name. It suggests the nearest valid names, or else lists them all."""
    names = sorted(valid)
    lowered = {name.lower(): name for name in names}
    near = [lowered[name] for name in difflib.get_close_matches(str(given).lower(), lowered, n=3)]
    if near:
        return f"unknown {what} {given!r}. Did you mean {' or '.join(near)}?"
    return f"unknown {what} {given!r}. Valid: {', '.join(names) or 'none'}."


def is_out_of_gpu_memory(error: Exception) -> bool:
    """Whether torch, cuBLAS or cuDNN has found the GPU full."""
    return isinstance(error, RuntimeError) and bool(
        re.search("out of memory|ALLOC(ATION)?_FAILED", str(error))
    )

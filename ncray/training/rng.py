"""The process-wide random generators, which layers, libraries and plug-ins draw from."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor

from ncray.core.seeds import derive_seed
from ncray.plugin.setup import Setup


def seed_globally(seed: int, *purpose: str | int) -> None:
    torch.manual_seed(derive_seed(seed, *purpose))
    seed_numpy_and_python(seed, *purpose)


def seed_on_the_cpu(seed: int, *purpose: str | int) -> None:
    """Like `seed_globally`, but the generators of the caller's GPUs stay as they are."""
    torch.default_generator.manual_seed(derive_seed(seed, *purpose))
    seed_numpy_and_python(seed, *purpose)


def seed_numpy_and_python(seed: int, *purpose: str | int) -> None:
    np.random.seed(derive_seed(seed, "numpy", *purpose))
    random.seed(derive_seed(seed, "python", *purpose))


@contextmanager
def callers_generators_kept() -> Iterator[None]:
    """Restore the global generators of Python, NumPy and torch's CPU when the block ends."""
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(random.setstate, random.getstate())
        yield


def torch_generators(setup: Setup) -> dict[str, torch.Generator]:
    """Return the torch generators that a checkpoint must hold, by name.

    A method may draw from them between two epochs' steps.
    """
    generators = {"global": torch.default_generator, f"method on {setup.device.type}": setup.random}
    if setup.device.type == "cuda":
        generators["global on cuda"] = torch.cuda.default_generators[torch.cuda.current_device()]
    return generators


def states(setup: Setup) -> dict[str, Tensor]:
    return {name: generator.get_state() for name, generator in torch_generators(setup).items()}


def restore(setup: Setup, saved: dict[str, Tensor]) -> None:
    for name, generator in torch_generators(setup).items():
        if name in saved:  # The checkpoint may be from another kind of device.
            generator.set_state(saved[name])

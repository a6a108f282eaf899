"""What a plug-in holds besides its parameters and buffers: saving what can be, and noticing the rest."""

import hashlib
import inspect
import pickle
import random
import re
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves, tree_map_only

from ncray.core.distributed import DistributedContext
from ncray.core.options import Options, is_built_in
from ncray.data.batches import BatchSource
from ncray.models.encoder import Encoder, Wrapper
from ncray.optim.optimiser import Optimiser
from ncray.plugin.method import Method, Phase
from ncray.plugin.setup import Setup
from ncray.training.checkpoints import without_numpy

_NCRAYS = (Setup, Phase, Options, BatchSource, DistributedContext)
_NOT_OPENED = (Tensor, type, ModuleType, random.Random)
_OF_EVERY_MODULE = set(vars(nn.Module()))
_DEEPEST = 4
_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size)


class ExtraState:
    """The state that a plug-in's method holds outside its parameters and buffers.

    Make this right after the method. Only what the method holds by then exists when a trial resumes.
    """

    def __init__(self, method: Method) -> None:
        self._method = method
        self._saved = {path: part for path, part in self._parts() if _has_state(part)}
        self._first = self._fingerprints()
        self._changed: set[str] = set()  # Attributes that differ from what `__init__` made.

    @property
    def unsaved(self) -> set[str]:
        """The changed attributes that no checkpoint can hold."""
        return self._changed - self._values().keys()

    def optimizers(self) -> list[Optimizer]:
        """List the torch optimisers that the method holds, apart from those that `setup` made."""
        return [part for _, part in self._parts() if isinstance(part, Optimizer)]

    def notice_changes(self) -> None:
        """Note which attributes have changed since the method was built."""
        now = self._fingerprints()
        changed = {path for path in now.keys() | self._first.keys() if now.get(path) != self._first.get(path)}
        changed |= self._saved.keys() - self._states().keys()
        self._changed |= set(map(_attribute, changed))

    def state_dict(self) -> dict[str, Any]:
        trained = {name: weight.requires_grad for name, weight in self._method.named_parameters()}
        values = self._values()
        return {
            "states": self._states(),
            "values": values,
            "on_cpu": [tensor.is_cpu for tensor in _tensors_in(values)],
            "unsaved": sorted(self.unsaved),
            "requires_grad": trained,
        }

    def is_whole(self, state: dict[str, Any]) -> bool:
        """Whether a trial that resumed from this state would go on as an unbroken one."""
        states, values = state["states"], state["values"]
        return not state["unsaved"] and all(
            path in states or _attribute(path) in values for path in self._saved
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        def on_its_device(tensor: Tensor) -> Tensor:
            return tensor if next(on_cpu) else tensor.to(self._method.setup.device)

        states, on_cpu = state["states"], iter(state["on_cpu"])
        for name, is_trained in state["requires_grad"].items():
            self._method.get_parameter(name).requires_grad_(is_trained)
        values = tree_map_only(Tensor, on_its_device, state["values"])
        for name, value in values.items():
            setattr(*self._place(name), value)
        self._changed = set(values)
        # Inner objects come first, because a wrapper such as SAM ties itself to its optimiser on loading.
        for path, part in reversed(self._saved.items()):
            if path in states and isinstance(part, torch.Generator):
                with suppress(RuntimeError):  # The checkpoint may be from another kind of device.
                    part.set_state(states[path])
            elif path in states:
                part.load_state_dict(states[path])

    def _place(self, name: str) -> tuple[nn.Module, str]:
        module, _, attribute = name.rpartition(".")
        return self._method.get_submodule(module), attribute

    def _values(self) -> dict[str, Any]:
        """Return the changed attributes that hold only numbers, text and tensors, however nested.

        An attribute that shares a tensor with the model is left out.
        """
        of_model = {_address(each) for each in self._method.state_dict().values() if isinstance(each, Tensor)}
        values = {}
        for name in sorted(self._changed):
            with suppress(AttributeError):  # It has been deleted, or is the transform.
                value = without_numpy(getattr(*self._place(name)))
                if _loads_safely(value) and not of_model & set(map(_address, _tensors_in(value))):
                    values[name] = tree_map_only(Tensor, Tensor.detach, value)
        return values

    def _states(self) -> dict[str, Any]:
        """Return the state of each object made in `__init__`.

        Skip objects that were replaced later, since a resumed trial could not load them.
        """
        now = dict(self._parts())
        states = {path: _state_of(part) for path, part in self._saved.items() if now.get(path) is part}
        return {path: state for path, state in states.items() if _loads_safely(state)}

    def _fingerprints(self) -> dict[str, object]:
        saved = {_address(each) for each in self._method.state_dict().values() if isinstance(each, Tensor)}
        parts = dict(self._parts())
        for module in (part for part in parts.values() if isinstance(part, nn.Module)):
            saved |= {_address(each) for each in module.state_dict().values() if isinstance(each, Tensor)}
        return {
            path: "saved" if isinstance(part, Tensor) and _address(part) in saved else _fingerprint(part)
            for path, part in parts.items()
        }

    def _parts(self) -> Iterator[tuple[str, Any]]:
        """Each value that the method or its layers hold, by its path."""
        method, transform = self._method, self._method.setup.train.transform
        seen = {
            id(each)
            for each in (*method.modules(), *(optimiser.optimizer for optimiser in method.setup.optimisers))
        }
        # A `Wrapper` is ncray's, but the encoder inside it may be a plug-in's.
        encoders = (
            part for part in method.modules() if isinstance(part, Encoder) and not isinstance(part, Wrapper)
        )
        known = {layer for part in encoders if is_built_in(type(part)) for layer in part.modules()}
        for prefix, module in method.named_modules():
            if module not in known and not isinstance(module, Wrapper):
                # Spectral and weight normalisation work out `weight` anew from these.
                derived = {
                    re.sub("_(orig|v)$", "", name) for name, _ in module.named_parameters(recurse=False)
                }
                skipped = _OF_EVERY_MODULE | derived
                attributes = {name: value for name, value in vars(module).items() if name not in skipped}
                for name, value in (attributes | dict(module.named_buffers(recurse=False))).items():
                    yield from _within(f"{prefix}.{name}".removeprefix("."), value, seen)
        if transform:
            yield from _within("transform", transform, seen)


def _attribute(path: str) -> str:
    return path.partition("[")[0]


def _tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def _within(path: str, value: Any, seen: set[int], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the values nested in `value`, by their paths. ncray's objects are not opened."""
    if id(value) in seen or isinstance(value, _NCRAYS):
        return
    if isinstance(value, Optimiser):  # It is saved elsewhere, but the attribute may come to name another.
        yield path, id(value)
        return
    inner: Any = None
    if _has_state(value):
        seen.add(id(value))
        yield path, value
        inner = [(name, part) for name, part in getattr(value, "__dict__", {}).items() if _has_state(part)]
    elif isinstance(value, Mapping):
        inner = value.items()
    elif isinstance(value, list | tuple | deque):
        inner = enumerate(value)
    elif not isinstance(value, _NOT_OPENED) and getattr(value, "__dict__", None):
        inner = vars(value).items()
    if inner is None or (depth >= _DEEPEST and not _has_state(value)):
        yield path, value
    else:
        for key, item in inner:
            yield from _within(f"{path}[{key}]", item, seen, depth + 1)


def _has_state(value: Any) -> bool:
    has_both = all(hasattr(type(value), name) for name in ("state_dict", "load_state_dict"))
    return has_both or isinstance(value, torch.Generator)


def _state_of(part: Any) -> Any:
    state = part.get_state() if isinstance(part, torch.Generator) else part.state_dict()
    return without_numpy(state)


def _loads_safely(state: Any) -> bool:
    """Whether a checkpoint can hold this state.

    Checkpoints are read without running code, so they can hold only these types.
    """
    if type(state) in (dict, OrderedDict, Counter):
        return all(map(_loads_safely, (*state, *state.values())))
    if type(state) in (list, tuple, set):
        return all(map(_loads_safely, state))
    return type(state) in (*_PLAIN, Tensor, nn.Parameter)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


def _fingerprint(value: Any) -> object:
    if _has_state(value):
        return id(value)
    if inspect.isroutine(value):  # A bound method's pickle holds its whole object.
        return getattr(value, "__name__", None)
    try:
        if isinstance(value, Tensor):  # A tensor's pickle holds its address.
            value = value.detach().cpu().to_dense().reshape(-1).contiguous().view(torch.uint8).numpy()
        return hashlib.sha256(pickle.dumps(value)).digest()
    except Exception:  # Any object may refuse to be pickled, with any exception.
        return object() if isinstance(value, Iterator) else type(value)  # An iterator counts as changed.

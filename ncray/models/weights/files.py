"""Finding a network's weights in a file as training scripts and model hubs save it, without running code."""

import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ncray.core.errors import InputError, unknown

_DEEPEST = 4
# Scripts save these beside the weights. Each is read as a stand-in, which holds no code.
_SETTINGS = (
    *("argparse.Namespace", "types.SimpleNamespace", "easydict.EasyDict", "yacs.config.CfgNode"),
    *(
        "collections.defaultdict",
        "builtins.dict",
        "builtins.list",
        "builtins.int",
        "builtins.float",
        "typing.Any",
    ),
    *("omegaconf.dictconfig.DictConfig", "omegaconf.listconfig.ListConfig", "omegaconf.nodes.AnyNode"),
    *("omegaconf.base.ContainerMetadata", "omegaconf.base.Metadata"),
)
_VALUES = (
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *("numpy.dtype", "numpy.ndarray", "datetime.datetime", "datetime.timedelta", "builtins.range"),
    *("datetime.date", "datetime.timezone", "torch.torch_version.TorchVersion"),
    *(f"pathlib{inner}.{name}Path" for inner in ("", "._local") for name in ("Posix", "Windows")),
)


class _Value:
    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


class _Settings:
    def __new__(cls, *_: object) -> Any:
        return OrderedDict()  # torch's unpickler sets items and attributes only on this type.


def read_weights(path: Path, wanted: dict[str, Tensor], network: str | None = None) -> dict[str, Tensor]:
    """Read the `wanted` weights, under any keys and prefixes. `network` chooses among several sets."""
    saved = dict(_tensors(_load(path)))
    first = next(iter(wanted))
    prefixes = [name.removesuffix(first) for name in saved if f".{name}".endswith(f".{first}")]
    faults = {prefix: _misfit(saved, prefix, wanted) for prefix in prefixes}
    networks = {
        prefix.removesuffix("."): {name: saved[prefix + name] for name in wanted if prefix + name in saved}
        for prefix, fault in faults.items()
        if fault is None
    }
    if not networks:
        odd = min(filter(None, faults.values()), key=len, default=first)
        raise InputError(f"{path} holds another model's weights: {odd} does not fit")
    chosen = [state for name, state in networks.items() if network is None or f".{network}." in f".{name}."]
    if not chosen:
        raise InputError(f"{path}: {unknown('network', network, networks)}")
    weights, *others = [networks[network]] if network in networks else chosen
    if any(
        not torch.equal(other.get(name, tensor), tensor)
        for other in others
        for name, tensor in weights.items()
    ):
        raise InputError(
            f"{path} holds several such networks: {', '.join(map(repr, networks))}. "
            "Choose one with `network` beside `pretrained`."
        )
    return wanted | weights


def _load(path: Path) -> Any:
    stand_ins: list[Any] = [*((_Settings, name) for name in _SETTINGS), *((_Value, name) for name in _VALUES)]
    stand_ins.append((lambda *_: [], "collections.deque"))
    try:
        if path.suffix.lower() == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise any exception.
        if named := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise InputError(
                f"{path} refers to {named[1]}, and so could run code. Save only the `state_dict()`."
            ) from None
        raise InputError(
            f"{path} is damaged, or is neither a torch.save file nor a .safetensors file. "
            "TorchScript, ONNX, Keras and a `pickle_protocol` above 3 cannot be read."
        ) from None


def _tensors(saved: Any, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    """Each tensor, under the keys above it joined by full stops."""
    if isinstance(saved, Tensor):
        yield prefix.removesuffix("."), saved
    elif isinstance(saved, Mapping | list | tuple) and depth < _DEEPEST:
        for key, value in saved.items() if isinstance(saved, Mapping) else enumerate(saved):
            yield from _tensors(value, f"{prefix}{key}.", depth + 1)


def _misfit(saved: dict[str, Tensor], prefix: str, wanted: dict[str, Tensor]) -> str | None:
    """A weight that is absent, misshapen, or extra within one of the network's parts. Heads may be extra."""
    for name, weight in wanted.items():
        is_optional = name.endswith("num_batches_tracked")  # Files from old versions of torch lack these.
        if not is_optional and getattr(saved.get(prefix + name), "shape", None) != weight.shape:
            return prefix + name
    parts = tuple({f"{prefix}{name.partition('.')[0]}." for name in wanted if not name.startswith("head")})
    extra = (name for name in saved if name.startswith(parts) and name.removeprefix(prefix) not in wanted)
    return next(extra, None)

"""Reading a sweep file, and merging its blocks and `--set` overrides with its top level."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ncray.config.train import Train
from ncray.core.errors import InputError, unknown
from ncray.core.files import as_text
from ncray.core.locations import user_path
from ncray.core.options import canonical
from ncray.sweep import yaml_text
from ncray.sweep.search.distributions import kind_of
from ncray.sweep.shipped import shipped_sweeps
from ncray.training.plugins.loader import with_helpers
from ncray.training.plugins.source import PluginCode

SweepSource = str | os.PathLike[str] | Mapping[str, Any]

SECTIONS = ("train", "early_stopping", "select", "metrics", "resources", "keep")
PER_DATASET = ("bias_ratios", "recipe", "validation")  # These may stand in a dataset's entry too.
_BLOCK_KEYS = ("name", "datasets", "methods", "seeds", "search", "tuned", "guesser", *PER_DATASET, *SECTIONS)
_OWN_KEYS = ("name", "names", "order", "blocks", "plugins")  # These cannot stand in a block.
_SCORING_KEYS = ("headline", "operating_point")  # Top level only, and every block gets them.
_TOP_KEYS = tuple(dict.fromkeys((*_BLOCK_KEYS, *_OWN_KEYS, *_SCORING_KEYS)))
# `merge` replaces these settings whole, because a mixture of two values would mean something else.
_WHOLE = ("operating_point", "audit", "labels", "groups")
_VALUE_OR_MAPPING = ("path", "images", "split", "separator")  # Here a single value is no component's name.
_LARGEST_FILE = 1_000_000


@dataclass(frozen=True)
class Sweep:
    """A sweep file and its `--set` overrides, before the grid is expanded."""

    name: str
    base: Path  # Relative paths in the sweep start at this folder.
    plugins: list[PluginCode]
    _top: dict[str, Any]
    _blocks: list[dict[str, Any]]
    _overrides: list[dict[str, Any]]
    names: dict[str, str] = field(default_factory=dict)  # Reports show these in place of the usual names.
    order: list[str] = field(default_factory=list)  # The order of the tables' columns.

    @property
    def as_written(self) -> list[dict[str, Any]]:
        """The settings of the file and of `--set`, before any has replaced another."""
        return [self._top, *self._blocks, *self._overrides]

    @property
    def overrides_data(self) -> bool:
        """Whether `--set` changes `datasets`."""
        return any("datasets" in override for override in self._overrides)

    def blocks(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each block's name and its merged settings. `--set` overrides everything else."""
        for written in self._blocks:
            block = merge(self._top, written)
            for override in self._overrides:
                block = merge(block, override)
                block["datasets"] = _without(block.get("datasets"), override.keys() & set(PER_DATASET))
            yield str(block.pop("name", None) or ""), block

    def is_written_in(self, path: Path) -> bool:
        """Whether the file holds this sweep's blocks or, if it has no blocks, this sweep's settings."""
        with suppress(InputError):
            written = _read_file(path)
            if isinstance(written, dict) and "blocks" in written:
                return written["blocks"] == self._blocks
            return isinstance(written, dict) and self._top.items() <= written.items()
        return False

    def packed(self, folder: Path) -> dict[str, Any]:
        """The sweep as JSON data, for another process or machine. Its plug-ins are copied into `folder`."""
        for code in self.plugins:
            code.copy_into(folder)
        settings = [self._top, self._blocks, self._overrides, self.names, self.order]
        return {"name": self.name, "plugins": [code.place for code in self.plugins], "settings": settings}

    @classmethod
    def unpacked(cls, packed: dict[str, Any], folder: Path, base: Path) -> Self:
        """Rebuild a sweep from the result of `packed`."""
        return cls(
            packed["name"], base, PluginCode.from_copies(folder, packed["plugins"]), *packed["settings"]
        )


def read(source: SweepSource, assignments: Sequence[str] = ()) -> Sweep:
    """Read a sweep from a file, a shipped sweep's name or a mapping. `assignments` are those of `--set`."""
    if isinstance(source, Mapping):
        top, path = _plain(source), Path("sweep")
    else:
        path = _locate(user_path(source))
        top = _read_file(path)
    top, name, plugins_base = _checked(top, _TOP_KEYS, "the sweep"), path.stem, path.parent
    overrides = [
        _checked(assignment(text), _TOP_KEYS, f"--set {text.partition('=')[0]}") for text in assignments
    ]
    sweep_wide = {key: top.pop(key, None) for key in _OWN_KEYS}
    names = _display_names(sweep_wide.pop("names"))
    for override in overrides:
        names |= _display_names(override.pop("names", None))
        if "plugins" in override:
            plugins_base = Path()  # A path on the command line is relative to the current folder.
        sweep_wide |= {key: override.pop(key) for key in sweep_wide if key in override}

    if sweep_wide["name"] is not None:
        name = str(sweep_wide["name"])
    suits_a_folder = re.fullmatch(r"[^/\\\x00-\x1f]{1,100}", name) and name not in (".", "..")
    if isinstance(sweep_wide["name"], list | dict) or not suits_a_folder:
        raise InputError(f"name: {name!r} cannot be a folder's name")
    blocks = [{}] if sweep_wide["blocks"] is None else as_list(sweep_wide["blocks"], "blocks")
    blocks = [_checked(block, _BLOCK_KEYS, f"block {number}") for number, block in enumerate(blocks, 1)]
    listed = as_list(sweep_wide["plugins"], "plugins") if sweep_wide["plugins"] else []
    plugins = [PluginCode.find(str(entry), plugins_base, sweep_file=path) for entry in listed]
    order = list(map(str, as_list(sweep_wide["order"], "order"))) if sweep_wide["order"] else []
    return Sweep(name, path.parent, with_helpers(plugins), top, blocks, overrides, names, order)


def _display_names(given: Any) -> dict[str, str]:
    if not isinstance(given, dict | None):
        raise InputError("names should pair each name with a new one, as in `names: {etf_debias: Ours}`")
    for old, new in (given or {}).items():
        if not isinstance(new, str) or not new.strip():
            raise InputError(f"names.{old} should be text, got {new!r}. Put the new name in quotes.")
    return {str(old): " ".join(new.split()) for old, new in (given or {}).items()}


def merge(base: Any, over: Any) -> Any:
    """Return `base` overridden by `over`.

    Mappings merge by key, and other values are replaced. A mapping merges with each item of a list.
    """
    if kind_of(over) == "choice" and not kind_of(base) and not isinstance(base, list):
        # Merge each choice with `base`, so that it keeps the settings that it does not name.
        return {"choice": merge(base, next(iter(over.values())))}
    if kind_of(base) or kind_of(over):
        return over
    if isinstance(over, list):
        return over if isinstance(base, list) else [merge(base, item) for item in over]
    named = over.get("name") if isinstance(over, dict) else over
    if isinstance(base, list) and isinstance(over, dict) and named is None:
        return [None if item is None else merge(item, over) for item in base]
    if isinstance(base, str) and isinstance(over, dict):
        base = {"name": base}  # This lets an option be added to `model: resnet34`.
    if not isinstance(base, dict):
        return over
    same_part = "name" in base and _spelling(base["name"]) == _spelling(named)
    if not isinstance(over, dict):
        return base if same_part else over
    if named is not None and "name" in base and not same_part:
        return over  # Another model or schedule has other options, so the old ones are dropped.
    # A name or a list that is given for `datasets` or `methods` replaces the old list.
    lists = [key for key in ("datasets", "methods") if not isinstance(over.get(key, {}), dict)]
    lists += [key for key in _VALUE_OR_MAPPING if isinstance(base.get(key), str)]
    merged = {
        key: value if key in (*lists, *_WHOLE) else merge(base.get(key), value) for key, value in over.items()
    }
    if isinstance(base.get("where"), dict) and isinstance(over.get("where"), dict):
        merged["where"] = base["where"] | over["where"]
    return base | merged


def _spelling(name: object) -> str:
    return canonical(name).replace("_", "")


def as_list(value: Any, where: str) -> list[Any]:
    if value is None or value == []:
        raise InputError(f"{where} is empty. Give it at least one value.")
    return value if isinstance(value, list) else [value]


def _locate(path: Path) -> Path:
    shipped = shipped_sweeps()
    if os.path.isfile(path):
        return path
    name = str(path).removesuffix(".yaml")
    if name in shipped:
        return shipped[name]
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"there is no sweep file {path}")
    raise InputError(f"{path} is not a file, nor a shipped sweep: {unknown('name', name, shipped)}")


def _read_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > _LARGEST_FILE:
        raise InputError(f"{path} is over 1 MB, which is too large for a sweep file")
    try:
        text, _ = as_text(content)
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return yaml_text.parse(text, str(path))


def _checked(settings: Any, keys: Sequence[str], where: str) -> dict[str, Any]:
    if not isinstance(settings, dict):
        found = "it is empty" if settings is None else f"found {str(settings)[:40]!r}"
        raise InputError(f"{where} should hold settings such as `methods: [vanilla]`, but {found}")
    for key in settings:
        if key in Train.model_fields:
            raise InputError(f"{where}: unknown key {key!r}. Did you mean train.{key}?")
        if key in _TOP_KEYS and key not in keys:
            raise InputError(f"{where}: {key} applies to the whole sweep, so it belongs at the top level")
        if key not in keys:
            raise InputError(f"{where}: {unknown('key', key, keys)}")
    # A section whose lines are all commented out is read as null, and should change nothing.
    empty = [key for key in ("train", "metrics", "resources") if settings.get(key) is None]
    return {key: value for key, value in settings.items() if key not in empty}


def assignment(text: str) -> dict[str, Any]:
    """Parse `train.lr=1e-3` into `{"train": {"lr": 0.001}}`."""
    path, equals, written = text.partition("=")
    keys = path.strip().split(".")
    if not equals or not all(keys) or not written.strip():
        raise InputError(f"--set takes KEY=VALUE, such as train.lr=1e-3, got {text!r}")
    value = yaml_text.parse(written, f"--set {path}")
    for key in reversed(keys):
        value = {key: value}
    return value


def _without(entries: Any, keys: set[str]) -> Any:
    if isinstance(entries, list):
        return [_without(entry, keys) for entry in entries]
    if isinstance(entries, dict):
        return {key: value for key, value in entries.items() if key not in keys}
    return entries


def _plain(value: Any) -> Any:
    """Convert a sweep that was given in Python to the types that YAML would give."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value

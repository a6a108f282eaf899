"""Importing plug-ins, and registering their components for as long as they are needed."""

import importlib
import importlib.util
import inspect
import linecache
import re
import sys
import tempfile
import traceback
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from importlib import machinery
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

import torch

from ncray.core import distributed
from ncray.core.errors import InputError, first_line
from ncray.core.options import Component, Options, Registry, UserPath, canonical
from ncray.data import DATASETS
from ncray.data.images.augmentation.transform import TRANSFORMS, Transform
from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.models.encoder import Encoder
from ncray.models.weights.reads import COPIES, weights_read
from ncray.plugin.dataset import Dataset
from ncray.plugin.measure import MEASURES, Measure
from ncray.plugin.method import Method
from ncray.training.plugins.source import PluginCode, folder_of, installed_file
from ncray.training.rng import callers_generators_kept
from ncray.training.torch_state import torch_state_kept

_MACHINE_FAULTS = (MemoryError, ConnectionError, TimeoutError, torch.OutOfMemoryError, torch.AcceleratorError)
_MACHINE_FAULT_TEXT = re.compile("can't allocate|CUDA error|cuDNN|NCCL")  # These come as RuntimeError.
_REGISTRIES: dict[type, Registry[Any]] = {
    Method: METHODS,
    Encoder: MODELS,
    Dataset: DATASETS,
    Transform: TRANSFORMS,
    Measure: MEASURES,
}
_loaded: list[tuple[Sequence[PluginCode], Collection[str]]] = []  # The arguments of `load_plugins`.
_read_on_import: dict[str, list[Path]] = {}  # Weights files, by the place of a loaded plug-in.


@contextmanager
def load_plugins(codes: Sequence[PluginCode], in_no_key: Collection[str] = ()) -> Iterator[None]:
    """Register the plug-ins within the block, then unload them so that other code can use the names.

    Those whose places are `in_no_key` must not change a trial, so what their import does to torch is undone.
    """
    with ExitStack() as stack:
        if codes:
            # A fresh copy is imported, because Python's bytecode cache can miss a quick edit.
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=COPIES)))
            packages = _by_top_name(codes)
            for code in packages.values():
                stack.enter_context(_importable(code, code.copy_into(scratch)))
            for code in codes:
                with (
                    weights_read() as files,
                    torch_state_kept() if code.place in in_no_key else nullcontext(),
                ):
                    _import(code, codes)
                _read_on_import[code.place] = files
            added: set[tuple[str, str]] = set()
            for code in packages.values():
                _register(code, codes, stack, added)
            _loaded.append((codes, in_no_key))
            stack.callback(_loaded.pop)
        yield


@contextmanager
def imported_afresh() -> Iterator[None]:
    """Import the loaded plug-ins again within the block, so that they forget whatever they had cached."""
    codes, in_no_key = _loaded[-1] if _loaded else ((), ())
    with ExitStack() as stack:
        modules = {name: sys.modules.pop(name) for code in codes for name in _modules_of(*code.tops)}
        stack.callback(sys.modules.update, modules)
        sources = {file: linecache.cache[file] for file in _file_names(codes) if file in linecache.cache}
        stack.callback(linecache.cache.update, sources)
        stack.callback(setattr, sys, "path", sys.path)
        sys.path = [folder for folder in sys.path if COPIES not in str(folder)]
        stack.callback(setattr, sys, "meta_path", sys.meta_path)
        sys.meta_path = [finder for finder in sys.meta_path if not isinstance(finder, _CopyFinder)]
        with load_plugins(codes, in_no_key):
            yield


def read_on_import(component: type[Component]) -> list[Path]:
    """List the weights files that the component's plug-ins read as they were imported."""
    return [file for place in component.plugins for file in _read_on_import.get(place, ())]


def loaded_source(component: type[Component]) -> str:
    """Return the code of the component's plug-ins and their helpers, without comments."""
    codes = (code for codes, _ in _loaded[-1:] for code in codes if code.place in component.plugins)
    files = (content for code in codes for name, content in code.bare_files.items() if name.endswith(".py"))
    return "\n".join(content.decode(errors="replace") for content in files)


def _by_top_name(codes: Sequence[PluginCode]) -> dict[str, PluginCode]:
    packages: dict[str, PluginCode] = {}
    for code in codes:
        if packages.setdefault(code.top, code).digest != code.digest:
            raise InputError(f"plugins: two are named {code.top}. Rename one.")
    contents: dict[str, bytes] = {}
    for name, content in (pair for code in codes for pair in code.files.items()):
        if contents.setdefault(name, content) != content:
            raise InputError(f"plugins: two of them import different files named {name}. Rename one.")
    return packages


def _modules_of(*tops: str) -> dict[str, ModuleType]:
    return {name: module for name, module in list(sys.modules.items()) if name.partition(".")[0] in tops}


def with_helpers(codes: Sequence[PluginCode]) -> list[PluginCode]:
    """Return the plug-ins with the user's modules that they import, wherever those modules are."""
    listed = [code.top for code in codes]
    whole = [code.with_helpers(listed) for code in codes]
    if unfound := {name for code in whole for name in code.unfound(listed)}:
        with ExitStack() as stack:
            stack.callback(setattr, sys, "path", sys.path)
            sys.path = list(sys.path)
            with callers_generators_kept(), load_plugins(whole):
                pass  # Whatever they add to the path stays there.
            whole = [code.with_helpers(listed) for code in whole]
        for name in _modules_of(*unfound):
            del sys.modules[name]
    for code in whole:
        code.refuse_computed_imports()
    return whole


class _CopyFinder:
    """Imports a plug-in's copy, even if the plug-in puts its helper's folder at the front of the path."""

    def __init__(self, copy: Path, tops: set[str]) -> None:
        self._copy, self._tops = copy, tops

    def find_spec(self, name: str, *_: Any) -> machinery.ModuleSpec | None:
        return machinery.PathFinder.find_spec(name, [str(self._copy)]) if name in self._tops else None


@contextmanager
def _importable(code: PluginCode, copy: Path) -> Iterator[None]:
    """Within the block, `import` finds the plug-in and its helpers in `copy`."""

    class Loader(machinery.SourceFileLoader):
        """Names the user's own file in the compiled code, so that tracebacks and debuggers point there."""

        def source_to_code(self, data: Any, path: Any, *_: Any) -> Any:  # type: ignore[override]
            original = str(code.home / Path(path).relative_to(copy))
            compiled = super().source_to_code(data, original)
            # `torch.jit.script` reads the source again. It must get this text, even if the file was edited.
            lines = importlib.util.decode_source(data).splitlines(keepends=True)
            linecache.cache[original] = (len(data), None, lines, original)
            return compiled

        def exec_module(self, module: ModuleType) -> None:
            # Only a helper's code is copied, so it must look for its other files beside the original.
            top = module.__name__.partition(".")[0]
            if top != code.top:
                module.__file__ = str(original_folder(top) / Path(self.path).relative_to(copy))
            super().exec_module(module)

    def original_folder(helper: str) -> Path:
        elsewhere = machinery.PathFinder.find_spec(
            helper, [each for each in sys.path if COPIES not in str(each)]
        )
        file = installed[helper] or (elsewhere and elsewhere.origin)
        return folder_of(Path(file)) if file else code.home

    installed = {name: installed_file(name) for name in code.tops - {code.top}}
    loaders = ((machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES), (Loader, [".py"]))
    folders = {str(copy / folder) for name in code.files for folder in Path(name).parents}
    sys.path_importer_cache.update({folder: machinery.FileFinder(folder, *loaders) for folder in folders})
    displaced = {name: sys.modules.pop(name) for name in _modules_of(*code.tops)}
    sys.path.insert(0, str(copy))
    sys.meta_path.insert(0, finder := _CopyFinder(copy, code.tops))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        sys.path.remove(str(copy))
        for name in _modules_of(*code.tops):
            del sys.modules[name]
        sys.modules.update(displaced)
        for file in _file_names([code]):
            linecache.cache.pop(file, None)


def _import(code: PluginCode, codes: Sequence[PluginCode]) -> None:
    try:
        importlib.import_module(code.module)
    except (Exception, SystemExit) as error:
        lines, cause = _lines(error), str(error)
        if isinstance(error, SyntaxError):
            lines, cause = [*lines, (error.filename or "", error.lineno)], error.msg
        places = [f"{file}, line {line}" for file, line in lines if file in _file_names(codes)]
        where = places[-1] if places else code.module
        raise InputError(f"plugins: {where}: {type(error).__name__}: {' '.join(cause.split())}") from error


def plugin_fault(error: Exception, codes: Sequence[PluginCode]) -> str | None:
    """The file, line and cause, if the error is a bug in a plug-in and not a fault of the machine."""
    lines, names = _lines(error), _file_names(codes)
    places = [f"{names[file]}, line {line}" for file, line in lines if file in names]
    lost_a_worker = any(file == distributed.__file__ for file, _ in lines)
    storage_failed = type(error) is OSError  # A missing file or the like raises a subclass.
    machine_failed = isinstance(error, _MACHINE_FAULTS) or _MACHINE_FAULT_TEXT.search(str(error))
    if not places or lost_a_worker or storage_failed or machine_failed:
        return None
    return f"{places[-1]}: {first_line(error)}"


def _lines(error: BaseException) -> list[tuple[str, int | None]]:
    return [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]


def _file_names(codes: Sequence[PluginCode]) -> dict[str, str]:
    return {str(code.home / name): name for code in codes for name in code.files}


def _register(
    code: PluginCode, codes: Sequence[PluginCode], stack: ExitStack, added: set[tuple[str, str]]
) -> None:
    """Add the plug-in's components to their registries, until `stack` closes."""
    modules = _modules_of(code.top)
    classes = (
        value for module in modules.values() for value in vars(module).values() if inspect.isclass(value)
    )
    components: list[tuple[Any, Registry[Any]]] = [
        (component, registry)
        for component in dict.fromkeys(classes)
        for base, registry in _REGISTRIES.items()
        if issubclass(component, base) and component.__module__ in modules and "name" in vars(component)
    ]
    if not components and not any(code.top in other.imports() for other in codes if other.top != code.top):
        raise InputError(
            f"plugins: {code.module} defines no subclass of Method, Encoder, Dataset, Transform or Measure "
            "with a `name`"
        )
    for component, registry in components:
        if flaw := _flaw(component, registry.kind, added):
            raise InputError(f"plugins: {registry.kind} {component.name!r} in {code.home / code.top} {flaw}")
        added.add((registry.kind, component.name))
        used = _with_what_it_imports(code, codes)
        component.plugins = tuple(sorted(each.place for each in used))
        component.plugins_in_keys = tuple(sorted(each.place_in_keys for each in used))
        stack.callback(setattr, registry, "components", registry.components)
        registry.components = registry.components | {component.name: component}


def _flaw(component: Any, kind: str, added: set[tuple[str, str]]) -> str | None:
    if component.name != canonical(component.name):
        return f"should be named {canonical(component.name)!r}"
    # A plug-in replaces a built-in of its name. But guessers and baselines need ncray's own vanilla.
    if (kind, component.name) in {*added, ("method", "vanilla")}:
        return "has a name that is taken. Choose another."
    if inspect.isabstract(component):
        return f"lacks {', '.join(sorted(component.__abstractmethods__))}"
    labels = getattr(component, "bias_labels", ())
    if not isinstance(labels, tuple | list) or set(labels) - {"train", "val"}:
        return 'should have bias_labels such as ("train",)'
    if not (inspect.isclass(component.Options) and issubclass(component.Options, Options)):
        return "has Options that do not subclass ncray.plugin.Options"
    for name, field in component.Options.model_fields.items():
        if UserPath in get_args(field.annotation) and field.annotation != UserPath | None:
            return f"has the option {name}, whose type should be UserPath or UserPath | None."
    return None


def _with_what_it_imports(code: PluginCode, codes: Sequence[PluginCode]) -> list[PluginCode]:
    """Return this plug-in and the other plug-ins that it imports."""
    used = [code]
    for user in used:  # The list grows during the loop, so indirect imports are found too.
        names = {user.top, *user.imports()}
        used += [other for other in codes if other.top in names and other not in used]
    return used

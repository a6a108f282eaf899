"""A plug-in's files, read once so that exactly the same bytes are hashed, imported and copied into OUT."""

import ast
import contextlib
import hashlib
import importlib.util
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from ncray.core.errors import InputError
from ncray.core.files import PARTIAL, write_bytes
from ncray.core.locations import user_path

_MOST_BYTES = 50_000_000
_IMPORTERS = ("import_module", "__import__")


@dataclass(frozen=True)
class PluginCode:
    module: str  # This is the name to import, which may be a module inside a package.
    home: Path  # This folder holds the plug-in's file or package.
    files: dict[str, bytes]  # Each file is listed by its path relative to `home`.

    @classmethod
    def find(cls, listed: str, base: Path, sweep_file: Path | None = None) -> Self:
        """Find the plug-in that a sweep lists, as a path relative to `base` or as an installed package."""
        path = base / user_path(listed)
        if os.path.isfile(path) or os.path.isfile(path / "__init__.py"):
            path = path.resolve()
            name = path.name.removesuffix(".py")
            if "." in name or (path.is_file() and path.suffix != ".py"):
                raise InputError(f"plugins: Python cannot import {path}. Name it like my_method.py.")
            taken = _installed(name)
            if taken and taken.resolve() not in (path, path / "__init__.py"):
                raise InputError(f"plugins: {path} would hide another module named {name}. Rename it.")
            return cls.read(name, path.parent, sweep_file)
        names = listed.split(".")
        origin = _installed(names[0]) if all(map(str.isidentifier, names)) and names[-1] != "py" else None
        if origin is None or origin.suffix != ".py":
            raise InputError(
                f"plugins: {listed} is neither an installed package nor, as {path}, "
                "a Python file or a folder with an __init__.py"
            )
        return cls.read(listed, origin.parents[1 if origin.name == "__init__.py" else 0], sweep_file)

    @classmethod
    def read(cls, module: str, home: Path, sweep_file: Path | None = None) -> Self:
        return cls(module, home, _read(_module_files(home, module.partition(".")[0]), home, sweep_file))

    def with_helpers(self, listed: Collection[str], sweep_file: Path | None = None) -> Self:
        """Add the user's own modules that this imports, so that they are hashed and copied along with it.

        `listed` has the names of all plug-ins, which have hashes of their own.
        """
        for name in self.imports():
            if name not in (*listed, *self.tops) and (folder := self.folder_of_helper(name)):
                files = self.files | _read(_module_files(folder, name), folder, sweep_file)
                return replace(self, files=files).with_helpers(listed, sweep_file)
        return self

    def folder_of_helper(self, name: str) -> Path | None:
        """The plug-in's folder or the current one, if that is where the module is. Libraries are not."""
        installed, places = _installed(name), (self.home, Path.cwd())
        if name == "ncray" or (
            installed and not any(installed.resolve() in _entry_files(each, name) for each in places)
        ):
            return None
        for folder in places:
            has_it = any(map(os.path.isfile, _entry_files(folder, name)))
            if has_it or (not installed and any((folder / name).glob("*.py"))):
                return None if any(folder.glob("*.dist-info")) else folder
        return None

    @property
    def top(self) -> str:
        return self.module.partition(".")[0]

    @property
    def tops(self) -> set[str]:
        """The names of the plug-in and of its helpers."""
        return {name.partition("/")[0].removesuffix(".py") for name in self.files}

    @cached_property
    def digest(self) -> str:
        hashes = sorted((name, hashlib.sha256(content).hexdigest()) for name, content in self.files.items())
        return hashlib.sha256(repr(hashes).encode()).hexdigest()[:16]

    @property
    def place(self) -> str:
        """`plugins/<hash>/<module>`, which says where in OUT the copy is and what to import from it."""
        return f"plugins/{self.digest}/{self.module}"

    def copy_into(self, out: Path) -> Path:
        home = (out / self.place).parent
        for name, content in self.files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            write_bytes(home / name, content)
        return home

    @classmethod
    def from_copy(cls, out: Path, place: str) -> Self:
        home = (out / place).parent
        if not home.is_dir():
            raise InputError(f"the plug-in's copy in {home} is missing. Running the sweep makes it again.")
        paths = [path for path in _package_files(home) if path.suffix != PARTIAL]
        code = cls(Path(place).name, home, _read(paths, home))
        if code.place != place:
            raise InputError(f"the copy in {code.home} has been edited. Remove it, and edit the original.")
        return code

    @classmethod
    def from_copies(cls, out: Path, places: Iterable[str]) -> list[Self]:
        return [cls.from_copy(out, place) for place in places]

    def imports(self) -> Iterator[str]:
        """The top-level names that the plug-in imports."""
        for node in self._syntax():
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and node.level == 0:
                yield node.module.partition(".")[0]
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_IMPORTERS):
                first = getattr(node.args[0], "value", None) if node.args else None
                if isinstance(first, str) and (name := first.partition(".")[0]).isidentifier():
                    yield name

    def has_breakpoint(self) -> bool:
        return any(isinstance(node, ast.Name) and node.id == "breakpoint" for node in self._syntax())

    def _syntax(self) -> Iterator[ast.AST]:
        for name, content in self.files.items():
            if name.endswith(".py"):
                with contextlib.suppress(SyntaxError, ValueError):  # Importing the file reports these.
                    yield from ast.walk(ast.parse(content))


def _installed(name: str) -> Path | None:
    """The file that `import name` would run."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # The module is loaded, but not from a file.
        return Path(name)
    return Path(spec.origin) if spec and spec.origin else None


def _entry_files(folder: Path, name: str) -> tuple[Path, Path]:
    return (folder / name / "__init__.py").resolve(), (folder / f"{name}.py").resolve()


def _module_files(folder: Path, name: str) -> list[Path]:
    if (folder / name / "__init__.py").is_file():
        return _package_files(folder / name)
    if os.path.isfile(folder / f"{name}.py"):
        return [folder / f"{name}.py"]
    # Python imports from a folder without an `__init__.py` too. Such a folder often holds data as well.
    return [path for path in _package_files(folder / name) if path.suffix == ".py"]


def _read(paths: list[Path], home: Path, sweep_file: Path | None = None) -> dict[str, bytes]:
    paths = [path for path in paths if not (sweep_file and path.resolve() == sweep_file.resolve())]
    try:
        if sum(path.stat().st_size for path in paths) > _MOST_BYTES:
            package = os.path.commonpath(paths)
            raise InputError(f"plugins: {package} is over the limit of 50 MB. Move large files out.")
        return {path.relative_to(home).as_posix(): path.read_bytes() for path in paths}
    except OSError as error:
        raise InputError(f"plugins: cannot read {error.filename}: {error.strerror}") from None


def _package_files(package: Path) -> list[Path]:
    """The package's files, without hidden files, bytecode and output folders, which change with every run."""

    def belongs(path: Path) -> bool:
        return not (path.name.startswith(".") or path.name == "__pycache__" or (path / "sweep.json").exists())

    own = sorted(filter(belongs, package.iterdir()))
    return [file for path in own for file in (_package_files(path) if path.is_dir() else [path])]

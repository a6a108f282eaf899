"""A plug-in's files, read once so that exactly the same bytes are hashed, imported and copied into OUT."""

import ast
import contextlib
import hashlib
import importlib.util
import os
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self, TypeGuard

from ncray.core.errors import InputError
from ncray.core.files import PARTIAL, write_bytes
from ncray.core.locations import user_path

_MOST_BYTES = 50_000_000
_SAME_AS = ".same-as"
_IMPORTERS = ("import_module", "__import__")


@dataclass(frozen=True)
class PluginCode:
    """The contents of one plug-in's files, with those of its helpers."""

    module: str  # The name to import, which may be a module inside a package.
    home: Path  # The folder that holds the plug-in's file or package.
    files: dict[str, bytes]  # Each file's content, by its path relative to `home`.
    # The digest of an earlier copy that differs only in its comments and layout. Keys hold that one.
    same_as: str | None = None

    @classmethod
    def find(cls, listed: str, base: Path, sweep_file: Path | None = None) -> Self:
        """Find the plug-in that a sweep lists, as a path relative to `base` or as an installed package."""
        path = base / user_path(listed)
        if os.path.isfile(path) or os.path.isfile(path / "__init__.py"):
            path = path.resolve()
            name = path.name.removesuffix(".py")
            if "." in name or (path.is_file() and path.suffix != ".py"):
                raise InputError(f"plugins: Python cannot import {path}. Name it like my_method.py.")
            taken = installed_file(name)
            if taken and taken.resolve() not in (path, path / "__init__.py"):
                raise InputError(f"plugins: {path} would hide another module named {name}. Rename it.")
            return cls.read(name, path.parent, sweep_file)
        names = listed.split(".")
        origin = installed_file(names[0]) if all(map(str.isidentifier, names)) and names[-1] != "py" else None
        if origin is None or origin.suffix != ".py":
            raise InputError(
                f"plugins: {listed} is neither an installed package nor, as {path}, "
                "a Python file or a folder with an __init__.py"
            )
        return cls.read(listed, folder_of(origin), sweep_file)

    @classmethod
    def read(cls, module: str, home: Path, sweep_file: Path | None = None) -> Self:
        return cls(module, home, _read(_module_files(home, module.partition(".")[0]), home, sweep_file))

    def with_helpers(self, listed: Collection[str]) -> Self:
        """Add the user's modules that the plug-in imports, so that they are hashed and copied with it.

        `listed` has the names of all plug-ins, which are hashed separately.
        """
        for name in self.imports():
            if name not in (*listed, *self.tops) and (folder := self._folder_of_helper(name)):
                # A helper's package is often a whole project, with notes, logs and weights.
                paths = [path for path in _module_files(folder, name) if path.suffix in (".py", ".so")]
                return replace(self, files=self.files | _read(paths, folder)).with_helpers(listed)
        return self

    def _folder_of_helper(self, name: str) -> Path | None:
        """Return the folder that has the module `name`, or `None` if it is a library or is not found."""
        if name == "ncray" or name in sys.stdlib_module_names:
            return None
        installed, near = installed_file(name), (self.home, Path.cwd())
        if installed and not any(installed.resolve() in _entry_files(each, name) for each in near):
            folder = folder_of(installed)
            is_users = installed.suffix == ".py" and not _is_a_library(folder, name)
            # A package with compiled parts is a library that was built from source, as torch may be.
            return folder if is_users and not any((folder / name).rglob("*.so")) else None
        for folder in (*near, *map(Path, sys.path)):
            has_it = any(map(os.path.isfile, _entry_files(folder, name)))
            if has_it or (not installed and any((folder / name).glob("*.py"))):
                return None if _is_a_library(folder, name) else folder
        return None

    def unfound(self, listed: Collection[str]) -> set[str]:
        """Return the plug-in's imports that cannot be found yet.

        The plug-in may add their folder to the path as it is loaded.
        """
        others = {*self.imports()} - {*listed, *self.tops, *sys.stdlib_module_names}
        return {name for name in others if installed_file(name) is None}

    def refuse_computed_imports(self) -> None:
        """Raise `InputError` if the plug-in computes the name of a module that it imports."""
        for name, node in self._syntax_by_file():
            if _is_an_import_call(node) and _imported_by(node) is None:
                raise InputError(
                    f"plugins: {name}, line {node.lineno}, imports a module whose name it computes, so an "
                    "edit to that module would go unnoticed. Write out the name, or at least its package."
                )

    @property
    def top(self) -> str:
        """The plug-in's top-level module or package name."""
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

    @property
    def place_in_keys(self) -> str:
        return f"plugins/{self.same_as or self.digest}/{self.module}"

    def as_known_in(self, out: Path) -> Self:
        """Return the code under the digest that `out` knows it by, so that a new comment trains nothing.

        Keys hold no hash of the syntax itself, because that would change with Python's version.
        """
        known = replace(self, same_as=_same_as(out, self.digest))
        if known.same_as or (out / self.place).parent.is_dir():
            return known
        for home in sorted(out.glob("plugins/*/"), key=lambda home: -home.stat().st_mtime):
            with contextlib.suppress(InputError):
                earlier = self.from_copy(out, f"plugins/{home.name}/{self.module}")
                if earlier.files.keys() == self.files.keys() and earlier.bare_files == self.bare_files:
                    return replace(self, same_as=earlier.same_as or earlier.digest)
        return known

    @cached_property
    def bare_files(self) -> dict[str, bytes]:
        """The files, with Python's in one layout and without comments."""
        return self.files | {name: ast.unparse(tree).encode() for name, tree in self._trees()}

    def copy_into(self, out: Path) -> Path:
        """Write the files to their place in `out`, and return the folder that holds them."""
        home = (out / self.place).parent
        for name, content in self.files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            write_bytes(home / name, content)
        if self.same_as:
            write_bytes(home.with_suffix(_SAME_AS), self.same_as.encode())
        return home

    @classmethod
    def from_copy(cls, out: Path, place: str) -> Self:
        """Read the copy at `place` in `out`. Raises `InputError` if it is missing or has been edited."""
        home = (out / place).parent
        if not home.is_dir():
            raise InputError(f"the plug-in's copy in {home} is missing. Running the sweep makes it again.")
        paths = [path for path in _package_files(home) if path.suffix != PARTIAL]
        code = cls(Path(place).name, home, _read(paths, home), _same_as(out, home.name))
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
        yield from filter(str.isidentifier, filter(None, map(_imported_by, self._import_calls())))

    def _import_calls(self) -> Iterator[ast.Call]:
        return filter(_is_an_import_call, self._syntax())

    def has_breakpoint(self) -> bool:
        return any(isinstance(node, ast.Name) and node.id == "breakpoint" for node in self._syntax())

    def _syntax(self) -> Iterator[ast.AST]:
        return (node for _, node in self._syntax_by_file())

    def _syntax_by_file(self) -> Iterator[tuple[str, ast.AST]]:
        return ((name, node) for name, tree in self._trees() for node in ast.walk(tree))

    def _trees(self) -> Iterator[tuple[str, ast.Module]]:
        for name, content in self.files.items():
            if name.endswith(".py"):
                with contextlib.suppress(SyntaxError, ValueError):  # Importing the file reports these.
                    yield name, ast.parse(content)


def _same_as(out: Path, digest: str) -> str | None:
    record = out / "plugins" / f"{digest}{_SAME_AS}"
    return record.read_text(encoding="utf-8").strip() if record.is_file() else None


def installed_file(name: str) -> Path | None:
    """The file that `import name` would run."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # The module is loaded, but not from a file.
        return Path(name)
    return Path(spec.origin) if spec and spec.origin else None


def folder_of(module_file: Path) -> Path:
    """The folder from which that module or package is imported."""
    return module_file.parents[1 if module_file.name == "__init__.py" else 0]


def _is_a_library(folder: Path, name: str) -> bool:
    """Whether a package manager has put the module into that folder."""
    lines = (
        line for record in folder.glob("*.dist-info/RECORD") for line in record.read_bytes().splitlines()
    )
    prefixes = (f"{name}/".encode(), f"{name}.".encode())
    return folder.name in ("site-packages", "dist-packages") or any(
        line.startswith(prefixes) for line in lines
    )


def _is_an_import_call(node: ast.AST) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_IMPORTERS)


def _imported_by(call: ast.Call) -> str | None:
    """Return the top-level name that the call imports.

    The name is "" within the caller's package, and `None` if it is computed.
    """
    whole = next(iter([*call.args, *(each.value for each in call.keywords)]), None)
    start: ast.AST | None = whole
    while isinstance(start, ast.BinOp | ast.JoinedStr | ast.FormattedValue):
        start = next(ast.iter_child_nodes(start), None)
    if isinstance(start, ast.Name) and start.id in ("__name__", "__package__"):
        return ""
    if isinstance(start, ast.Constant) and (start is whole or "." in str(start.value)):
        return str(start.value).partition(".")[0]
    return None


def _entry_files(folder: Path, name: str) -> tuple[Path, Path]:
    return (folder / name / "__init__.py").resolve(), (folder / f"{name}.py").resolve()


def _module_files(folder: Path, name: str) -> list[Path]:
    is_a_file = os.path.isfile(folder / f"{name}.py") and not (folder / name / "__init__.py").is_file()
    return [folder / f"{name}.py"] if is_a_file else _package_files(folder / name)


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

    entries = sorted(filter(belongs, package.iterdir()))
    return [file for path in entries for file in (_package_files(path) if path.is_dir() else [path])]

"""Where the user's plug-in files are, so that `best.yaml` runs the originals and not their copies in OUT."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ncray.core import files
from ncray.core.errors import InputError
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan
from ncray.training.plugins.source import PluginCode, folder_of, installed_file


def record(plugins: Sequence[PluginCode], folder: OutputFolder) -> None:
    """Save where each plug-in's original is, unless the plug-ins were loaded from copies.

    A detached run or a job has only packed copies, so the command that starts it must call this too.
    """
    if any(code.home.parts[-2:] == Path(code.place).parts[:2] for code in plugins):
        return
    if plugins or folder.plugin_sources.exists():
        files.write_json(folder.plugin_sources, {code.module: _source(code, folder) for code in plugins})


def listed(plan: Plan, folder: OutputFolder) -> list[str]:
    """The entries of `plugins:` for a sweep file in OUT. A copy stands in where the source is unknown."""
    sources: dict[str, str] = {}
    with suppress(InputError):
        sources = files.read_json(folder.plugin_sources) or {}
    for place in dict.fromkeys(place for cell in plan.cells for place in cell.all_plugins):
        if (module := Path(place).name) not in sources:
            code = PluginCode.from_copy(folder.path, place)
            # Listing the copy of an installed package would shadow it.
            sources[module] = (
                module if _is_installed(code) else _path(code).relative_to(folder.path).as_posix()
            )
    return list(sources.values())


def _source(code: PluginCode, folder: OutputFolder) -> str:
    """The plug-in's entry in `plugins:`, as a module's name or a path.

    A path is absolute, so that OUT can move, unless the file is inside OUT and would move with it.
    """
    if "." in code.module or code.home.name in ("site-packages", "dist-packages"):
        return code.module
    path = _path(code)
    return f"./{path.relative_to(folder.path)}" if path.is_relative_to(folder.path) else str(path)


def _path(code: PluginCode) -> Path:
    return code.home / (f"{code.top}.py" if f"{code.top}.py" in code.files else code.top)


def _is_installed(code: PluginCode) -> bool:
    """Whether the plug-in is an installed module.

    A module in the current folder or in OUT's copy does not count, because the next run would not find it.
    """
    file = installed_file(code.top)
    return "." in code.module or bool(file and folder_of(file).resolve() not in (Path.cwd(), code.home))

"""`ncray.run`: running a sweep from Python."""

from ncray.analysis.frames import collect
from ncray.core.errors import Stopped
from ncray.launch.launch import Launch, PathArg
from ncray.remote.link import take_over
from ncray.results import Results
from ncray.sweep.sweep_file import SweepSource, read


def run(
    sweep: SweepSource, out: PathArg = None, *, data_root: PathArg = None, in_process: bool = False
) -> Results:
    """Run a sweep on this machine, or continue it, and return its results.

    `sweep` is a YAML file, the name of a shipped sweep, or a dict laid out like the file. `out` defaults
    to `runs/<name>`. With `in_process`, the trials run one after another in this process, without Ray.
    Bad input raises `InputError` before any training. A failed trial shows in `results.status`.
    """
    launch = Launch(read(sweep), out, data_root, in_process)
    take_over(launch.folder)
    try:
        return Results._of(launch.run())
    except Stopped:
        return Results._of(collect(launch.folder.plan(), launch.folder))

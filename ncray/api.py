"""`ncray.run`: a sweep from Python."""

from ncray.core.errors import Stopped
from ncray.launch.launch import Launch, Place
from ncray.remote.link import take_over
from ncray.results.frames import Results, collect
from ncray.sweep import sweep_file


def run(sweep: sweep_file.SweepSource, out: Place = None, *, data_root: Place = None) -> Results:
    """Run a sweep on this machine, or continue it, and return its frames.

    `sweep` is a YAML file, the name of a shipped sweep, or a dict laid out like the file. `out` defaults
    to `runs/<name>`. Bad input raises `InputError` before any training. A failed trial raises nothing:
    it shows in `results.status`.
    """
    launch = Launch(sweep_file.read(sweep), out, data_root)
    take_over(launch.folder)
    try:
        return launch.run()
    except Stopped:
        return collect(launch.folder.plan(), launch.folder)

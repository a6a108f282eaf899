"""`status` and `stop`, and bringing a mirror up to date, for a folder that may mirror a cluster's."""

import sys

from ncray.core.errors import InputError, RunnerError, Unreachable
from ncray.remote.background import Background
from ncray.remote.link import Link
from ncray.results.output_folder import OutputFolder
from ncray.results.progress import Progress, describe_status

_STOPPING = "Asked to stop. Each running trial ends its epoch and saves a checkpoint."
_IDLE = "The sweep is not running."
_STARTING = "the sweep is still preparing its data. Ask again once `ncray status` shows its trials."


def status(folder: OutputFolder) -> str:
    link = Link.of(folder)
    if link is None:
        return describe_status(folder)
    from ncray.remote.cluster import connected

    try:
        with connected(link, folder) as cluster:
            text, others = cluster.update_mirror().status, cluster.other_jobs()
    except Unreachable as error:
        if folder.saved_plan() is None:
            raise
        progress = Progress(folder.plan(), folder)
        summary = f"Sweep {folder.plan().name}: {progress.summary(with_time=False)}"
        return "\n".join([summary, *progress.failures(), _out_of_reach(link, error)])
    if not (Link.of(folder) or link).settled:
        return f"{text}\nIt is running on {link.target}. `ray down` is not safe yet."
    if others:
        return f"{text}\nIts results are all here, but `ray down` would end {others} other running job(s)."
    return f"{text}\nIts results are all here, and nothing else runs there: `ray down` is safe."


def stop(folder: OutputFolder) -> str:
    link = Link.of(folder)
    if link is None:
        if folder.has_driver():
            folder.ask_to_stop()
            return _STOPPING
        if Background(folder).is_running():
            raise RunnerError(_STARTING)
        folder.plan()  # refuses a folder that is no sweep's
        return _IDLE
    from ncray.remote.cluster import connected

    with connected(link, folder) as cluster:
        job = cluster.running_sweep()
        if job is None:
            return _IDLE
        if not cluster.update_mirror("stop").driven:
            job.stop()  # it has yet to train, so nothing is lost
    return _STOPPING


def refresh(folder: OutputFolder, sync: bool = False) -> None:
    """A cluster that is gone costs a warning: the mirror is there for just that.

    With `sync`, the head also brings its own MLflow up to date.
    """
    link = Link.of(folder)
    if link is None or (link.settled and not sync):
        return
    from ncray.remote.cluster import connected

    try:
        with connected(link, folder) as cluster:
            cluster.update_mirror("sync" if sync else None)
    except (RunnerError, InputError) as error:
        print(_out_of_reach(link, error), file=sys.stderr)


def _out_of_reach(link: Link, error: Exception) -> str:
    if link.settled and isinstance(error, Unreachable):
        return "The cluster does not answer. This copy is whole: it was made after the sweep had ended."
    return f"This copy may be behind, since {error}"

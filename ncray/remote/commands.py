"""`ncray status` and `ncray stop`, for a local output folder or a mirror, and refreshing a mirror."""

import shlex
import sys
from collections.abc import Iterator

from ncray.core.errors import InputError, RunnerError, Unreachable
from ncray.core.text import plural
from ncray.remote.agent import AgentResponse
from ncray.remote.background import Background
from ncray.remote.link import Link
from ncray.store.output_folder import OutputFolder
from ncray.store.progress import Progress, describe_status

_STOPPING = "Asked to stop. Each running trial will finish its epoch and save a checkpoint."
_IDLE = "The sweep is not running."
_STARTING = "the sweep is still preparing its data. Ask again once `ncray status` shows its trials."


def status(folder: OutputFolder) -> str:
    """Return the text of `ncray status`. A mirror is first brought up to date."""
    link = Link.of(folder)
    if link is None:
        return describe_status(folder)
    from ncray.remote.cluster import connected

    try:
        with connected(link, folder) as cluster:
            head, others = cluster.update_mirror(), cluster.other_jobs()
    except Unreachable as error:
        if folder.saved_plan() is None:
            raise
        progress = Progress(folder.plan(), folder)
        summary = f"Sweep {folder.plan().name}: {progress.summary(with_time=False)}"
        return "\n".join([summary, *progress.failures(), _out_of_reach(link, error)])
    if not (Link.of(folder) or link).settled:
        return f"{head.status}\nIt is running on {link.target}. `ray down` is not safe yet."
    return "\n".join([head.status, *_after_the_end(head, others, link, folder)])


def _after_the_end(head: AgentResponse, other_jobs: int, link: Link, mirror: OutputFolder) -> Iterator[str]:
    """Lines that say what the mirror has, and what `ray down` would cost."""
    if head.sweep_id:
        yield f"Its scores are all here. For the whole report: ncray report {shlex.quote(str(mirror.path))}"
    missing = head.weights.missing_from(mirror.path)
    would_be_lost = bool(missing) and not head.weights.outlast_the_head
    if would_be_lost:
        yield (
            f"`ray down` is not safe: only the head's own disk has {plural(len(missing), 'file')} of weights "
            "or checkpoints. To keep them, copy them here:"
        )
        for name in sorted({name.partition("/")[0] for name in missing}):
            source, copy = (shlex.quote(f"{out / name}/") for out in (head.out, mirror.path))
            if link.target.cluster:
                yield f"  ray rsync-down {shlex.quote(str(link.target.cluster))} {source} {copy}"
            else:
                yield f"  the head's {source} to {copy}"
    elif missing:
        yield f"Its weights are only in the cluster's {head.out}, which `ray down` leaves."
    if other_jobs:
        yield f"`ray down` would end {plural(other_jobs, 'other running job')}."
    elif not would_be_lost:
        yield "Nothing else runs there: `ray down` is safe for this sweep."


def stop(folder: OutputFolder) -> str:
    """Ask the sweep to stop, and return the message for the user."""
    link = Link.of(folder)
    if link is None:
        if folder.is_running():
            folder.ask_to_stop()
            return _STOPPING
        if Background(folder).is_running():
            raise RunnerError(_STARTING)
        folder.plan()  # This raises if the folder is not a sweep's.
        return _IDLE
    from ncray.remote.cluster import connected

    with connected(link, folder) as cluster:
        job = cluster.running_sweep()
        if job is None:
            return _IDLE
        if not cluster.update_mirror("stop").running:
            job.stop()  # The job has not started training, so killing it loses nothing.
    return _STOPPING


def refresh(folder: OutputFolder, sync: bool = False) -> None:
    """Bring a mirror up to date. If the cluster is gone, warn and leave the mirror as it is.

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
        return "The cluster does not answer. This copy has every score: it was made after the sweep's end."
    return f"This copy may be out of date, because {error}"

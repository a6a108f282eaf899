"""`ncray run`: in the foreground, detached, or as a job on a cluster."""

import contextlib
import math
import os
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from ncray.analysis.frames import Frames, collect
from ncray.analysis.report_folder import ReportFolder
from ncray.cli.dry_run import print_plan
from ncray.cli.final_tables import print_tables
from ncray.core.errors import BAD_INPUT, INTERRUPTED, InputError, RunnerError, Stopped
from ncray.core.locations import SHARED, on_shared_mount, user_path
from ncray.core.own_files import in_the_way
from ncray.core.terminal import say
from ncray.core.versions import versions
from ncray.launch.launch import Launch, exit_status
from ncray.remote import cluster
from ncray.remote.background import Background
from ncray.remote.follow import follow
from ncray.remote.link import Link, take_over
from ncray.remote.request import OUTPUT_STARTS, RunRequest
from ncray.remote.target import Target
from ncray.runner.ray import cluster_file
from ncray.store.output_folder import OutputFolder
from ncray.sweep import sweep_file
from ncray.sweep.search import plugin_sources
from ncray.sweep.shipped import DEFAULT, DEFAULT_ON_A_CLUSTER

_SECONDS_BETWEEN_COPIES = 300


@dataclass(frozen=True)
class Flags:
    """The options of `ncray run`, apart from those that choose the sweep and the cluster."""

    out: Path | None
    data_root: Path | None
    dry_run: bool
    detach: bool
    max_hours: float | None
    yes: bool
    in_process: bool

    def __post_init__(self) -> None:
        if self.max_hours is not None and not 0 < self.max_hours < math.inf:
            raise InputError(f"--max-hours should be above 0, got {self.max_hours:g}")


class _LeftRunning(Exception):
    """Ctrl-C has ended this command, while the sweep itself keeps running."""


def run_command(source: str | None, assignments: Sequence[str], target: Target, flags: Flags) -> int:
    """Run the sweep on `target`, print the outcome, and return the exit status."""
    sweep = sweep_file.read(source or (DEFAULT if target.is_local else DEFAULT_ON_A_CLUSTER), assignments)
    out = flags.out or Path("runs", sweep.name)
    if target.takes_jobs:
        # An absolute --out names a folder on the cluster, so the mirror goes to the default place.
        local_out = Path("runs", sweep.name) if str(out).startswith(("/", "~")) else out
    else:
        use_shared_mount = target.address and not flags.out and SHARED in os.environ
        local_out = on_shared_mount(out) if use_shared_mount else out
    launch = Launch(sweep, local_out, flags.data_root, flags.in_process)
    if flags.dry_run:
        plan = launch.preview(None if target.is_local else str(target))
        _say_most_instances(launch, target)
        print_plan(plan)
        return 0

    folder, results = launch.folder, None
    try:
        if target.takes_jobs:
            status = _as_a_job(launch, Link(target=target, out=out), flags)
        elif flags.detach or target.address or Background(folder).is_running():
            status = _in_the_background(launch, target.address, flags)
        else:
            take_over(folder)
            results = launch.run(max_hours=flags.max_hours)
            status = exit_status(folder.plan(), results)
    except Stopped:
        status = INTERRUPTED
    except _LeftRunning:
        say(_goes_on(folder))
        return INTERRUPTED
    if status is None:
        say(_goes_on(folder))
        return 0
    if status != BAD_INPUT and folder.saved_plan():
        _print_outcome(folder, results, status, target)
    return status


def _in_the_background(launch: Launch, address: str | None, flags: Flags) -> int | None:
    """Start the sweep in a background process, or attach to one. Return its status, or `None` if detached."""
    folder, background = launch.folder, Background(launch.folder)
    take_over(folder)

    def request() -> RunRequest:
        data_root = flags.data_root and user_path(flags.data_root).resolve()
        paths = {"base": launch.sweep.base.resolve(), "out": folder.path, "data_root": data_root}
        return _request(launch, background.state, flags, address, **paths)

    if background.is_running():
        background.attach(request())
    else:
        launch.refuse_to_overwrite()
        _refuse_to_overwrite_log(folder.path / "run.log")
        with folder.locked():
            plugin_sources.record(launch.sweep.plugins, folder)
            background.state.mkdir(exist_ok=True)
            background.start(request())
    with _leaving_it_running():
        return follow(background, flags.detach)


def _refuse_to_overwrite_log(log: Path) -> None:
    if log.is_file() and (content := log.read_bytes()) and OUTPUT_STARTS.encode() not in content:
        raise in_the_way(log)


def _as_a_job(launch: Launch, link: Link, flags: Flags) -> int | None:
    """Submit the sweep to the cluster, or attach to its job. Return its status, or `None` if detached."""
    mirror, earlier = launch.folder, Link.of(launch.folder)
    say(f"Sweep {launch.sweep.name}, on {link.target}, mirrored in {mirror.path}")
    if earlier and earlier.out != link.out:
        raise InputError(
            f"{mirror.path} mirrors the cluster's {earlier.out}. Move it away, or use that --out."
        )
    with cluster.connected(link, mirror) as head, cluster.job_folder() as code:
        if earlier is None and mirror.saved_plan():
            raise InputError(f"{mirror.path} holds a local run. Move it away, or choose another --out.")
        request = _request(launch, code, flags, "auto", out=link.out, data_root=flags.data_root)
        if earlier and earlier.target != link.target and not earlier.settled and not mirror.saved_plan():
            raise InputError(f"{mirror.path} mirrors a sweep on {earlier.target}. Choose another --out.")
        launch.refuse_to_overwrite()
        if mirror.saved_plan():
            head.update_mirror()  # This raises if the cluster holds another run, or none.
        job = head.attach(request)
        if job is None:
            _say_most_instances(launch, link.target)
            should_ask = earlier is None and not flags.yes and sys.stdin.isatty()
            if should_ask and not typer.confirm("Submit?", err=True):
                raise InputError("nothing was submitted")
            mirror.create()
            plugin_sources.record(launch.sweep.plugins, mirror)
            job = head.submit(code, request)
        else:
            mirror.create()
            plugin_sources.record(launch.sweep.plugins, mirror)
            link.write(mirror)
            say("It is running already. Attaching.")
        due = time.monotonic() + _SECONDS_BETWEEN_COPIES

        def copy_now_and_then() -> None:
            nonlocal due
            if time.monotonic() > due:
                head.update_mirror()
                due = time.monotonic() + _SECONDS_BETWEEN_COPIES

        try:
            with _leaving_it_running():
                status = follow(job, flags.detach, copy_now_and_then)
                head.update_mirror()
        except RunnerError as error:
            raise RunnerError(f"{error}. {_goes_on(mirror)}") from None
    return status


def _request(launch: Launch, folder: Path, flags: Flags, address: str | None, **paths: Any) -> RunRequest:
    return RunRequest(
        sweep=launch.sweep.packed(folder),
        address=address,
        max_hours=flags.max_hours,
        in_process=flags.in_process,
        versions=versions(),
        git_commit=launch.git_commit,
        **paths,
    )


@contextlib.contextmanager
def _leaving_it_running() -> Iterator[None]:
    """Turn Ctrl-C into `_LeftRunning`."""
    try:
        yield
    except KeyboardInterrupt:
        raise _LeftRunning from None


def _goes_on(folder: OutputFolder) -> str:
    where = shlex.quote(str(folder.path))
    return f"The sweep keeps running, and the same command attaches again. To end it: ncray stop {where}"


def _say_most_instances(launch: Launch, target: Target) -> None:
    if target.cluster:
        config = cluster_file.read(target.cluster)
        say(f"It can use at most {cluster_file.most_instances(config, launch.workers_in_all)}.")


def _print_outcome(folder: OutputFolder, results: Frames | None, status: int, target: Target) -> None:
    plan, where = folder.plan(), shlex.quote(str(folder.path))
    results = results or collect(plan, folder)
    print_tables(plan, results, folder)
    say(f"\nThe numbers are in {folder.table('results')}")
    if (page := ReportFolder(folder).page).exists() and status != INTERRUPTED:
        say(f"The report is {page}")
    say(f"For the curves: ncray ui {where}\nFor every table: ncray report {where}")
    if failed := (results.results["status"] == "failed").sum():
        say(f"{failed} failed. To retry, run the same command again. For the causes: ncray status {where}")
    if status == INTERRUPTED:
        say("Stopped with checkpoints saved. To continue, run the same command again.")
    if target.cluster:
        say(f"The head keeps running. To shut it down: ray down {shlex.quote(str(target.cluster))}")

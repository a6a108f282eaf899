"""Submitting a sweep to a cluster, and keeping a local mirror of its output folder."""

import base64
import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from ncray.core.errors import InputError, RunnerError
from ncray.core.locations import PACKAGE
from ncray.remote import agent, transfer
from ncray.remote.link import Link
from ncray.remote.request import RunRequest
from ncray.runner.ray.job_client import JobClient, RayJob, connect
from ncray.store.output_folder import OutputFolder

_OUT, _DIGEST, _HOURS, _AGENT = "ncray.out", "ncray.request", "ncray.max_hours", "ncray.errand"
_SECONDS_FOR_AN_ANSWER = 600


@contextlib.contextmanager
def job_folder() -> Iterator[Path]:
    """A job's working folder, with a copy of this ncray, so that the cluster runs the same code."""
    with tempfile.TemporaryDirectory(prefix="ncray") as scratch:
        shutil.copytree(PACKAGE, Path(scratch, "ncray"), ignore=shutil.ignore_patterns("__pycache__"))
        yield Path(scratch)


@contextlib.contextmanager
def connected(link: Link, mirror: OutputFolder) -> Iterator["Cluster"]:
    with connect(link.target.address, link.target.cluster) as client:
        yield Cluster(client, link, mirror)


class Cluster:
    """A connection to the cluster that runs one sweep, together with the sweep's local mirror."""

    def __init__(self, client: JobClient, link: Link, mirror: OutputFolder) -> None:
        self._client, self._link, self._mirror = client, link, mirror
        self._follows_the_sweep = False

    def running_sweep(self) -> RayJob | None:
        """Return the running job that writes to this sweep's output folder, if there is one."""
        return next(
            (job for job in self._client.running() if job.tags.get(_OUT) == str(self._link.out)), None
        )

    def other_jobs(self) -> int:
        """Count the running jobs, apart from this sweep and ncray's agents."""
        others = [job for job in self._client.running() if job.tags.get(_OUT) != str(self._link.out)]
        return sum(_AGENT not in job.tags for job in others)

    def attach(self, request: RunRequest) -> RayJob | None:
        """Return the running sweep's job, if any. Raises `InputError` if it differs from the request."""
        job = self.running_sweep()
        if job:
            hours = float(job.tags[_HOURS]) if job.tags[_HOURS] else None
            request.check_attaching(job.tags[_DIGEST], hours, f"the cluster's {self._link.out}")
            self._follows_the_sweep = True
        return job

    def submit(self, folder: Path, request: RunRequest) -> RayJob:
        """Submit the request as a job, with `folder` as its working folder."""
        request.write(folder)
        self._link.model_copy(update={"settled": False}).write(self._mirror)
        tags = {_OUT: str(self._link.out), _DIGEST: request.digest, _HOURS: str(request.max_hours or "")}
        self._follows_the_sweep = True
        return self._client.submit("python -u -m ncray.remote.job .", folder, tags)

    def update_mirror(self, action: agent.Action = None) -> agent.AgentResponse:
        """Have the head do `action`, copy its changes to the mirror, and return its last answer."""
        # If the sweep had ended before the copy, the mirror is complete.
        settled = self.running_sweep() is None
        had, after = transfer.inventory(self._mirror.path), ""
        earlier = self._mirror.saved_plan()
        while True:
            once = None if after else action
            response = self._ask(
                agent.AgentRequest(out=self._link.out, action=once, has=set(had), after=after)
            )
            settled = settled and not response.running  # It may have been started on the head itself.
            if response.pack is None:
                break
            mirrored_plan = self._mirror.saved_plan()
            if mirrored_plan and response.sweep_id != mirrored_plan.id:
                raise InputError(
                    f"{self._mirror.path} is not a copy of the cluster's {response.out}. Move it away."
                )
            after = transfer.unpack(base64.b64decode(response.pack), self._mirror.path, had)
            if not after:
                break
            had = transfer.inventory(self._mirror.path)
        self._link.model_copy(update={"settled": settled}).write(self._mirror)
        plan = self._mirror.saved_plan()
        # As in a local run, the tables wait for the end, but those of another plan must not stay until then.
        is_due = plan and (settled or (earlier and earlier.model_dump() != plan.model_dump()))
        if is_due and response.pack is not None:
            self._rebuild_mirror(is_the_runs_end=settled and self._follows_the_sweep)
        return response

    def _rebuild_mirror(self, is_the_runs_end: bool) -> None:
        """Rewrite the mirror's tables and report.

        A run ends with a whole report. Other commands write a quick one, and only after a change.
        """
        changed = self._mirror.path / transfer.CHANGED
        is_whole = is_the_runs_end and not self._mirror.last_error.exists()
        if not (is_whole or changed.exists()):
            return
        from ncray.launch.rebuild import rebuild_with_report  # pandas and matplotlib are slow to import.

        rebuild_with_report(self._mirror, is_hurried=not is_whole)
        changed.unlink(missing_ok=True)

    def _ask(self, request: agent.AgentRequest) -> agent.AgentResponse:
        """Run the agent on the head, and wait for its answer."""
        with job_folder() as folder:
            (folder / agent.REQUEST).write_text(request.model_dump_json(), encoding="utf-8")
            job = self._client.submit("python -m ncray.remote.agent", folder, {_AGENT: ""})
        deadline = time.monotonic() + _SECONDS_FOR_AN_ANSWER
        while job.exit_status() is None:
            if time.monotonic() > deadline:
                raise RunnerError("the cluster's head has not answered in 10 minutes")
            time.sleep(0.5)
        chatter, marker, response = job.log().partition(agent.RESPONSE)
        job.delete()
        if not marker:
            last_line = chatter.strip().rpartition("\n")[2]
            raise RunnerError(f"the cluster's head could not read {self._link.out}: {last_line}")
        return agent.AgentResponse.model_validate_json(response.partition("\n")[0])

"""A short job that reads OUT on the cluster's head and answers in its log: `python -m ncray.remote.agent`.

A cluster therefore needs to offer only Ray's job API, and no SSH.
"""

import base64
import os
import stat
import sys
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ncray.core.locations import on_shared_mount
from ncray.remote import link, transfer
from ncray.remote.weights import HeadWeights
from ncray.store.output_folder import OutputFolder
from ncray.store.progress import describe_status

REQUEST, RESPONSE = "agent-request.json", "--- ncray answers "
Action = Literal["stop", "sync"] | None


class AgentRequest(BaseModel):
    """What the head is asked: to do `action`, and to send the files that the mirror lacks."""

    out: Path
    action: Action = None
    has: set[str] = set()  # The stamps of the mirror's files.
    after: str = ""  # The file at which the previous pack ended.


class AgentResponse(BaseModel):
    """The head's answer: the sweep's status, and one pack of changed files."""

    out: Path
    sweep_id: str | None
    running: bool
    status: str
    weights: HeadWeights
    pack: str | None  # The changed files, in base64, or `None` if OUT is itself the mirror.


def respond(request: AgentRequest) -> AgentResponse:
    """Carry out the request on the head, and describe the output folder."""
    folder = OutputFolder(on_shared_mount(request.out))
    running = folder.is_running()
    if request.action == "stop" and running:
        folder.ask_to_stop()
    elif request.action == "sync" and not running:  # A running sweep syncs by itself.
        from ncray.tracking.tracker import sync

        sync(folder)
    plan = folder.saved_plan()
    is_mirror = (folder.path / link.FILE).exists()
    pack = None if is_mirror else transfer.pack(folder.path, request.has, request.after)
    return AgentResponse(
        out=folder.path,
        sweep_id=plan.id if plan else None,
        running=running,
        status=describe_status(folder) if plan else "The sweep has not begun.",
        weights=HeadWeights.find(folder.path),
        pack=None if pack is None else base64.b64encode(pack).decode(),
    )


if __name__ == "__main__":
    # The answer names patients, and Ray leaves the log in a folder that the head's other users can read.
    if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
        os.fchmod(sys.stdout.fileno(), 0o600)
    print(RESPONSE + respond(AgentRequest.model_validate_json(Path(REQUEST).read_bytes())).model_dump_json())

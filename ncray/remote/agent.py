"""A short job on the head, which answers in its log: `python -m ncray.remote.agent`.

Ray's job service is then all that a cluster must offer, whether or not there is SSH to it.
"""

import base64
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ncray.core.locations import on_shared_mount
from ncray.remote import link, transfer
from ncray.results.output_folder import OutputFolder
from ncray.results.progress import describe_status

QUESTION, ANSWER = "question.json", "--- ncray answers "
Action = Literal["stop", "sync"] | None


class AgentRequest(BaseModel):
    out: Path
    action: Action = None
    has: set[str] = set()
    after: str = ""


class AgentResponse(BaseModel):
    out: Path
    sweep_id: str | None
    driven: bool
    status: str
    pack: str | None
    """In base64. `None` if the mirror is OUT itself, as when the command runs on the shared mount."""


def answer(question: AgentRequest) -> AgentResponse:
    folder = OutputFolder(on_shared_mount(question.out))
    driven = folder.has_driver()
    if question.action == "stop" and driven:
        folder.ask_to_stop()
    elif question.action == "sync" and not driven:  # a driver catches up by itself
        from ncray.tracking.tracker import sync

        sync(folder)
    plan = folder.saved_plan()
    is_mirror = (folder.path / link.FILE).exists()
    pack = None if is_mirror else transfer.pack(folder.path, question.has, question.after)
    return AgentResponse(
        out=folder.path,
        sweep_id=plan.id if plan else None,
        driven=driven,
        status=describe_status(folder) if plan else "The sweep has not begun.",
        pack=None if pack is None else base64.b64encode(pack).decode(),
    )


if __name__ == "__main__":
    print(ANSWER + answer(AgentRequest.model_validate_json(Path(QUESTION).read_bytes())).model_dump_json())

"""A short job on the head, which answers in its log: `python -m ncray.remote.agent`.

Ray's job service is then all that a cluster must offer, whether or not there is SSH to it.
"""

import base64
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ncray.remote import link, transfer
from ncray.report.progress import describe_status
from ncray.store.locations import on_shared_mount
from ncray.store.output_folder import OutputFolder

QUESTION, ANSWER = "question.json", "--- ncray answers "
Errand = Literal["stop", "sync"] | None


class Question(BaseModel):
    out: Path
    errand: Errand = None
    has: set[str] = set()
    after: str = ""


class Answer(BaseModel):
    out: Path
    sweep_id: str | None
    driven: bool
    status: str
    pack: str | None
    """In base64. `None` if the mirror is OUT itself, as when the command runs on the shared mount."""


def answer(question: Question) -> Answer:
    folder = OutputFolder(on_shared_mount(question.out))
    driven = folder.has_driver()
    if question.errand == "stop" and driven:
        folder.ask_to_stop()
    elif question.errand == "sync" and not driven:  # a driver catches up by itself
        from ncray.tracking.tracker import sync

        sync(folder)
    plan = folder.saved_plan()
    is_mirror = (folder.path / link.FILE).exists()
    pack = None if is_mirror else transfer.pack(folder.path, question.has, question.after)
    return Answer(
        out=folder.path,
        sweep_id=plan.id if plan else None,
        driven=driven,
        status=describe_status(folder) if plan else "The sweep has not begun.",
        pack=None if pack is None else base64.b64encode(pack).decode(),
    )


if __name__ == "__main__":
    print(ANSWER + answer(Question.model_validate_json(Path(QUESTION).read_bytes())).model_dump_json())

"""Watching a plug-in as it trains, for what would make its numbers wrong in silence."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ncray.core.options import ComponentConfig
from ncray.core.text import some
from ncray.models.frozen import Frozen
from ncray.models.reads import weights_read
from ncray.plugin.method import Method
from ncray.training.held_state import HeldState


class Oversight:
    """`files` are the weights files that building the method read, and `entry` is its config."""

    def __init__(self, method: Method, entry: ComponentConfig, files: list[Path]) -> None:
        self._method, self.held, self._resumed_without = method, HeldState(method), False
        setup = method.setup
        self._sources = {name: own for name, own in (("train", setup.train), ("val", setup.val)) if own}
        paths = [*method.user_paths(entry).values()]
        if setup.train.transform and setup.settings.transform:
            paths += setup.train.transform.user_paths(setup.settings.transform).values()
        self._hashed, self._unhashed = [Path(path).resolve() for path in paths], set[str]()
        self._note(files)

    @contextmanager
    def epoch(self) -> Iterator[None]:
        with weights_read() as files:
            yield
        self._note(files)
        self.held.notice_changes()
        for part in self._method.modules():
            if isinstance(part, Frozen):
                part.refuse_hidden_changes()

    def undeclared_splits(self) -> list[str]:
        """The method has read their bias labels, and does not say so."""
        read = (name for name, source in self._sources.items() if source.groups_were_read)
        return [name for name in read if name not in self._method.bias_labels]

    def caveats(self) -> Iterator[str]:
        if splits := self.undeclared_splits():
            whole = tuple(name for name in ("train", "val") if name in (*splits, *self._method.bias_labels))
            declaration = repr(whole).replace("'", '"')
            yield f"it reads bias labels without saying so. Declare `bias_labels = {declaration}`."
        if unsaved := sorted(self.held.unsaved):
            result = (
                "this trial was resumed without it"
                if self._resumed_without
                else "a resumed trial would lack it"
            )
            yield (
                f"it changes {some(unsaved, 5)}, which no checkpoint holds, so {result}. If later "
                "epochs depend on that, make it a buffer, or something with a `state_dict` that is made once "
                "in `__init__`."
            )
        if self._unhashed:
            yield (
                f"it reads {some(sorted(self._unhashed), 5)}, which is in no key, so a change there would go "
                "unnoticed. Name the file in an option of the type `UserPath`."
            )

    def state_dict(self) -> dict[str, Any]:
        return {
            "held": self.held.state_dict(),
            "undeclared": self.undeclared_splits(),
            "unhashed": sorted(self._unhashed),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.held.load_state_dict(state.get("held", {}))
        self._resumed_without = bool(self.held.unsaved)
        self._unhashed.update(state.get("unhashed", ()))
        for name in state.get("undeclared", ()):
            self._sources[name].groups_were_read = True

    def _note(self, files: list[Path]) -> None:
        """Only the files' names are kept, because a report may be passed on."""
        self._unhashed |= {file.name for file in files if not any(map(file.is_relative_to, self._hashed))}

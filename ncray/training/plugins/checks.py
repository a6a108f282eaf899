"""Watching a plug-in as it trains, for anything that would silently make its numbers wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ncray.core.files import file_digest
from ncray.core.options import ComponentConfig
from ncray.core.text import some
from ncray.models.frozen import Frozen
from ncray.models.weights.reads import weights_read
from ncray.plugin.method import Method
from ncray.training.plugins.extra_state import ExtraState


class PluginChecks:
    """Tracks the files, bias labels and extra state that a method with plug-ins uses.

    `entry` is the method's config. Building the method read the weights `files`, and wrote `written`.
    """

    def __init__(self, method: Method, entry: ComponentConfig, files: list[Path], written: set[Path]) -> None:
        self._method, self.extra_state, self._written = method, ExtraState(method), written
        setup = method.setup
        self._sources = {name: split for name, split in (("train", setup.train), ("val", setup.val)) if split}
        paths = [*method.user_paths(entry).values()]
        if setup.train.transform and setup.settings.transform:
            paths += setup.train.transform.user_paths(setup.settings.transform).values()
        self._in_key = [Path(path).resolve() for path in paths]
        self.files_read: dict[str, str] = {}  # The digest of each weights file outside the key, by path.
        self._note(files)

    @contextmanager
    def epoch(self) -> Iterator[None]:
        """Watch one epoch of training, and note the files that it read and the state that it changed."""
        with weights_read(self._written) as files:
            yield
        self._note(files)
        self.extra_state.notice_changes()
        for part in self._method.modules():
            if isinstance(part, Frozen):
                part.refuse_hidden_changes()

    def undeclared_splits(self) -> list[str]:
        """List the splits whose bias labels the method has read without declaring them in `bias_labels`."""
        read = (name for name, source in self._sources.items() if source.groups_were_read)
        return [name for name in read if name not in self._method.bias_labels]

    def caveats(self) -> Iterator[str]:
        """Yield a caveat for undeclared bias labels, for unused class weights and for unsaved state."""
        if splits := self.undeclared_splits():
            whole = tuple(name for name in ("train", "val") if name in (*splits, *self._method.bias_labels))
            declaration = repr(whole).replace("'", '"')
            yield f"it reads bias labels without saying so. Declare `bias_labels = {declaration}`."
        setup = self._method.setup
        is_unsaid = self._method.weighs_classes is None
        if setup.settings.class_weights != "none" and is_unsaid and not setup.has_weighed_classes:
            yield (
                "it trains without class weights, because its loss calls neither `setup.cross_entropy` nor "
                "`setup.weighted`. If it weighs classes by itself, declare `weighs_classes = True`."
            )
        if unsaved := sorted(self.extra_state.unsaved):
            yield (
                f"it changes {some(unsaved, 5)}, which no checkpoint can hold, so an interrupted trial "
                "starts again. To let it resume, give that a `state_dict`, and make it once in `__init__`."
            )

    def state_dict(self) -> dict[str, Any]:
        return {
            "held": self.extra_state.state_dict(),
            "undeclared": self.undeclared_splits(),
            "has_weighed_classes": self._method.setup.has_weighed_classes,
        }

    def is_whole(self, state: dict[str, Any]) -> bool:
        return self.extra_state.is_whole(state["held"])

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.extra_state.load_state_dict(state["held"])
        self._method.setup.has_weighed_classes |= state["has_weighed_classes"]
        for name in state["undeclared"]:
            self._sources[name].groups_were_read = True

    def _note(self, files: list[Path]) -> None:
        for file in files:
            if str(file) not in self.files_read and not any(map(file.is_relative_to, self._in_key)):
                self.files_read[str(file)] = file_digest(file)

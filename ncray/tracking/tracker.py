"""Mirroring in the background, so that a slow or absent MLflow never holds up a trial."""

import shlex
import threading
from collections.abc import Callable, Iterable
from typing import Self

from ncray.core.errors import InputError
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan, Trial
from ncray.tracking.database import without_password
from ncray.tracking.sync import MlflowSync

_SECONDS_APART, _SECONDS_AFTER_FAILURE, _SECONDS_WHEN_INTERRUPTED = 2, 30, 5


def sync(folder: OutputFolder) -> None:
    """Catch up once, as the folder's only driver: two writers would each create a run."""
    plan = folder.plan()
    with folder.driving():
        try:
            mirror = MlflowSync(plan, folder)
            for trial in plan.all_trials():
                mirror.update(trial)
            mirror.summarise()
        except Exception as error:
            raise InputError(f"MLflow failed: {_describe(error)}") from error


def _describe(error: Exception) -> str:
    first_line = next(iter(str(error).splitlines()), type(error).__name__)
    return without_password(first_line)[:300]


class Tracker:
    def __init__(self, plan: Plan, folder: OutputFolder, warn: Callable[[str], None]) -> None:
        self._plan, self._folder, self._warn = plan, folder, warn
        self._mirror: MlflowSync | None = None
        self._failed = False
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._changed: dict[str, Trial] = {}
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        self.notice(self._plan.all_trials())
        self._thread.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._closing.set()
        self._thread.join(_SECONDS_WHEN_INTERRUPTED if error_type is KeyboardInterrupt else None)
        if self._failed:
            where = shlex.quote(str(self._folder.path))
            self._warn(f"MLflow is behind. When it is back, run: ncray sync {where}")

    def notice(self, trials: Iterable[Trial]) -> None:
        with self._lock:
            self._changed |= {trial.key: trial for trial in trials}

    def _work(self) -> None:
        while not self._closing.is_set():
            self._catch_up()
            self._closing.wait(_SECONDS_AFTER_FAILURE if self._failed else _SECONDS_APART)
        self._catch_up(last=True)

    def _catch_up(self, last: bool = False) -> None:
        with self._lock:
            trials, self._changed = list(self._changed.values()), {}
        try:
            self._mirror = self._mirror or MlflowSync(self._plan, self._folder)
            for trial in trials:
                self._mirror.update(trial)
            if last:
                self._mirror.summarise()
            self._failed = False
        except Exception as error:  # whatever MLflow's trouble, the sweep goes on
            if not self._failed:
                self._warn(f"MLflow failed, and training goes on without it: {_describe(error)}")
            self._mirror, self._failed = None, True
            self.notice(trials)

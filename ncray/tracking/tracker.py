"""Keeping MLflow up to date, during a run or once. Whatever goes wrong with MLflow, training goes on."""

import importlib.util
import shlex
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Self

import filelock

from ncray.core.errors import InputError
from ncray.core.pacing import Pace
from ncray.core.terminal import say
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan, Trial
from ncray.tracking.database import user_tracking_uri, without_password, writers_lock
from ncray.tracking.sync import MlflowSync

_SECONDS_APART, _SECONDS_AFTER_FAILURE, _SECONDS_WHEN_INTERRUPTED = 2, 30, 5
_SECONDS_APART_IN_PROCESS = 30
_SECONDS_FOR_ANOTHER_WRITER = 60
_SECONDS_FOR_FIRST_TRIAL = 30


def has_mlflow() -> bool:
    return importlib.util.find_spec("mlflow") is not None


def sync(folder: OutputFolder) -> None:
    """Bring MLflow up to date once, as the only writer, because two would each create a run for a trial.

    A run on another machine writes to that machine's database, so it does not stand in the way.
    """
    plan, server = folder.plan(), user_tracking_uri()
    with ExitStack() as locks:
        if server or not folder.is_running():
            locks.enter_context(folder.locked())
        try:
            if not server:
                locks.enter_context(writers_lock(folder, plan.id, seconds=0))
            syncer = MlflowSync(plan, folder)
            for trial in plan.all_trials():
                syncer.update(trial)
            syncer.summarise()
        except filelock.Timeout:
            raise BeingWritten(f"another ncray is writing to the MLflow database of {folder.path}") from None
        except Exception as error:
            raise InputError(f"MLflow failed: {_describe(error)}") from error
    if syncer.refused:
        raise Refused(_refusals(syncer))


class BeingWritten(InputError):
    """Another process is keeping the database up to date."""


class Refused(InputError):
    """MLflow refused some runs, and has all the others."""


def _refusals(syncer: MlflowSync) -> str:
    (what, error), *others = syncer.refused.values()
    more = f", and for {len(others):,} more" if others else ""
    return f"MLflow has refused the run for {what}{more}: {_describe(error)}"


def _describe(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    first_line = next(iter(str(error).splitlines()), type(error).__name__)
    return without_password(first_line)[:300]


class Tracker:
    """Keeps MLflow up to date, on a thread or, without `background`, when `sync_if_due` finds it is time.

    In-process runs use no background thread, because it would compete for the GIL and inflate training times.
    """

    def __init__(self, plan: Plan, folder: OutputFolder, background: bool) -> None:
        self._plan, self._folder, self._background = plan, folder, background
        self._syncer: MlflowSync | None = None
        self._writers_lock: filelock.BaseFileLock | None = None
        self._failed = False
        self._refused: set[str] = set()  # These trials are tried again at the end.
        self._changed = {trial.key: trial for trial in plan.all_trials()}
        self._pace = Pace(_SECONDS_APART_IN_PROCESS)
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._has_begun = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        if self._background:
            self._thread.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._closing.set()
        self._has_begun.set()
        if not self._background:
            self._thread.start()  # The last sync uses the thread too, so that Ctrl-C need not wait for it.
        self._thread.join(_SECONDS_WHEN_INTERRUPTED if error_type is KeyboardInterrupt else None)
        if self._syncer and self._syncer.refused:
            say(_refusals(self._syncer))
        if self._failed or (self._syncer and self._syncer.refused):
            where = shlex.quote(str(self._folder.path))
            say(f"MLflow lacks some results. Once it works again, run: ncray sync {where}")

    def notice(self, trials: Iterable[Trial]) -> None:
        """Have the next sync look at these trials."""
        with self._lock:
            for trial in trials:
                self._changed[trial.key] = trial
                if not self._has_begun.is_set() and self._folder.trial(trial.key).history_file.exists():
                    self._has_begun.set()

    def sync_if_due(self) -> None:
        if self._pace.is_due():
            with self._pace.timing():
                self._sync()

    def _work(self) -> None:
        # Starting MLflow takes seconds of a core, which Ray and the first trials need first.
        self._has_begun.wait(_SECONDS_FOR_FIRST_TRIAL)
        while not self._closing.is_set():
            self._sync()
            self._closing.wait(_SECONDS_AFTER_FAILURE if self._failed else _SECONDS_APART)
        self._sync(last=True)
        if self._writers_lock:
            self._writers_lock.release()

    def _become_the_writer(self) -> None:
        if self._writers_lock is None and not user_tracking_uri():
            lock = writers_lock(self._folder, self._plan.id, _SECONDS_FOR_ANOTHER_WRITER)
            lock.acquire()
            self._writers_lock = lock

    def _sync(self, last: bool = False) -> None:
        if not has_mlflow():
            return
        if last:
            self.notice(trial for trial in self._plan.all_trials() if trial.key in self._refused)
        with self._lock:
            trials, self._changed = list(self._changed.values()), {}
        syncer, self._syncer = self._syncer, None  # It is reused only if this sync ends normally.
        try:
            self._become_the_writer()
            is_new = syncer is None
            syncer = syncer or MlflowSync(self._plan, self._folder)
            for trial in trials:
                syncer.update(trial)
                self._refused.update(syncer.refused)
            # An earlier run's means and report may not fit this plan, and would stand until its end.
            if last or (is_new and syncer.has_summaries()):
                syncer.summarise()
            self._syncer, self._failed = syncer, False
        except Exception as error:
            if not self._failed:
                say(f"MLflow failed, and training goes on without it: {_describe(error)}")
            self._failed = True
            self.notice(trials)

"""A sweep's output folder, which the commands call OUT."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from ncray.core import files
from ncray.core.errors import InputError, RunnerError
from ncray.core.locations import user_path
from ncray.core.own_files import OwnFiles, in_the_way
from ncray.store import upgrade
from ncray.store.plan import FORMAT, Cell, Plan
from ncray.store.trial_folder import TrialFolder

TABLES = ("results", "history", "summary")
# In a folder without a record of ncray's files, a table is recognised by its first columns.
_FIRST_COLUMNS = {
    "results": b"trial,dataset,model,bias_ratio,method,seed,workers,",
    "history": b"trial,epoch,",
    "summary": b"dataset,model,bias_ratio,method,workers,",
    "search": b"trial,search,candidate,",
}
_REMAKE = "If you remove it, the next run writes it again and keeps the finished trials."


class OutputFolder:
    """The paths in OUT, and its saved plan and lock."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = user_path(path).resolve()
        self.ray_log = self.path / "ray.log"
        self.last_error = self.path / "last-error.txt"
        self.set_aside = self.path / "set-aside"
        self.best_sweep = self.path / "best.yaml"
        self.plugin_sources = self.path / ".plugin-sources.json"
        self.own_files = OwnFiles(self.path / ".written.json", self._recognised_tables)
        self._plan = self.path / "sweep.json"
        self._trials = self.path / "trials"
        self._samples = self.path / "samples"
        self._lock = self.path / ".lock"
        self._stop = self.path / ".stop"

    def trial(self, key: str) -> TrialFolder:
        return TrialFolder(self._trials / key)

    def home(self, key: str) -> "OutputFolder":
        """The folder that holds this trial and its plug-ins."""
        return self

    def guesser(self, key: str) -> TrialFolder:
        return TrialFolder(self.path / "guessers" / key)

    def started_keys(self) -> set[str]:
        """The keys of the trials that have a folder, finished or not."""
        return {path.name for path in self._trials.iterdir()} if self._trials.is_dir() else set()

    def samples(self, cell: Cell) -> Path:
        """The file that identifies the cell's validation and test samples. All seeds share it."""
        data = json.dumps([cell.settings["dataset"], cell.fingerprint], sort_keys=True)
        return self._samples / f"{hashlib.sha256(data.encode()).hexdigest()[:16]}.npz"

    def outside_samples(self, name: str) -> Path:
        return self._samples / f"outside-{name}.npz"

    def outside_names(self) -> list[str]:
        """The names of the outside sets whose samples are saved here."""
        return sorted(path.stem.removeprefix("outside-") for path in self._samples.glob("outside-*.npz"))

    def table(self, name: str) -> Path:
        return self.path / f"{name}.csv"

    def saved_plan(self) -> Plan | None:
        """The plan in `sweep.json`, or `None` if there is no such file."""
        try:
            saved = files.read_json(self._plan)
        except InputError as error:
            raise InputError(f"{error}. {_REMAKE}") from None
        if saved is None:
            return None
        if isinstance(saved, dict) and isinstance(saved.get("format"), int) and saved["format"] > FORMAT:
            raise InputError(
                f"{self.path} has format {saved['format']}, newer than this ncray's {FORMAT}. Upgrade ncray."
            )
        try:
            return Plan.model_validate(upgrade.plan(saved))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{self._plan} is damaged, or was not written by ncray. {_REMAKE}") from None

    def plan(self) -> Plan:
        """The saved plan. Raise if there is none."""
        plan = self.saved_plan()
        if plan is None:
            raise InputError(f"{self.path} is not a sweep's output folder: it has no sweep.json")
        return plan

    def write_plan(self, plan: Plan) -> None:
        if self.table("search").exists():
            # Start the record of ncray's files first. Without it, another sweep's search.csv would be taken
            # for this sweep's once the folder has a plan.
            with self.own_files.changing():
                pass
        files.write_json(self._plan, plan.model_dump(mode="json"))

    def is_running(self) -> bool:
        return files.is_locked(self._lock)

    def ask_to_stop(self) -> None:
        self._stop.touch()

    def is_asked_to_stop(self) -> bool:
        return self._stop.exists()

    def require_in_place(self) -> None:
        """Raise if the folder has gone, because writing on would fill a new one under the old name."""
        if not (self._lock.exists() or self._plan.exists()):
            raise RunnerError(
                f"{self.path} was moved or deleted during the run, which has therefore ended. "
                "To continue, name the folder's new place with --out."
            ) from None

    def require_space(self) -> None:
        """Raise if nothing can be written, because a worker on a full disk cannot even record its failure."""
        with tempfile.TemporaryFile(dir=self.path, buffering=0) as file:
            file.write(bytes(4096))

    def create(self) -> None:
        with self._writing():
            self.refuse_to_overwrite()
            self._trials.mkdir(parents=True, exist_ok=True)
            for folder in (self.path, self._trials):
                tempfile.TemporaryFile(dir=folder).close()
            if not self._lock.exists():
                self._lock.touch()  # The lock shows that ncray uses the folder, even before it has a plan.

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create and lock the folder, so that one run at a time uses it. The lock dies with the process."""
        self.create()
        with ExitStack() as stack:
            with self._writing():
                # The timeout allows for `ncray status`, which takes the lock briefly to see if it is free.
                stack.enter_context(filelock.FileLock(self._lock, timeout=1))
                self._stop.unlink(missing_ok=True)
            try:
                yield
            except Exception:
                self.require_in_place()
                raise

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except filelock.Timeout:
            raise InputError(
                f"another ncray is running in {self.path}. Wait for it to end, or use another folder."
            ) from None
        except OSError as error:
            raise InputError(f"cannot write to the output folder {self.path}: {error.strerror}") from None

    def refuse_to_overwrite(self) -> None:
        """Raise if a file of the user's stands where every run writes one."""
        is_new = self.saved_plan() is None and not os.path.exists(self._lock)
        self.own_files.refuse_others(self.table(name).name for name in TABLES)
        if is_new and os.path.lexists(self.last_error):
            raise in_the_way(self.last_error)

    def _recognised_tables(self) -> Iterator[str]:
        """Yield the names of the tables that ncray wrote, for a folder without a record of its files."""
        # A run writes its plan before any table. The user may have removed the plan, as `_REMAKE` advises.
        if not (os.path.exists(self._plan) or any(self._trials.glob("*/settings.json"))):
            return
        for name, columns in _FIRST_COLUMNS.items():
            if self.table(name).is_file():
                with self.table(name).open("rb") as file:
                    if file.read(len(columns)) == columns:
                        yield self.table(name).name

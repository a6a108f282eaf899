"""How far a sweep has come, read from its folders. The live display and `ncray status` share it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from datetime import timedelta

from ncray.core.text import plural
from ncray.store.history import seconds_of
from ncray.store.integrity import flaw_notes
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan, Trial, swept_within
from ncray.store.trial_folder import Pulse
from ncray.store.trial_state import Status, TrialState


@dataclass(frozen=True)
class TrialProgress:
    status: Status = "pending"
    reason: str | None = None
    running: bool = False
    epochs: int = 0
    seconds: float = 0.0
    stalled: bool = False
    overdue: bool = False  # True if it has stalled for so long that a stop does not wait for it.
    unmeasured: tuple[tuple[str, str], ...] = ()  # What a finished trial could not measure, and why.
    latest: str = ""  # A running trial's latest validation score, in words.


class Progress:
    """The progress of every trial in a plan, as of the last `refresh`."""

    def __init__(self, plan: Plan, folder: OutputFolder) -> None:
        self._folder = folder
        self._swept = swept_within(
            plan.cells, lambda cell: (cell.dataset, cell.model, cell.bias_ratio, cell.method)
        )
        self.trials = {trial.key: trial for trial in plan.all_trials()}
        self.by_key = {
            key: TrialProgress("skipped" if trial.cell.skipped else "pending")
            for key, trial in self.trials.items()
        }
        self.refresh()

    def refresh(self) -> list[Trial]:
        """Read the trials that have started and not ended, and return those that have changed."""
        changed = []
        for key in sorted(self._folder.started_keys() & self.trials.keys()):
            if self.by_key[key].status == "pending":
                now = self._read(self.trials[key])
                if now != self.by_key[key]:
                    self.by_key[key] = now
                    changed.append(self.trials[key])
        return changed

    def counts(self) -> Counter[str]:
        return Counter("running" if now.running else now.status for now in self.by_key.values())

    def failures(self) -> list[str]:
        return [self.describe(key) for key, now in self.by_key.items() if now.status == "failed"]

    def flaws(self) -> list[str]:
        return flaw_notes(
            now.reason for now in self.by_key.values() if now.status == "pending" and now.reason
        )

    def running(self) -> list[str]:
        return [self.describe(key) + now.latest for key, now in self.by_key.items() if now.running]

    def describe(self, key: str) -> str:
        """One line that names a trial and says how far it has come."""
        trial, now = self.trials[key], self.by_key[key]
        cell = trial.cell
        name = " ".join([str(trial), *cell.spell([] if cell.candidate else self._swept(cell))])
        if now.status == "failed":
            return f"{name} failed: {now.reason} ({self._folder.trial(key).error})"
        if now.status == "done":
            return f"{name}: {now.reason or 'done after ' + plural(now.epochs, 'epoch')}"
        pulse = self._folder.trial(key).pulse() if now.stalled else None
        return f"{name}: epoch {now.epochs}/{cell.epochs}{f', {stall_warning(pulse)}' if pulse else ''}"

    def summary(self, with_time: bool = True) -> str:
        counts = self.counts()
        parts = [f"{counts['done']}/{len(self.trials)} done"]
        parts += [
            f"{counts[kind]} {kind}" for kind in ("running", "pending", "failed", "skipped") if counts[kind]
        ]
        if with_time and counts["running"] + counts["pending"]:
            parts.append(self._time_left(max(counts["running"], 1)))
        return ", ".join(parts)

    def _time_left(self, at_once: int) -> str:
        """Estimate the time left from the pace of similar trials, ignoring start-up and early stopping."""
        if any(now.stalled for now in self.by_key.values()):
            return "time left not known while a trial is stalled"
        seconds: dict[object, float] = defaultdict(float)
        ran, left = Counter[object](), Counter[object]()
        for key, now in self.by_key.items():
            cell = self.trials[key].cell
            train = cell.settings["train"]
            kind = (
                cell.dataset,
                cell.model_label,
                train["model"].get("freeze") is True,
                cell.input_size,
                cell.workers,
            )
            seconds[kind] += now.seconds
            ran[kind] += now.epochs
            if now.status == "pending":
                left[kind] += cell.epochs - now.epochs
        paced = [kind for kind in left if ran[kind]]
        if not paced:
            return "time left not known yet"
        estimate = sum(left[kind] * seconds[kind] / ran[kind] for kind in paced) / at_once
        return f"{'about' if len(paced) == len(left) else 'over'} {timedelta(seconds=round(estimate))} left"

    def _read(self, trial: Trial) -> TrialProgress:
        trial_folder = self._folder.trial(trial.key)
        claimed = trial_folder.is_claimed()
        state = TrialState.read(trial, self._folder)
        seconds = sum(map(seconds_of, state.history))
        # A candidate that diverged counts as done, not as failed.
        if trial.cell.candidate and state.result and state.result.diverged:
            return TrialProgress("done", state.reason, False, len(state.history), seconds)
        running = claimed and state.status == "pending"
        unmeasured = tuple(state.result.unmeasured.items()) if state.result else ()
        progress = TrialProgress(
            state.status, state.reason, running, len(state.history), seconds, unmeasured=unmeasured
        )
        if running and state.history:
            score = state.history[-1]["metrics"].get(metric := f"val/{trial.cell.headline}")
            progress = replace(progress, latest="" if score is None else f", {metric} {score:.1%}")
        pulse = trial_folder.pulse() if running else None
        return replace(progress, stalled=pulse.is_stalled, overdue=pulse.is_overdue) if pulse else progress


def stall_warning(pulse: Pulse) -> str:
    return f"stalled: no progress for {timedelta(seconds=round(pulse.silence))}"


def describe_status(folder: OutputFolder) -> str:
    """The text that `ncray status` prints."""
    plan, running = folder.plan(), folder.is_running()
    progress = Progress(plan, folder)
    lines = [f"Sweep {plan.name}: {progress.summary()}", *progress.running(), *progress.failures()]
    lines += progress.flaws()
    if not running and folder.last_error.exists():
        lines.append(f"Its last run ended with: {folder.last_error.read_text(encoding='utf-8')}")
    if not running and progress.counts()["pending"]:
        lines.append("It is not running. To continue it, run the command that started it.")
    elif running and folder.is_asked_to_stop():
        lines.append("It will stop once each running trial has finished its epoch, or has stalled.")
    return "\n".join(lines)

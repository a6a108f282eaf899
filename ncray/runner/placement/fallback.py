"""What follows when a trial runs out of GPU memory, or one of its speed-ups fails.

Neither is the trial's fault, so neither costs a retry. The worker records a setback for the trial's kind and
gives up its process, whose CUDA context may be broken. The other trials of that kind save their checkpoints
and stop. They all go on in the next round, with the remedy for that setback.
"""

import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ncray.core import files
from ncray.core.errors import SpeedUpFailed, is_out_of_gpu_memory
from ncray.runner.placement.devices import is_crowded
from ncray.runner.specs import ExperimentSpec, TrialSpec


class PutOff(Exception):
    """Raised when a trial must wait for the next round.

    The exception must reach Ray, which replaces a process after an error.
    """


class Setback(BaseModel):
    """A fault of a GPU or a speed-up, and the remedy that the next round applies."""

    remedy: Literal["more room", "inputs on host", "plain path"]
    cause: str

    def applied_to(self, spec: TrialSpec) -> TrialSpec:
        if self.remedy == "plain path":
            return spec.model_copy(update={"fallback": self.cause})
        if self.remedy == "inputs on host":
            return spec.model_copy(update={"inputs_on_host": True})
        return spec.model_copy(update={"resources": spec.resources.shared_by(spec.resources.sharers // 2)})

    def note(self, spec: TrialSpec) -> str:
        if self.remedy == "plain path":
            return f"Note: {spec.label} goes on by the slower, plain path, because {self.cause}."
        if self.remedy == "inputs on host":
            return (
                f"Note: {spec.label} ran out of GPU memory, and goes on with its data in the host's memory."
            )
        sharers = spec.resources.sharers
        return (
            f"Note: {spec.label} ran out of GPU memory with {sharers} trials on each GPU, "
            f"and goes on with {sharers // 2}."
        )


def put_off_after(error: Exception, spec: TrialSpec) -> None:
    """If the error is a setback, record it and raise `PutOff`."""
    if spec.resources.sharers > 1 and is_crowded(error):
        setback = Setback(remedy="more room", cause=str(error))
    elif spec.resources.sharers and is_out_of_gpu_memory(error) and not spec.inputs_on_host:
        setback = Setback(remedy="inputs on host", cause=str(error))
    elif isinstance(error, SpeedUpFailed) and not spec.fallback:
        setback = Setback(remedy="plain path", cause=str(error))
    elif is_out_of_gpu_memory(error) and spec.cell.settings["resources"]["compile"] and not spec.fallback:
        setback = Setback(remedy="plain path", cause="it ran out of GPU memory with a compiled encoder")
    else:
        return
    files.write_json(_path(spec), setback.model_dump())
    raise PutOff(setback.note(spec)) from error


def is_put_off(spec: TrialSpec) -> bool:
    """Whether a trial of this kind has met a setback in this round."""
    return _path(spec).exists()


def later_rounds(experiment: ExperimentSpec, tell: Callable[[str], None]) -> Iterator[ExperimentSpec]:
    """Yield each further round: the unfinished trials, with the remedies for their setbacks.

    Run each round before asking for the next.
    """
    while not experiment.specs[0].is_asked_to_stop():
        unfinished = [spec for spec in experiment.specs if spec.folder.result() is None]
        setbacks = [(spec, _setback_of(spec)) for spec in unfinished]
        notes = dict.fromkeys(setback.note(spec) for spec, setback in setbacks if setback)
        if not notes:
            return
        for note in notes:
            tell(note)
        specs = [setback.applied_to(spec) if setback else spec for spec, setback in setbacks]
        experiment = experiment.model_copy(update={"specs": specs})
        yield experiment


def _setback_of(spec: TrialSpec) -> Setback | None:
    return Setback.model_validate(files.read_json(_path(spec))) if is_put_off(spec) else None


def _path(spec: TrialSpec) -> Path:
    """Return the file that records a setback for this kind of trial.

    The name covers the run and the remedies so far, so a later run or round does not see this file.
    """
    train = spec.cell.settings["train"]
    sizes = [spec.cell.input_size, train["batch_size"], train["precision"]]
    remedies = [spec.resources.sharers, spec.inputs_on_host, bool(spec.fallback)]
    kind = repr((spec.storage_marker.name, spec.label, sizes, remedies))
    return spec.storage_marker.with_name(f"setback-{hashlib.sha256(kind.encode()).hexdigest()}.json")

"""What the frames need of one trial. That of a finished trial is saved, since parsing JSON is slow."""

import json
import zlib
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ncray.core.own_files import file_stamp
from ncray.results.memo import Memo
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Trial
from ncray.results.trial_state import TrialState


class Reading(NamedTuple):
    outcome: dict[str, Any]  # These are its columns of results.csv, from `status` to `device`.
    workers: int | None
    selected: dict[str, float | None]  # These are the metrics of the selected epoch.
    epochs: list[list[Any]]  # Each epoch has its number, its phase and whether that is the last.
    metrics: list[str]
    values_em: NDArray[np.float64]  # This has a row for each epoch, and a column for each metric.
    checksum: int  # This covers all of the above.


def read(trial: Trial, folder: OutputFolder, saves: bool) -> Reading:
    own, cell = folder.trial(trial.key), trial.cell
    stamps = [file_stamp(path) for path in (own.history_file, own.result_file, own.names_file)]
    rules = [cell.select, cell.epochs, cell.skipped, cell.class_names, cell.group_names, trial.guesser]
    memo = Memo(own.saved_reading, stamps, rules)
    if (content := memo.read()) is None:
        state = TrialState.read(trial, folder)
        content = _packed(state)
        if saves and state.status == "done":
            memo.write(content)
    return _unpacked(content)


def _packed(state: TrialState) -> bytes:
    """A line of JSON, and then the values."""
    records = (record["metrics"] for record in state.history)
    # Consecutive epochs with the same metrics are converted together, which is much faster.
    blocks = [(names, [[*each.values()] for each in own]) for names, own in groupby(records, key=tuple)]
    metrics = sorted({name for names, _ in blocks for name in names})
    column = {name: place for place, name in enumerate(metrics)}
    values_em, start = np.full((len(state.history), len(metrics)), np.nan, "<f8"), 0
    for names, rows in blocks:
        values_em[start : start + len(rows), [column[name] for name in names]] = np.array(rows, float)
        start += len(rows)
    selected, result = state.selected(), state.result
    outcome = {
        "status": state.status,
        "epoch": selected and selected["epoch"],
        "epochs_run": len(state.history),
        "stop_reason": state.reason or (result and result.stop_reason),
        "stop_epoch": result and result.stop_epoch,
        "select": state.trial.cell.select,
        "caveat": result and result.caveat,
        "device": result and result.device,
    }
    epochs = [[record["epoch"], record["phase"], record["last_phase"]] for record in state.history]
    about = [outcome, result and result.workers, selected["metrics"] if selected else {}, epochs, metrics]
    return json.dumps(about).encode() + b"\n" + values_em.tobytes()


def _unpacked(content: bytes) -> Reading:
    about, _, values = content.partition(b"\n")
    outcome, workers, selected, epochs, metrics = json.loads(about)
    values_em = np.frombuffer(values, "<f8").reshape(len(epochs), len(metrics))
    return Reading(outcome, workers, selected, epochs, metrics, values_em, zlib.crc32(content))

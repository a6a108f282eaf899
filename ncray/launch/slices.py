"""Finding the slices of one finished trial, for `ncray slices`. Nothing is trained."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ncray.analysis.layout import baseline_column, check_baseline, layouts
from ncray.analysis.slices.conditions import label_like
from ncray.analysis.slices.finding import Slicing, find_slices
from ncray.analysis.slices.proposing import Seen
from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.data.batches import BatchSource
from ncray.data.contents.texts import texts_of
from ncray.data.datasets.from_table import TableDataset
from ncray.data.datasets.synthetic import Generated
from ncray.data.inputs import Inputs
from ncray.data.loading.pipeline import records_by_id
from ncray.data.splits import Data, Integers, Split
from ncray.data.tables import frames
from ncray.data.tables.reader import Record
from ncray.launch import predict
from ncray.report.slices import Examined
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan, Trial
from ncray.store.predictions import FOUND_SLICE, read_samples, write_samples
from ncray.training.evaluation import arrays_of
from ncray.training.records import samples_of
from ncray.training.restore import Restored, check_recorded_loss, dataset_entry, is_in_stop_weights

_IMAGES_AT_ONCE = 64


def usual_trials(plan: Plan, folder: OutputFolder, method: str | None) -> list[Trial]:
    """The first finished seed in each row of the tables: of `method`, or else of the baseline."""
    tables, trials = layouts(plan), dict[str, Trial]()
    if method is not None:
        check_baseline(tables, method, "--method")
    for layout in tables:
        column = baseline_column(layout, method)
        if method is not None and not layout.has_column(method):
            continue
        for cell in (cells[column] for cells in layout.cells.values() if column in cells):
            of_cell = (Trial(key, seed, cell) for seed, key in cell.trials.items())
            if state := next(predict.finished(of_cell, folder), None):
                trials[state.trial.key] = state.trial
    if not trials:
        raise InputError(
            f"{method or 'the baseline'} has no finished trial. Choose one with --method or --trial."
        )
    return list(trials.values())


def examine(folder: OutputFolder, trial: Trial, locations: Locations, audits: bool) -> Examined:
    """Find the trial's slices on its validation split. With `audits`, test samples are then put into them."""
    if trial.cell.validation == "none":
        raise InputError(f"{trial} has no validation split, and slices are never found on test data")
    with predict.kept_model(folder, trial, locations, is_in_stop_weights(folder, trial, None)) as model:
        check_recorded_loss(model, folder.trial(trial.key).history())
        entry = dataset_entry(folder, trial, locations)
        data, dataset, val = model.data, DATASETS.build(entry, locations), model.data.splits["val"]
        if audits and isinstance(dataset, Generated):
            raise InputError(
                f"--audit: each seed draws the test images of {dataset.name}, so seeds share no slices"
            )
        records, left_out = {}, []
        if isinstance(dataset, TableDataset):
            dataset.refuses_doubtful_values = False
            records = records_by_id(dataset, trial.cell.bias_ratio)
            left_out = [*dataset.id_columns(entry), *dataset.label_columns]
        seen = _seen(model, val, records, left_out)
        telling = label_like(seen.table, val.labels if val.clean_labels is None else val.clean_labels)
        known = _known(data).assign(**{name: seen.table[name] for name in telling})
        seen = seen._replace(table=seen.table.drop(columns=telling))
        slicing = find_slices(seen, seen.called_n != val.labels, val.who().units(), known)
        if audits:
            test = _seen(model, data.splits["test"], records, left_out, like=seen.table)
            _save_audit(folder, trial, data, slicing, slicing.numbers_of(test))
        pixels = val.inputs() if data.spec.kind == "image" else None
        return Examined(trial, model.epoch, slicing, val.labels, seen.called_n, _rows(data, records), pixels)


def _seen(
    model: Restored,
    split: Split,
    records: Mapping[str, Record],
    left_out: Sequence[str],
    like: pd.DataFrame | None = None,
) -> Seen:
    """What the slices' rules may know of a split. Its columns are read as those of `like` were."""
    setup = model.method.setup
    features_nd, logits_nk, *_ = arrays_of(
        model.method, BatchSource(split, setup.spec, setup.settings, setup.dist)
    )
    table = pd.DataFrame(index=range(len(split)))
    if records:
        rows = [records[str(name)] for name in split.who().ids]
        table = frames.as_values(rows, left_out) if like is None else frames.as_values_like(rows, like)
    views = [features_nd, *_views_of_inputs(split.inputs(), setup.spec.kind)]
    return Seen([view.astype(np.float64) for view in views], logits_nk.argmax(axis=1), table)


def _views_of_inputs(inputs: Inputs, kind: str) -> list[NDArray[Any]]:
    """A vector as it is, and an image by each channel's mean and deviation. A text has no such view."""
    if kind != "image":
        return [inputs[:]] if kind == "vector" else []
    batches = (inputs[start : start + _IMAGES_AT_ONCE] for start in range(0, len(inputs), _IMAGES_AT_ONCE))
    return [np.vstack([np.hstack([each.mean(axis=(1, 2)), each.std(axis=(1, 2))]) for each in batches])]


def _known(data: Data) -> pd.DataFrame:
    """What the data's own bias labels say of the validation samples, if it has any."""
    known, val = pd.DataFrame(index=range(len(data.splits["val"]))), data.splits["val"]
    if data.bias_labels == "true":
        if (conflicting_n := data.conflicting("val")) is not None:
            known["shortcut"] = np.where(conflicting_n, "conflicting", "aligned")
        known["group"] = np.array([*data.group_names, None], object)[val.groups]
    return known.astype("string")


def _rows(data: Data, records: Mapping[str, Record]) -> pd.DataFrame:
    """The validation samples as the user knows them. The index has their ids."""
    val = data.splits["val"]
    ids = val.who().ids.astype(str)
    rows = (
        frames.as_written([records[name] for name in ids]) if records else pd.DataFrame(index=range(len(val)))
    )
    if data.spec.kind == "text" and not records:
        rows["text"] = list(map(" | ".join, texts_of(val.inputs()[:])))
    return rows.set_axis(ids)


def _save_audit(
    folder: OutputFolder, trial: Trial, data: Data, slicing: Slicing, of_test_n: Integers
) -> None:
    """Make the slices an audited attribute of this data, in place of any earlier ones."""
    path, numbers = folder.samples(trial.cell), {"val": slicing.numbers_n, "test": of_test_n}
    names = ["none", *(str(number) for number in range(1, len(slicing.slices) + 1))]
    splits = {}
    for name, samples in (read_samples(path) or samples_of(data, trial.cell.settings["dataset"])).items():
        audited = {
            attribute: groups for attribute, groups in samples.audited.items() if attribute != FOUND_SLICE
        }
        splits[name] = replace(
            samples, audited=audited | ({FOUND_SLICE: (names, numbers[name])} if slicing.slices else {})
        )
    write_samples(path, splits, trial.cell.private)

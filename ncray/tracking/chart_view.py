"""The links that open a sweep's collapse curves in MLflow."""

import json
import zlib
from typing import Any
from urllib.parse import urlencode

from ncray.core.text import percent
from ncray.scoring.names import SIGNS_OF_A_SHORTCUT
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan
from ncray.tracking import database
from ncray.tracking.sync import KIND, find_experiment

_OF_A_ROW = ("dataset", "model", "bias_ratio")
# MLflow's usual three columns are too narrow beside its side panels.
_SECTION = {"uuid": "ncray", "name": "Neural Collapse", "display": True, "columns": 1, "cardHeight": 260}


def links(address: str, plan: Plan, folder: OutputFolder) -> dict[str, str]:
    """Save views of the collapse curves in MLflow, and return the link that opens each, by what it shows.

    A link cannot choose charts itself, so it names a view that is saved as MLflow's Share button saves one.
    A view's charts all draw the same runs, so each dataset, model and ratio gets a view of its own.
    """
    client, address = database.connect(folder, plan.id), address.rstrip("/")
    if (experiment := find_experiment(client, plan)) is None:
        return {"": f"{address}/#/experiments?workflowType=machine_learning"}
    number, by_label = experiment.experiment_id, {}
    # Means are written only when a run ends.
    kinds = ("trial",) if folder.is_running() else ("mean", "trial")
    rows = _rows(plan)
    for label, of_row in rows.items():
        filters = (f"tags.{KIND} = '{kind}' and tags.ncray.in_plan = 'true'{of_row}" for kind in kinds)
        if wanted := next(
            (each for each in filters if client.search_runs([number], each, max_results=1)), None
        ):
            by_label[label] = _saved_view(client, address, number, wanted, of_row)
    if by_label:
        return by_label
    label, of_row = next(iter(rows.items()))  # No trial has started yet.
    wanted = f"tags.{KIND} = 'trial' and tags.ncray.in_plan = 'true'{of_row}"
    return {label: _saved_view(client, address, number, wanted, of_row)}


def _rows(plan: Plan) -> dict[str, str]:
    """For each dataset, model and ratio: its name, and the clauses that choose its runs."""
    rows = {(cell.dataset, cell.model, cell.bias_ratio): cell for cell in plan.cells if not cell.undecided}
    params = [name for place, name in enumerate(_OF_A_ROW) if len({row[place] for row in rows}) > 1]
    return {
        f"{dataset}, {model}, ratio {percent(ratio)}": "".join(
            f" and params.{name} = '{getattr(cell, name)}'" for name in params
        )
        for (dataset, model, ratio), cell in rows.items()
    } or {"": ""}


def _saved_view(client: Any, address: str, experiment: str, wanted: str, of_row: str) -> str:
    view = {
        "searchFilter": wanted,
        "runsHiddenMode": "SHOW_ALL",
        "compareRunSections": [_SECTION],
        "compareRunCharts": list(map(_chart, _leading_metrics(client, experiment, of_row))),
        "isAccordionReordered": True,  # MLflow then adds its own sections below this one.
    }
    name = f"ncray-{zlib.crc32(wanted.encode()):08x}"
    client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{name}", json.dumps(view))
    query = {"viewStateShareKey": name, "compareRunsMode": "CHART", "workflowType": "machine_learning"}
    return f"{address}/#/experiments/{experiment}/runs?{urlencode(query)}"


def _leading_metrics(client: Any, experiment: str, of_row: str) -> list[str]:
    """NC1 to NC4 on the training split. Under a shortcut, those on the test split come first."""
    of_train, of_test = ([f"{split}/nc{number}" for number in range(1, 5)] for split in ("train", "test"))
    filters = (f"metrics.`{sign}` >= 0 and metrics.`test/nc4` >= 0{of_row}" for sign in SIGNS_OF_A_SHORTCUT)
    is_tied = any(client.search_runs([experiment], each, max_results=1) for each in filters)
    return [*of_test, *of_train] if is_tied else of_train


def _chart(metric: str) -> dict[str, object]:
    place = {"uuid": f"ncray-{metric}", "metricSectionId": _SECTION["uuid"], "deleted": False}
    axes = {"xAxisKey": "step", "xAxisScaleType": "linear", "scaleType": "linear", "lineSmoothness": 0}
    return {"type": "LINE", "metricKey": metric, **place, **axes}

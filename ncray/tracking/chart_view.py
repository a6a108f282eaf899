"""The link that opens a sweep's collapse curves in MLflow."""

import json
from typing import Any
from urllib.parse import urlencode

from ncray.scoring.names import SIGNS_OF_A_SHORTCUT
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan
from ncray.tracking import database
from ncray.tracking.sync import KIND, find_experiment

# MLflow's usual three columns are too narrow beside its side panels.
_SECTION = {"uuid": "ncray", "name": "Neural Collapse", "display": True, "columns": 1, "cardHeight": 260}


def link(address: str, plan: Plan, folder: OutputFolder) -> str:
    """Save a view of the collapse curves in MLflow, and return the link that opens it.

    A link cannot choose charts itself, so it names a view that is saved as MLflow's Share button saves one.
    """
    client, address = database.connect(folder, plan.id), address.rstrip("/")
    if (experiment := find_experiment(client, plan)) is None:
        return f"{address}/#/experiments?workflowType=machine_learning"
    number = experiment.experiment_id
    # Means are written only when a run ends.
    has_means = bool(client.search_runs([number], f"tags.`{KIND}` = 'mean'", max_results=1))
    kind = "mean" if has_means and not folder.is_running() else "trial"
    view = {
        "searchFilter": f"tags.{KIND} = '{kind}' and tags.ncray.in_plan = 'true'",
        "runsHiddenMode": "SHOW_ALL",
        "compareRunSections": [_SECTION],
        "compareRunCharts": list(map(_chart, _leading_metrics(client, number))),
        "isAccordionReordered": True,  # MLflow then adds its own sections below this one.
    }
    client.set_experiment_tag(number, f"mlflow.sharedViewState.ncray-{kind}s", json.dumps(view))
    query = {
        "viewStateShareKey": f"ncray-{kind}s",
        "compareRunsMode": "CHART",
        "workflowType": "machine_learning",
    }
    return f"{address}/#/experiments/{number}/runs?{urlencode(query)}"


def _leading_metrics(client: Any, experiment: str) -> list[str]:
    """NC1 to NC4 on the training split. Under a shortcut, those on the test split come first."""
    of_train, of_test = ([f"{split}/nc{number}" for number in range(1, 5)] for split in ("train", "test"))
    filters = (f"metrics.`{sign}` >= 0 and metrics.`test/nc4` >= 0" for sign in SIGNS_OF_A_SHORTCUT)
    is_tied = any(client.search_runs([experiment], each, max_results=1) for each in filters)
    return [*of_test, *of_train] if is_tied else of_train


def _chart(metric: str) -> dict[str, object]:
    place = {"uuid": f"ncray-{metric}", "metricSectionId": _SECTION["uuid"], "deleted": False}
    axes = {"xAxisKey": "step", "xAxisScaleType": "linear", "scaleType": "linear", "lineSmoothness": 0}
    return {"type": "LINE", "metricKey": metric, **place, **axes}

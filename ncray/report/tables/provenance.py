"""What produced the numbers: the trials' outcomes, the settings and the versions."""

from collections import Counter, defaultdict

from ncray.core.versions import versions
from ncray.report.document import Line, Table, TableEntry
from ncray.report.scores import Scores
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan, flatten


def progress(scores: Scores) -> str:
    """A sentence that counts the trials by status."""
    counts = Counter(outcome["status"] for outcome in scores.outcomes.values())
    rest = "".join(f", {count} {status}" for status, count in counts.items() if status != "done")
    unfinished = (
        " The sweep is unfinished, and scores count finished trials only." if counts["pending"] else ""
    )
    return f"{counts['done']} of {counts.total()} trials done{rest}.{unfinished}"


def failures(plan: Plan, scores: Scores, causes: bool) -> list[str]:
    """A line for each failed trial.

    `causes` is off for private data, because an error can name a patient's file.
    """
    outcomes = ((trial, scores.outcomes[trial.key]) for trial in plan.trials())
    return [
        f"{trial} failed: {outcome['stop_reason'] if causes else '`ncray status` gives the cause.'}"
        for trial, outcome in outcomes
        if outcome["status"] == "failed"
    ]


def settings_tables(plan: Plan) -> list[Table]:
    """One table of settings for each dataset and model."""
    seen: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for cell in plan.cells:
        others = {name: value for name, value in cell.settings.items() if name not in cell.identity}
        identity = cell.flat_identity if cell.undecided else flatten(cell.identity)
        more = {"seeds": ", ".join(map(str, cell.trials)), "data fingerprint": cell.fingerprint}
        for name, value in (identity | flatten(others) | more).items():
            owned = name.replace("method.", f"{cell.method}.")
            seen[f"{cell.dataset}, {cell.model}"][owned]["none" if value is None else str(value)] = None
    return [
        _listing(f"settings {where}", f"Settings: {where}", "setting", settings)
        for where, settings in seen.items()
    ]


def versions_table(plan: Plan, folder: OutputFolder) -> Table:
    """The versions that each trial recorded, because a sweep may have been continued after an upgrade."""
    seen: dict[str, dict[str, None]] = defaultdict(dict)
    results = [result for trial in plan.trials() if (result := folder.trial(trial.key).result())]
    for used in [result.versions for result in results if result.versions] or [plan.versions]:
        for name, version in used.items():
            seen[name][version] = None
    seen["device"] = {result.device: None for result in results if result.device}
    seen["git commit of the latest run"] = {plan.git_commit or "none": None}
    seen["ncray that wrote this report"] = {versions()["ncray"]: None}
    return _listing("versions", "Versions", "part", seen)


def _listing(name: str, title: str, heading: str, values: dict[str, dict[str, None]]) -> Table:
    lines = [
        Line([key], {"values": TableEntry(" | ".join(distinct))})
        for key, distinct in values.items()
        if distinct
    ]
    return Table(name, title, [heading], ["values"], lines, [])

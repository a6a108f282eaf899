"""What each method costs: its parameters, its training time, its search and the bias labels that it needs."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from ncray.analysis.bias_label_use import use_of_bias_labels
from ncray.analysis.layout import Layout, legend
from ncray.analysis.statistics import estimate
from ncray.core.text import plural
from ncray.report.document import Line, Table, TableEntry
from ncray.report.footnotes import lettered
from ncray.report.measures import written
from ncray.report.scores import Scores
from ncray.report.tables.notes import MEAN_AND_STD, terms
from ncray.scoring.names import GUESSED
from ncray.store.plan import Cell, Plan
from ncray.store.ranking import candidate_results
from ncray.store.trial_folder import TrialFolder

_SHARED_MACHINE = "Trials that share a machine slow each other, so small differences mean little."


def cost_table(layout: Layout, plan: Plan, scores: Scores, reference: str) -> Table:
    """A line for each method. Its time is relative to that of the column `reference`, paired by seed."""
    lines = []
    for row, cells in layout.cells.items():
        seconds = {name: _seconds_with_guesser(cell, scores) for name, cell in cells.items()}
        for name, cell in cells.items():
            entries = {
                "parameters": _parameters(cell, scores),
                "time": _relative_time(cell, seconds[name], seconds.get(reference, {}), scores),
                "search": _budget(cell, plan, scores),
                "bias labels": TableEntry(use_of_bias_labels(cell, scores.rule(cell), plan)),
            }
            lines.append(
                Line([*row, name], {"parameters": TableEntry("skipped")} if cell.skipped else entries)
            )
    notes = [
        "Parameters are those that training updates, in all of a method's networks.",
        f"Time is the training time over {reference}'s on the same seed, as mean ± standard deviation, and "
        "then in seconds. Measuring and any search are left out.",
        *(
            ["A bias guesser counts in full for each method that needs it. Its parameters are in brackets."]
            if any(_guessers(cell, scores) for cell in layout.all_cells)
            else []
        ),
        *(
            ["A search's budget is its candidates, and the epochs that they ran."]
            if any(cell.searched for cell in layout.all_cells)
            else []
        ),
        _SHARED_MACHINE,
        *_unlike_machines(layout, scores),
        *legend(layout.all_cells),
    ]
    headings, columns = [*layout.headings, "method"], ["parameters", "time", "search", "bias labels"]
    table = Table(layout.file_name("costs"), layout.titled("costs"), headings, columns, lines, notes)
    return lettered(table, layout.names)


def _guessers(cell: Cell, scores: Scores) -> dict[int, TrialFolder]:
    """Each finished seed's bias guesser, if training or the choice of epoch needs one."""
    is_needed = "guesser" in cell.identity or scores.rule(cell) == GUESSED
    return {
        seed: scores.stored.folder.home(key).guesser(cell.guessers[seed])
        for seed, key in scores.finished(cell).items()
        if is_needed and seed in cell.guessers
    }


def _seconds_with_guesser(cell: Cell, scores: Scores) -> dict[int, float]:
    """Each seed's training time. A seed whose guesser's history is gone has none, and not too short a one."""
    finished = scores.finished(cell)
    seconds = {seed: float(np.nansum(scores.curve(key, "time/train_s"))) for seed, key in finished.items()}
    for seed, guesser in _guessers(cell, scores).items():
        if guesser.is_done() and (history := guesser.history()):
            seconds[seed] += sum(record["metrics"]["time/train_s"] or 0 for record in history)
        else:
            del seconds[seed]
    return seconds


def _parameters(cell: Cell, scores: Scores) -> TableEntry:
    def counted(folders: Iterable[TrialFolder]) -> float:
        results = (folder.result() for folder in folders)
        return next((result.parameters for result in results if result and result.parameters), math.nan)

    own = counted(map(scores.stored.folder.trial, scores.finished(cell).values()))
    if math.isnan(own):
        return TableEntry("not recorded" if scores.finished(cell) else "–")
    guessers = _guessers(cell, scores)
    of_guesser = counted(guessers.values()) if guessers else 0
    remark = f"+{_short(of_guesser)}" if guessers else ""
    return TableEntry(_short(own), remark, estimate=estimate([own + of_guesser]))


def _short(count: float) -> str:
    """A count to three digits, such as 21.3M."""
    if math.isnan(count):
        return "?"
    rounded = float(f"{count:.3g}")
    size, unit = next(each for each in ((1e9, "B"), (1e6, "M"), (1e3, "k"), (1, "")) if rounded >= each[0])
    return f"{rounded / size:g}{unit}"


def _budget(cell: Cell, plan: Plan, scores: Scores) -> TableEntry:
    if (search := plan.search_of(cell)) is None:
        return TableEntry("not recorded" if cell.searched else "none")
    epochs = sum(len(each.state.history) for each in candidate_results(search, scores.stored.folder))
    return TableEntry(str(len(search.candidates)), plural(epochs, "epoch"))


def time_table(layout: Layout, scores: Scores, reference: str) -> Table:
    """Training time relative to the column `reference`, paired by seed."""
    lines = []
    measures: dict[str, Callable[..., float]] = {"median epoch": np.nanmedian, "all epochs": np.nansum}
    for row, cells in layout.cells.items():
        finished = {name: scores.finished(cell) for name, cell in cells.items()}
        for label, measure in measures.items():
            seconds = {
                name: {seed: measure(scores.curve(key, "time/train_s")) for seed, key in keys.items()}
                for name, keys in finished.items()
            }
            base = seconds.get(reference, {})
            entries = {
                name: _relative_time(cell, seconds[name], base, scores) for name, cell in cells.items()
            }
            lines.append(Line([*row, label], entries))
    notes = [
        f"Seconds of training over those of {reference} on the same seed, and then the mean seconds.",
        MEAN_AND_STD,
        "All epochs counts every phase, up to where a trial stopped. Measuring and guessers are left out.",
        _SHARED_MACHINE,
        *_unlike_machines(layout, scores),
        *terms(layout),
    ]
    title = layout.titled(f"training time relative to {reference}")
    table = Table(layout.file_name("time"), title, [*layout.headings, "time"], layout.columns, lines, notes)
    return lettered(table, layout.names)


def _relative_time(
    cell: Cell, seconds: dict[int, float], base: dict[int, float], scores: Scores
) -> TableEntry:
    if cell.skipped:
        return TableEntry("skipped")
    relative = estimate(taken / base[seed] for seed, taken in seconds.items() if base.get(seed))
    shown = " ± ".join(f"{value:.2f}" for value in (relative.mean, relative.std)[: relative.n])
    absolute = f"{written('time/train_s', estimate(seconds.values()).mean)} s" if seconds else ""
    count, footnotes = scores.seed_count(cell, relative.n), scores.footnotes(cell) if seconds else None
    return TableEntry(shown or "–", absolute, count, estimate=relative, footnotes=footnotes)


def _unlike_machines(layout: Layout, scores: Scores) -> list[str]:
    for cells in layout.cells.values():
        outcomes = [scores.outcomes[key] for cell in cells.values() for key in scores.finished(cell).values()]
        if len({(outcome["device"], outcome["workers"]) for outcome in outcomes}) > 1:
            return ["Within a row, trials ran on different devices or numbers of workers."]
    return []

"""The seed-averaged tables that end a run."""

import math
from collections import Counter
from collections.abc import Iterator

from rich.table import Table

from ncray.report import terminal
from ncray.report.layout import Layout, layouts, legend
from ncray.report.results import Results, cell_statistics
from ncray.store.history import EARLY_STOP, HIGHER_IS_BETTER, LAST, NEED_BIAS_LABELS
from ncray.store.plan import Cell, Plan

_Line = tuple[list[str], dict[str, str]]
"""What names a line of a table, and its text in each column."""
_COLLAPSE = {"NC1": "nc1", "NC2": "nc2", "NC2 (ETF)": "nc2_etf_means", "NC3": "nc3", "NC4": "nc4"}


def print_tables(plan: Plan, results: Results) -> None:
    screen, scores = terminal.console(), _Scores(plan, results)
    for layout in layouts(plan):
        cells = [plan.cells[number] for row in layout.rows.values() for number in row.values()]
        for title, lines in (
            ("test scores (%)", _accuracy_lines(layout, scores)),
            (
                "Neural Collapse on the training split (lower is more collapsed)",
                _collapse_lines(layout, scores),
            ),
        ):
            screen.print(f"\n{layout.title}: {title}", style="bold")
            for panel in _panels(layout, list(lines), screen.width):
                screen.print("", panel)
        screen.print("\n" + "\n".join(dict.fromkeys(_caption(layout, cells))), style="dim", soft_wrap=True)
    if notes := [*plan.notes, *_caveats(results)]:
        screen.print("\n" + "\n".join(f"Note: {note}" for note in notes), soft_wrap=True)


def _caveats(results: Results) -> Iterator[str]:
    rows = results.results[["dataset", "method", "caveat"]].dropna().itertuples(index=False)
    for (dataset, method, caveat), count in Counter(rows).items():
        yield f"{method} on {dataset}, in {count} trial{'s' * (count != 1)}: {caveat}"


class _Scores:
    def __init__(self, plan: Plan, results: Results) -> None:
        self.cells = plan.cells
        self._statistics = cell_statistics(plan, results.results).to_dict("index")
        self._status = dict(zip(results.results["trial"], results.results["status"], strict=True))

    def mean(self, number: int, metric: str) -> float:
        return self._statistics.get((number, metric), {}).get("mean", math.nan)

    def text(self, number: int, metric: str, scale: float, form: str) -> str:
        """Mean ± std and n, with what became of every seed that n leaves out."""
        cell = self.cells[number]
        if cell.skipped:
            return "skipped"
        found = self._statistics.get((number, metric), {"n": 0})
        absent = Counter(self._status[key] for key in cell.trials.values())
        absent["no value"] = absent.pop("done", 0) - found["n"]
        counts = ", ".join([f"n={found['n']}", *(f"{count} {why}" for why, count in absent.items() if count)])
        counts += ", stand-in labels" * cell.stand_in
        shown = [format(scale * found[name], form) for name in ("mean", "std")[: found["n"]]]
        return f"{' ± '.join(shown) or '–'} ({counts})"


def _accuracy_lines(layout: Layout, scores: _Scores) -> Iterator[_Line]:
    for row, numbers in layout.rows.items():
        headline = scores.cells[next(iter(numbers.values()))].headline
        # A model that merely inverts the shortcut scores 100% on conflicting samples.
        for metric in (headline, "acc_aligned") if headline == "acc_conflicting" else (headline,):
            texts = {
                column: scores.text(number, f"test/{metric}", 100, ".1f")
                for column, number in numbers.items()
            }
            yield [*row, metric], texts


def _collapse_lines(layout: Layout, scores: _Scores) -> Iterator[_Line]:
    for row, numbers in layout.rows.items():
        # Two centred means always form an ETF.
        binary = any(scores.mean(number, "train/nc_classes") == 2 for number in numbers.values())
        for line, (label, metric) in enumerate(_COLLAPSE.items()):
            if not (binary and metric == "nc2_etf_means"):
                texts = {
                    column: scores.text(number, f"train/{metric}", 1, ".3g")
                    for column, number in numbers.items()
                }
                yield [*(row if line == 0 else [""] * len(row)), label], texts


def _panels(layout: Layout, lines: list[_Line], width: int) -> Iterator[Table]:
    """As many methods side by side as the terminal has room for, and the rest below."""
    headings = [*layout.headings, "metric"]
    room = width - sum(
        3 + max(map(len, texts)) for texts in zip(headings, *(names for names, _ in lines), strict=True)
    )
    panels: list[list[str]] = []
    left = 0
    for column in layout.columns:
        needed = 3 + max(len(column), *(len(texts.get(column, "")) for _, texts in lines))
        if needed > left:
            panels.append([])
            left = room + 3
        panels[-1].append(column)
        left -= needed
    for columns in panels:
        table = terminal.table(headings, columns)
        for names, texts in lines:
            table.add_row(*names, *(texts.get(column, "") for column in columns))
        yield table


def describe_selection(cell: Cell) -> str:
    if cell.select == LAST:
        return "the last epoch"
    if cell.select == EARLY_STOP:
        return "the epoch at which early stopping was triggered, or else the last"
    labels = ", with its bias labels" if cell.select in NEED_BIAS_LABELS else ""
    best = "highest" if HIGHER_IS_BETTER[cell.select] else "lowest"
    validation = f" ({cell.validation} validation data{labels})" if cell.select.startswith("val/") else ""
    return f"the epoch with the {best} {cell.select}{validation}"


def _caption(layout: Layout, cells: list[Cell]) -> Iterator[str]:
    yield "Mean ± sample standard deviation over n seeds."
    for cell in cells:
        if cell.ratio_means:
            yield f"{cell.dataset}: the ratio is {cell.ratio_means}."
        yield f"{cell.dataset}: shown at {describe_selection(cell)}."
    yield from legend(cells)
    if layout.unequal:
        yield f"Within a row, methods differ in {', '.join(layout.unequal)}. See summary.csv."

"""The plan as a table, for `--dry-run`."""

from ncray.core import terminal
from ncray.core.text import percent
from ncray.report.layout import layouts, legend
from ncray.results.plan import Plan


def print_plan(plan: Plan) -> None:
    screen = terminal.console()
    for layout in layouts(plan):
        table = terminal.table([*layout.headings, "method", "seeds", "epochs", "workers", "select"])
        for row, numbers in layout.rows.items():
            for method, number in numbers.items():
                cell = plan.cells[number]
                seeds = (
                    ", ".join(map(str, cell.trials))
                    if len(cell.trials) <= 10
                    else f"{len(cell.trials)} seeds"
                )
                run = ("skipped",) if cell.skipped else (str(cell.epochs), str(cell.workers), cell.select)
                table.add_row(*row, method, seeds, *run)
        screen.print(f"\n{layout.title}", style="bold")
        screen.print(table)
    screen.print()
    for search in plan.searches:
        first, rule = search.candidates[0], search.rule
        space = ", ".join(f"{name} in {text}" for name, text in first.searched.items())
        screen.print(
            f"{first.method} on {first.dataset} at {percent(first.bias_ratio)}: {len(search.candidates)} "
            f"candidates of {space}, by {rule.metric}, with the scheduler {rule.scheduler}.",
            soft_wrap=True,
        )
    for line in legend(plan.cells):
        screen.print(line)
    for dataset, meaning in {
        cell.dataset: cell.ratio_means for cell in plan.cells if cell.ratio_means
    }.items():
        screen.print(f"{dataset}: the ratio is {meaning}.", soft_wrap=True)

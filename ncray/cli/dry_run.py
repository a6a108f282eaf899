"""The plan as a table, for `--dry-run`."""

from ncray.analysis.layout import layouts, legend
from ncray.core import terminal
from ncray.store.plan import Plan


def print_plan(plan: Plan) -> None:
    screen = terminal.console()
    for layout in layouts(plan):
        table = terminal.table([*layout.headings, "method", "seeds", "epochs", "workers", "select"])
        for row, numbers in layout.rows.items():
            for method, number in numbers.items():
                cell = plan.cells[number]
                count = len(cell.trials)
                seeds = ", ".join(map(str, cell.trials)) if count <= 10 else f"{count} seeds"
                run = ("skipped",) if cell.skipped else (str(cell.epochs), str(cell.workers), cell.select)
                table.add_row(*row, method, seeds, *run)
        screen.print(f"\n{layout.title}", style="bold")
        screen.print(table)
    screen.print()
    for search in plan.searches:
        first, rule = search.candidates[0], search.rule
        space = ", ".join(f"{name} in {text}" for name, text in first.searched.items())
        how = f"ranked by {rule.metric}, with the scheduler {rule.scheduler}"
        screen.print(f"{first.label}: {len(search.candidates)} candidates of {space}, {how}.", soft_wrap=True)
    for cell in (cell for cell in plan.cells if cell.ablations):
        screen.print(
            f"{cell.label} is also run with {', with '.join(map(str, cell.ablations))}.", soft_wrap=True
        )
    for line in legend(plan.cells):
        screen.print(line)
    meanings = {cell.dataset: cell.ratio_means for cell in plan.cells if cell.ratio_means}
    for dataset, meaning in meanings.items():
        screen.print(f"{dataset}: the ratio is {meaning}.", soft_wrap=True)

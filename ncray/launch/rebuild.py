"""Writing again the files that follow from an output folder's plan and trials, without training."""

from ncray.analysis.csv_files import write_candidates, write_tables
from ncray.analysis.frames import Frames, collect
from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.core.terminal import say
from ncray.store.memo import is_current, plan_stamp
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan


def rebuild(plan: Plan, folder: OutputFolder, results: Frames) -> None:
    """Rewrite the tables and `best.yaml`.

    An edited `best.yaml` is left as it is, and an edited table is kept under another name.
    """
    write_tables(results, folder)
    write_candidates(plan, folder)
    if _may_best_be_outdated(plan, folder):
        from ncray.sweep.search.best import restore_best  # This imports torch.

        try:
            restore_best(plan, folder)
        except InputError as error:
            say(f"Note: best.yaml was not rewritten, because {error}")


def _may_best_be_outdated(plan: Plan, folder: OutputFolder) -> bool:
    name = folder.best_sweep.name
    with folder.own_files.changing() as own_files:
        if plan.searches:
            return not is_current(own_files, name, plan_stamp(plan))
        # Without a search, cells that are marked as tuned show that `best.yaml` itself was run.
        return own_files.is_unchanged(name) and not any(cell.searched for cell in plan.cells)


def rebuild_with_report(folder: OutputFolder, is_hurried: bool) -> None:
    """Rewrite the tables and the report. A hurried report has no intervals, and draws no figures."""
    from ncray.report.writing import write_report  # `ncray sync` should not wait for matplotlib.

    plan = folder.plan()
    results = collect(plan, folder)
    rebuild(plan, folder, results)
    write_report(plan, folder, results, Locations.choose(), is_hurried=is_hurried)

"""The files in OUT that follow from its plan and its trial folders, besides the report."""

from ncray.core.errors import InputError
from ncray.core.terminal import say
from ncray.results.candidates import write_candidates
from ncray.results.frames import Results
from ncray.results.memo import is_current, plan_stamp
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan
from ncray.results.table_files import write_tables


def rebuild(plan: Plan, folder: OutputFolder, results: Results) -> None:
    """An edited `best.yaml` is left, and an edited table is kept under another name."""
    write_tables(results, folder)
    write_candidates(plan, folder)
    if _may_best_be_outdated(plan, folder):
        from ncray.sweep.best import restore_best  # This imports torch.

        try:
            restore_best(plan, folder)
        except InputError as error:
            say(f"Note: best.yaml was not rewritten, because {error}")


def _may_best_be_outdated(plan: Plan, folder: OutputFolder) -> bool:
    name = folder.best_sweep.name
    with folder.own_files.changing() as own:
        if plan.searches:
            return not is_current(own, name, plan_stamp(plan))
        # Without a search, cells that are marked as tuned show that the file itself was run.
        return own.is_unchanged(name) and not any(cell.searched for cell in plan.cells)

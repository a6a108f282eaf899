"""The files in OUT that follow from its plan and its trial folders, besides the report."""

from ncray.core.errors import InputError
from ncray.core.terminal import say
from ncray.results.candidates import write_candidates
from ncray.results.frames import Results
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan
from ncray.results.table_files import write_tables


def rebuild(plan: Plan, folder: OutputFolder, results: Results) -> None:
    """An existing `best.yaml` is left, because it is a sweep file that its user may have edited."""
    write_tables(results, folder)
    write_candidates(plan, folder)
    if plan.searches and not folder.best_sweep.exists():
        from ncray.sweep.best import restore_best  # This imports torch.

        try:
            restore_best(plan, folder)
        except InputError as error:
            say(f"Note: best.yaml was not rewritten, because {error}")

"""Writing the tables and the report of a sweep that was trained elsewhere."""

from ncray.core.locations import Locations
from ncray.launch.derived import rebuild
from ncray.report.writing import write_report
from ncray.results.frames import collect
from ncray.results.output_folder import OutputFolder


def rebuild_with_report(folder: OutputFolder, is_hurried: bool) -> None:
    """A hurried report has no intervals, and draws no figures."""
    plan = folder.plan()
    results = collect(plan, folder)
    rebuild(plan, folder, results)
    write_report(plan, folder, results, Locations.choose(), is_hurried=is_hurried)

"""`ncray report`. It imports what it needs when it runs, so that `--help` answers at once."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ncray.cli.arguments import Outs, Select, opened
from ncray.core.errors import InputError

_METRIC = "Show this in place of the headline, such as test/acc_worst_group or train/nc1. Repeatable."
_OPERATING_POINT = "Fit the cutoff anew: youden, f1, sensitivity=0.9 or specificity=0.9."
_ORDER = "The order of the columns, such as vanilla,...,mine. The dots stand for the others."
_OUT = "Write the report here, and not to OUT/report. Several folders need this."
_IMAGES = "For medical and own data, show images, paths and errors. This also runs plug-in code in OUT."


def report(
    outs: Outs,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help=_OUT)] = None,
    select: Select = None,
    metric: Annotated[list[str] | None, typer.Option(metavar="NAME", help=_METRIC)] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="METHOD", help="The method to compare with. Default: vanilla.")
    ] = None,
    order: Annotated[str | None, typer.Option(metavar="METHODS", help=_ORDER)] = None,
    operating_point: Annotated[str | None, typer.Option(metavar="RULE", help=_OPERATING_POINT)] = None,
    images: Annotated[bool, typer.Option("--images", help=_IMAGES)] = False,
    tables_only: Annotated[
        bool, typer.Option("--tables-only", help="Draw no figures, which is faster.")
    ] = False,
    data_root: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For figures of the models. Default: $NCRAY_DATA.")
    ] = None,
) -> None:
    """Print the tables, and write them with the figures to OUT/report. Trains nothing."""
    from ncray.analysis import positive_class
    from ncray.analysis.csv_files import csv_files
    from ncray.analysis.display import DisplayNames
    from ncray.analysis.frames import collect
    from ncray.analysis.layout import check_baseline, check_order, with_undeclared_marks
    from ncray.analysis.report_folder import ReportFolder
    from ncray.core.locations import Locations
    from ncray.core.terminal import say
    from ncray.launch.rebuild import rebuild
    from ncray.report import measures, selection, writing
    from ncray.report.contents import Report
    from ncray.report.formats.screen import print_sections
    from ncray.report.scores import Scores, epoch_metrics
    from ncray.store import privacy

    if len(outs) > 1 and out is None:
        raise InputError("a report of several folders needs a folder of its own. Name it with --out DIR.")
    folder = opened(outs)
    plan, locations = with_undeclared_marks(folder.plan(), folder), Locations.choose(data_root)
    target = ReportFolder(folder) if out is None else ReportFolder.chosen(folder, out)
    if data_root:
        locations.check_root()
    results = collect(plan, folder)
    point = None if operating_point is None else selection.checked_operating_point(operating_point, plan)
    rule = None if select is None else selection.checked_rule(select, epoch_metrics(results))
    scores = Scores(results, rule, point, target.saved_intervals())
    known = scores.all_metrics()
    metrics = tuple(dict.fromkeys(measures.full_name(name, known) for name in metric or ()))
    for cell in plan.cells:
        positive_class.check_operating_point(cell, "--operating-point", point)
        positive_class.check_metric(cell, "--select", rule)
        for name in metrics:
            positive_class.check_metric(cell, "--metric", name)
    shown = plan
    if order is not None:
        shown = plan.model_copy(update={"order": [name.strip() for name in order.split(",") if name.strip()]})
        check_order(shown, "--order")
    asked = Report(
        shown, folder, scores, locations, metrics, baseline, confidential=False, run_plugins=images
    )
    if baseline is not None:
        check_baseline(asked.layouts, baseline, "--baseline")

    print_sections((replace(asked, names=DisplayNames(plan.names)) if plan.names else asked).sections)
    shared = replace(asked, confidential=True) if privacy.is_private(plan) and not images else asked
    try:
        if out is None:
            rebuild(plan, folder, results)
    except OSError as error:
        say(f"The CSV files in {folder.path} were not rewritten: {error.strerror}")
    # These files hold paths and errors, which a confidential report must not.
    frames = csv_files(results) if out and not shared.confidential else {}
    if writing.write(shared, not tables_only, target, frames):
        say(f"\nThe report is {target.page}")
    if select:
        say("results.csv, summary.csv and MLflow's scores keep the sweep's own rule for the epoch.")
    if point:
        say("results.csv, summary.csv and MLflow's scores keep the sweep's own operating point.")

"""`ncray plot`. It imports what it needs when it runs, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated

import typer

from ncray.cli.arguments import Outs, Select, opened
from ncray.core.errors import InputError


def plot(
    outs: Outs,
    x: Annotated[str, typer.Option(metavar="NAME", help="A setting such as method.alpha, or a metric.")],
    to: Annotated[Path, typer.Option(metavar="FILE", help="A .pdf, .svg or .png file.")],
    y: Annotated[str | None, typer.Option(metavar="NAME", help="A metric. Default: the headline.")] = None,
    select: Select = None,
) -> None:
    """Draw a metric against a setting, or against another metric, and print a caption. Trains nothing."""
    from ncray.analysis import positive_class
    from ncray.analysis.display import DisplayNames
    from ncray.analysis.frames import collect
    from ncray.analysis.layout import with_undeclared_marks
    from ncray.core.locations import Locations, user_path
    from ncray.core.own_files import NamedFile
    from ncray.core.terminal import say
    from ncray.report import measures, selection
    from ncray.report.contents import Report
    from ncray.report.figures import canvas
    from ncray.report.plot import asked_figure
    from ncray.report.scores import Scores, epoch_metrics
    from ncray.store import privacy

    if (suffix := to.suffix.lower().removeprefix(".")) not in canvas.METADATA:
        raise InputError(f"--to: {to} should end in .pdf, .svg or .png")
    folder = opened(outs)
    plan = with_undeclared_marks(folder.plan(), folder)
    results = collect(plan, folder)
    rule = None if select is None else selection.checked_rule(select, epoch_metrics(results))
    scores = Scores(results, rule)
    known = scores.all_metrics()
    metric = plan.cells[0].table_metric if y is None else measures.full_name(y, known, "--y")
    for cell in plan.cells:
        positive_class.check_metric(cell, "--select", rule)
        positive_class.check_metric(cell, "--y", metric)
    is_private, names = privacy.is_private(plan), DisplayNames.in_print(plan.names)
    report = Report(plan, folder, scores, Locations.choose(), confidential=is_private, names=names)
    figure = asked_figure(report, x, metric, known)
    try:
        NamedFile(user_path(to), canvas.render(figure.draw, [suffix])[suffix], "--to").write()
    except OSError as error:
        raise InputError(f"cannot write {to}: {error.strerror}") from None
    print(figure.caption[0].upper() + figure.caption[1:])
    say(f"The figure is {to}")

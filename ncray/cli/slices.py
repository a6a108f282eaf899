"""`ncray slices`. It imports what it needs when it runs, so that `--help` answers at once."""

from typing import Annotated

import typer

from ncray.cli.arguments import DataRoot, Out, opened
from ncray.core.errors import InputError

_AUDIT = "Then put the test samples into the slices, and score every trial on that data by them."


def slices(
    out: Out,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="Examine its first finished seed. Default: vanilla.")
    ] = None,
    trial: Annotated[str | None, typer.Option(metavar="KEY", help="Examine this trial alone.")] = None,
    audit: Annotated[bool, typer.Option("--audit", help=_AUDIT)] = False,
    data_root: DataRoot = None,
) -> None:
    """Find the sets of validation samples on which a model fails. This runs any plug-in code in OUT."""
    from contextlib import nullcontext

    from ncray.analysis.report_folder import ReportFolder
    from ncray.core.locations import Locations
    from ncray.core.terminal import say
    from ncray.launch.rebuild import rebuild_with_report
    from ncray.launch.slices import examine, usual_trials
    from ncray.report import slices as report
    from ncray.training.restore import find_trial

    if method and trial:
        raise InputError("--method and --trial each choose the model. Keep one.")
    folder, locations = opened([out]), Locations.choose(data_root)
    locations.check_root()
    trials = [find_trial(folder, trial)] if trial else usual_trials(folder.plan(), folder, method)
    if audit and len({folder.samples(each.cell) for each in trials}) < len(trials):
        raise InputError("--audit takes one model's slices for each dataset. Name it with --trial KEY.")
    refusals, has_slices = [], False
    with folder.locked() if audit else nullcontext():
        for each in trials:
            try:
                examined = examine(folder, each, locations, audit)
            except InputError as error:  # The other rows may have what this one lacks.
                refusals.append(str(error))
                continue
            has_slices |= bool(examined.slicing.slices)
            report.show(examined)
            target = ReportFolder(folder, folder.path / "slices" / each.key)
            try:
                report.write(examined, target)
            except OSError as error:
                raise InputError(f"cannot write to {target.path}: {error.strerror}") from None
            if examined.slicing.slices:
                say(f"\nExamples of each are in {target.page}")
        if audit and len(refusals) < len(trials):
            rebuild_with_report(folder, is_hurried=False)
    if audit and has_slices:
        say(f"The table `groups` of {ReportFolder(folder).page} now scores each method by these slices.")
    if refusals:
        raise InputError("\n".join(dict.fromkeys(refusals)))

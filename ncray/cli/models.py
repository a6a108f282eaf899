"""`ncray measure` and `ncray export`, which use kept weights. Each imports what it needs when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from ncray.cli.arguments import DataRoot, Out
from ncray.core.errors import INTERRUPTED, SOME_FAILED, InputError


def measure(
    out: Out,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Such as metrics.layers=true or plugins=margin.py."),
    ] = None,
    data_root: DataRoot = None,
) -> None:
    """Measure finished trials from their kept weights. This runs any plug-in code in OUT."""
    from ncray.analysis.frames import collect
    from ncray.analysis.report_folder import ReportFolder
    from ncray.cli.final_tables import print_measurements
    from ncray.core.locations import Locations
    from ncray.core.processes import ending_as_by_ctrl_c
    from ncray.core.terminal import say
    from ncray.launch.measure import Measuring
    from ncray.launch.predict import finished, lack_notes
    from ncray.launch.rebuild import rebuild
    from ncray.remote import commands
    from ncray.report.writing import write_report
    from ncray.store.output_folder import OutputFolder
    from ncray.tracking.tracker import Tracker

    folder, locations = OutputFolder(out), Locations.choose(data_root)
    commands.refresh(folder)
    if not any(finished(folder.plan().trials(), folder)):
        raise InputError(f"{folder.path} has no finished trial to measure")
    locations.check_root()
    measuring = Measuring(folder, assignments or (), locations)
    try:
        with ending_as_by_ctrl_c(), folder.locked():
            measuring.run(plan := folder.plan())
            with Tracker(plan, folder, background=False):
                rebuild(plan, folder, results := collect(plan, folder))
                write_report(plan, folder, results, locations)
    except KeyboardInterrupt:
        say("Interrupted. To continue, run the same command again.")
        raise typer.Exit(INTERRUPTED) from None
    print_measurements(plan, results)
    say(f"\nThe report is {ReportFolder(folder).page}")
    for what, lacks in measuring.lacks.items():
        for note in lack_notes(lacks, what):
            say(note)
    if measuring.lacks:
        raise typer.Exit(SOME_FAILED)


def export(
    out: Out,
    trial: Annotated[str, typer.Option(metavar="KEY", help="A key from the column `trial` of results.csv.")],
    to: Annotated[Path, typer.Option(metavar="FILE", help="Such as model.pt2.")],
    epoch: Annotated[
        int | None, typer.Option(metavar="N", help="A kept epoch. Default: the table's.")
    ] = None,
    data_root: DataRoot = None,
) -> None:
    """Write a trial's model, with its preprocessing, for torch alone. This runs any plug-in code in OUT."""
    from ncray.core.locations import user_path
    from ncray.training import export as exporting
    from ncray.training.load_model import load_model

    exporting.check_target(path := user_path(to))
    model = load_model(out, trial, epoch=epoch, data_root=data_root)
    exporting.export(model, trial, path)
    takes = "uint8 RGB images, n × height × width × 3," if model._spec.kind == "image" else "float32 vectors"
    print(
        f"{path} has the model of epoch {model.epoch}. `torch.export.load(path).module()` maps {takes} "
        "to logits."
    )

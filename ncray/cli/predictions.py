"""`ncray predictions` and `ncray evaluate`. Each imports what it needs when it runs."""

import sys
import warnings
from contextlib import redirect_stdout
from typing import Annotated

import typer

from ncray.cli.arguments import DataRoot, Out
from ncray.core.errors import SOME_FAILED, InputError


def predictions(
    out: Out,
    trial: Annotated[str | None, typer.Option(metavar="KEY", help="Default: every finished trial.")] = None,
    split: Annotated[str, typer.Option(metavar="NAME", help="test, val or an outside set.")] = "test",
    select: Annotated[
        str | None, typer.Option(metavar="STAGE", help="last or early_stop. Default: the selected epoch.")
    ] = None,
    data_root: DataRoot = None,
) -> None:
    """Print each sample's probabilities as CSV.

    A trial that stored none gets them from its kept weights, which runs any plug-in code in OUT.
    """
    from ncray.analysis import queries
    from ncray.analysis.csv_files import write_frame
    from ncray.analysis.frames import collect
    from ncray.analysis.prediction_scores import Stored
    from ncray.core.locations import Locations
    from ncray.core.terminal import discard_output, say
    from ncray.remote import commands
    from ncray.store.output_folder import OutputFolder

    folder = OutputFolder(out)
    commands.refresh(folder)
    plan = folder.plan()
    stored, epochs = Stored(plan, folder), queries.shown_epochs(collect(plan, folder).results, select)
    queries.check_split(stored, split)
    asked = [stored.trials[key] for key in epochs if trial in (None, key)]
    lacking = [
        asked_trial
        for asked_trial in asked
        if not (stored.predictions(asked_trial) and stored.samples(asked_trial.cell, "test"))
    ]
    if lacking:
        from ncray.launch import predict  # torch is slow to import.

        states = predict.finished(lacking, folder)
        with redirect_stdout(sys.stderr):  # What a plug-in prints must not enter the CSV.
            _, causes = predict.add_missing(states, folder, Locations.choose(data_root))
        for note in predict.lack_notes(causes):
            say(note)
    with warnings.catch_warnings(record=True, action="always") as lacks:
        frame = queries.prediction_frame(Stored(plan, folder), epochs, trial, split)
    for lack in lacks:
        say(str(lack.message))
    try:
        write_frame(frame, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # The reader has seen enough, as `head` soon has.
        discard_output(sys.stdout)
    if frame.empty:
        raise typer.Exit(SOME_FAILED)


def evaluate(
    out: Out,
    dataset: Annotated[str, typer.Argument(help="The outside set's kind, such as csv or folder.")],
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="Its scores are named like NAME/auroc.")
    ],
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One of the dataset's options.")
    ] = None,
    different_patients: Annotated[
        bool, typer.Option("--different-patients", help="IDs that training also has are of other people.")
    ] = False,
    data_root: DataRoot = None,
) -> None:
    """Score every finished trial on all rows of another dataset. This runs any plug-in code in OUT."""
    from ncray.analysis.csv_files import write_tables
    from ncray.analysis.frames import collect
    from ncray.analysis.report_folder import ReportFolder
    from ncray.cli.final_tables import print_tables
    from ncray.core.locations import Locations
    from ncray.core.terminal import say
    from ncray.launch.outside_set import OutsideSet, check_name
    from ncray.launch.predict import lack_notes
    from ncray.report.writing import write_report
    from ncray.store.output_folder import OutputFolder
    from ncray.sweep.one_dataset import choose_one
    from ncray.tracking.tracker import Tracker

    folder, locations = OutputFolder(out), Locations.choose(data_root)
    plan = folder.plan()
    check_name(name, folder)
    chosen = choose_one(dataset, assignments or (), locations)
    outside = OutsideSet(name, chosen, folder, locations, different_patients)
    with folder.locked():
        scored, lacks, refusals = outside.score(plan)
        if scored:
            with Tracker(plan, folder, background=False):
                results = collect(plan, folder)
                write_tables(results, folder)
                write_report(plan, folder, results, locations)
            print_tables(plan, results)
            say(f"\nThe report is {ReportFolder(folder).page}")
    for note in lack_notes(lacks, f"{name} scores"):
        say(note)
    if refusals:
        raise InputError("\n".join(refusals))
    if lacks:
        raise typer.Exit(SOME_FAILED)

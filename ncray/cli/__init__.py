"""The `ncray` command. Each command imports what it needs, so that `--help` and `status` answer at once."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ncray.cli.arguments import DataRoot, Out
from ncray.cli.cache import cache
from ncray.cli.models import export, measure
from ncray.cli.plot import plot
from ncray.cli.predictions import evaluate, predictions
from ncray.cli.report import report
from ncray.cli.slices import slices
from ncray.core.errors import BAD_INPUT, INTERRUPTED, SOME_FAILED, InputError, RunnerError
from ncray.core.imports import import_quickly

_app = typer.Typer(
    help="Sweeps of debiasing methods, with Neural Collapse metrics.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_data = typer.Typer(help="Look at datasets.", no_args_is_help=True)
_app.add_typer(_data, name="data")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `ncray` command, and exit. An `InputError` or `RunnerError` is printed without a traceback."""
    try:
        _app(arguments, prog_name="ncray")
    except (InputError, RunnerError) as error:
        print(f"ncray: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else SOME_FAILED)


@_app.command("run")
def _run(
    sweep: Annotated[
        str | None,
        typer.Argument(help="A YAML file or a shipped sweep. Default: quickstart, or resnet34 on a cluster."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: runs/<name>.")] = None,
    data_root: DataRoot = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Such as train.lr=1e-3. Repeatable."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and change nothing.")] = False,
    local: Annotated[
        bool, typer.Option("--local", help="Run on this machine, even if cluster.yaml is filled in.")
    ] = False,
    address: Annotated[
        str | None,
        typer.Option(help="A running cluster: http://HOST:8265 or, from a node, HOST:6379 or auto."),
    ] = None,
    cluster: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The cluster that `ray up FILE` has started.")
    ] = None,
    in_process: Annotated[
        bool,
        typer.Option("--in-process", help="Run one trial at a time without Ray, so that debuggers work."),
    ] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Leave the sweep running in the background.")
    ] = False,
    max_hours: Annotated[
        float | None, typer.Option(metavar="H", help="Checkpoint and stop after this long.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before using a cluster.")] = False,
) -> None:
    """Run a sweep, or continue it, and print its tables."""
    from ncray.core.processes import ending_as_by_ctrl_c
    from ncray.remote.target import Target

    if in_process and (address or cluster):
        raise InputError("--in-process runs on this machine, so it cannot go with --address or --cluster")
    target = Target.choose(local or in_process, address, cluster)
    try:
        with ending_as_by_ctrl_c():
            import_quickly("ncray.cli.run")
            from ncray.cli.run import Flags, run_command

            flags = Flags(out, data_root, dry_run, detach, max_hours, yes, in_process)
            status = run_command(sweep, assignments or (), target, flags)
    except KeyboardInterrupt:
        print("Interrupted. To continue, run the same command again.", file=sys.stderr)
        status = INTERRUPTED
    raise typer.Exit(status)


@_app.command("status")
def _status(out: Out) -> None:
    """Show progress, failures with their causes, time left, and the scores so far."""
    from ncray.remote import commands
    from ncray.store.output_folder import OutputFolder

    folder = OutputFolder(out)
    print(commands.status(folder), flush=True)
    if (plan := folder.saved_plan()) and any(folder.trial(trial.key).is_done() for trial in plan.trials()):
        from ncray.analysis.frames import collect
        from ncray.cli.final_tables import print_scores_so_far

        print_scores_so_far(plan, collect(plan, folder))


@_app.command("stop")
def _stop(out: Out) -> None:
    """Ask a sweep to checkpoint and stop. To continue it, run it again."""
    from ncray.remote import commands
    from ncray.store.output_folder import OutputFolder

    print(commands.stop(OutputFolder(out)))


_app.command("report")(report)
_app.command("plot")(plot)
_app.command("slices")(slices)
_app.command("predictions")(predictions)
_app.command("evaluate")(evaluate)
_app.command("measure")(measure)
_app.command("export")(export)
_app.command("cache")(cache)


@_app.command("sync")
def _sync(out: Out) -> None:
    """Bring the CSV files and MLflow up to date from the trial folders."""
    from ncray.analysis.frames import collect
    from ncray.launch.rebuild import rebuild
    from ncray.remote import commands
    from ncray.store.output_folder import OutputFolder
    from ncray.tracking.tracker import sync

    folder = OutputFolder(out)
    commands.refresh(folder, sync=True)
    plan = folder.plan()
    with folder.locked():
        rebuild(plan, folder, collect(plan, folder))
    sync(folder)
    print("MLflow is up to date.")


@_app.command("ui")
def _ui(
    out: Out,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: 5000, or any free one.")
    ] = None,
) -> None:
    """Serve MLflow's interface for a sweep, on loopback."""
    from ncray.remote import commands
    from ncray.store.output_folder import OutputFolder
    from ncray.tracking.ui import show

    commands.refresh(OutputFolder(out))
    show(OutputFolder(out), port)


@_app.command("list")
def _list() -> None:
    """List datasets, methods, models, recipes and shipped sweeps, with their options."""
    from ncray.cli.catalogue import print_catalogue

    print_catalogue()


@_data.command("inspect")
def _inspect(
    dataset: Annotated[str, typer.Argument(help="Its name, as `ncray list` shows it.")],
    data_root: DataRoot = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="bias_ratio, seed, image_size or one of its options."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON.")] = False,
    sheet: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: <dataset>-samples.png.")
    ] = None,
    splits: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each sample's split to this CSV file.")
    ] = None,
) -> None:
    """Count samples by split, label and group, list the dropped rows, and write a contact sheet."""
    from ncray.cli import data_inspect
    from ncray.core.locations import Locations
    from ncray.core.terminal import say
    from ncray.core.text import percent
    from ncray.sweep.one_dataset import load_one

    if splits:
        data_inspect.refuse_to_overwrite_input(splits, assignments or (), Locations.choose(data_root))
    name, ratio, data = load_one(dataset, assignments or (), data_root)
    say(f"{name}, with the bias ratio {percent(ratio)}")
    data_inspect.write_files(data, sheet or Path(f"{name}-samples.png"), splits)
    (data_inspect.print_json if as_json else data_inspect.print_counts)(data)

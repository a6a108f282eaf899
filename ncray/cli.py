"""The `ncray` command. Each command imports what it needs, so that `--help` and `status` answer at once."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ncray._errors import EngineError, InputError
from ncray.report.command import report
from ncray.sweep.shipped import DEFAULT

SOME_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

_app = typer.Typer(
    help="Sweeps of debiasing methods, with Neural Collapse metrics.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_data = typer.Typer(help="Look at datasets.", no_args_is_help=True)
_app.add_typer(_data, name="data")
_DataRoot = Annotated[Path | None, typer.Option(metavar="DIR", help="Your datasets. Default: $NCRAY_DATA.")]
_Out = Annotated[Path, typer.Argument(metavar="OUT", help="A sweep's output folder.")]


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        _app(arguments, prog_name="ncray")
    except (InputError, EngineError) as error:
        print(f"ncray: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else SOME_FAILED)


@_app.command("run")
def _run(
    sweep: Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped sweep.")] = DEFAULT,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: runs/<name>.")] = None,
    data_root: _DataRoot = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Such as train.lr=1e-3. Repeatable."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and change nothing.")] = False,
    local: Annotated[
        bool, typer.Option("--local", help="Run on this machine, which is the default.")
    ] = False,
) -> None:
    """Run a sweep, or continue it, and print its tables."""
    try:
        from ncray._launch import Launch
        from ncray.report.overview import print_plan
        from ncray.report.tables import print_tables
        from ncray.report.terminal import say

        launch = Launch(sweep, out, data_root, assignments or ())
        if dry_run:
            print_plan(launch.preview())
            return
        results = launch.run()
    except KeyboardInterrupt:
        print("Interrupted. The same command continues from here.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    print_tables(launch.folder.plan(), results)
    where = shlex.quote(str(launch.folder.path))
    say(f"\nThe numbers are in {launch.folder.table('results')}. For the curves: ncray ui {where}")
    if failed := (results.results["status"] == "failed").sum():
        say(f"{failed} failed. The same command tries again. For the causes: ncray status {where}")
        raise typer.Exit(SOME_FAILED)


@_app.command("status")
def _status(out: _Out) -> None:
    """Show progress, failures with their causes, and time left."""
    from ncray.report.progress import Progress
    from ncray.store.output_folder import OutputFolder

    folder = OutputFolder(out)
    plan, driven = folder.plan(), folder.has_driver()
    progress = Progress(plan, folder)
    print(f"Sweep {plan.name}: {progress.summary()}", *progress.running(), *progress.failures(), sep="\n")
    if not driven and progress.counts()["pending"]:
        print("It is not running. The command that started it continues it.")


_app.command("report")(report)


@_app.command("sync")
def _sync(out: _Out) -> None:
    """Bring MLflow up to date from the trial folders."""
    from ncray.store.output_folder import OutputFolder
    from ncray.tracking.tracker import sync

    sync(OutputFolder(out))
    print("MLflow is up to date.")


@_app.command("ui")
def _ui(
    out: _Out,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: 5000, or any free one.")
    ] = None,
) -> None:
    """Serve MLflow's interface for a sweep, on loopback."""
    from ncray.store.output_folder import OutputFolder
    from ncray.tracking.ui import show

    show(OutputFolder(out), port)


@_app.command("list")
def _list() -> None:
    """List datasets, methods, models, recipes and shipped sweeps, with their options."""
    from ncray.report.catalogue import print_catalogue

    print_catalogue()


@_data.command("inspect")
def _inspect(
    dataset: Annotated[str, typer.Argument(help="Its name, as `ncray list` shows it.")],
    data_root: _DataRoot = None,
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
) -> None:
    """Count samples by split, label and group, list the dropped rows, and write a contact sheet."""
    from ncray.report import inspection
    from ncray.report.terminal import say
    from ncray.store.plan import percent
    from ncray.sweep.one_dataset import load_one

    name, ratio, data = load_one(dataset, assignments or (), data_root)
    say(f"{name}, with the bias ratio {percent(ratio)}")
    sheet = sheet or Path(f"{name}-samples.png")
    try:
        inspection.write_contact_sheet(data, sheet)
        say(f"Some training images are in {sheet}")
    except OSError as error:
        say(f"Cannot write {sheet}: {error.strerror}. Name another file with --sheet.")
    (inspection.print_json if as_json else inspection.print_counts)(data)

"""What a run says before it trains: the work to do, how it shares the GPUs, and notes on the runner."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ncray.core.errors import InputError
from ncray.core.precision import has_bf16
from ncray.core.text import plural
from ncray.models import MODELS
from ncray.models.footprint import footprint
from ncray.runner.placement.packing import Groups, by_resources
from ncray.runner.placement.resources import ClusterResources
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, Plan
from ncray.sweep.planning import Work
from ncray.tracking.tracker import has_mlflow
from ncray.training.plugins.source import PluginCode

_AN_HOUR_OF_A_CORE = 10**14  # In multiply-adds.


def work_lines(
    plan: Plan, work: Work, folder: OutputFolder, where: ClusterResources | str, in_process: bool
) -> Iterator[str]:
    """Yield the lines that say where the sweep runs, and how many of its trials are left to run."""
    total = sum(len(cell.trials) for cell in plan.cells)
    counts = f"{plural(total, 'trial')}: {work.done} already done, {len(work.todo)} to run"
    skipped = total - work.done - len(work.todo)
    yield f"Sweep {plan.name}, on {where}, into {folder.path}"
    yield f"{counts}, {skipped} skipped" if skipped else counts
    if candidates := len(list(plan.candidates())):
        yield f"A search comes first: {candidates} candidates, of which {len(work.candidates)} are to run"
    if work.stale:
        yield f"{work.stale} finished earlier but are stale: their data or code has changed since."
    if isinstance(where, ClusterResources):
        with suppress(InputError):  # A preview has already noted that the trials do not fit.
            stages = [by_resources(trials, where, in_process) for trials in (work.candidates, work.todo)]
            yield from dict.fromkeys(line for groups in stages for line in gpu_lines(groups, where))
            yield from dict.fromkeys(line for groups in stages for line in cpu_lines(groups, where))


def runner_notes(work: Work, plugins: Sequence[PluginCode], in_process: bool) -> Iterator[str]:
    """Yield notes on how the choice of runner affects plug-ins, and on a missing MLflow."""
    trials = [*work.candidates, *work.todo]
    if in_process and plugins and (len(trials) > 1 or any(not trial.cell.all_plugins for trial in trials)):
        within = " in the search and again after it" if work.candidates else ""
        yield (
            f"plug-ins' trials run last{within}, because what one changes in this process reaches later "
            "trials. What it changes as it is imported reaches all. Without --in-process, neither can happen."
        )
    if not in_process and any(code.has_breakpoint() for code in plugins):
        yield "a plug-in calls breakpoint(). To stop there, run with --in-process."
    if not has_mlflow():
        yield "MLflow is not installed, so no curves are logged. `ncray sync` can add them later."


def gpu_lines(groups: Groups, cluster: ClusterResources) -> Iterator[str]:
    """Yield the lines that say how the trials share the GPUs, with hints on using them better."""
    on_gpus = [(needs, trial.cell) for needs, trials in groups.items() if needs.sharers for trial in trials]
    on_cpus = [trial.cell for needs, trials in groups.items() if not needs.sharers for trial in trials]
    if by_sharers := Counter(resources.sharers for resources, _ in on_gpus):
        yield f"On GPUs: {'; '.join(_share(*pair) for pair in by_sharers.items())}"
    if (
        any(cell.settings["resources"]["gpus_per_worker"] == "auto" for cell in on_cpus)
        and cluster.total.gpus
    ):
        yield "Note: trials with more workers than there are GPUs train on CPUs. Lower resources.workers."
    if models := sorted({cell.model for _, cell in on_gpus if _is_slow_resnet(cell)}):
        yield (
            f"Note: an A100, RTX 30 or newer GPU trains {' and '.join(models)} faster with `precision: bf16` "
            "under `train:`. It changes the numbers a little, so those are new trials."
        )


def cpu_lines(groups: Groups, cluster: ClusterResources) -> Iterator[str]:
    """Yield a hint if ResNets will train for long on this machine's processor, and it has bfloat16."""
    on_cpus = (trial.cell for needs, trials in groups.items() if not needs.sharers for trial in trials)
    slow = [cell for cell in on_cpus if _is_slow_resnet(cell)]
    if cluster.address is None and has_bf16() and sum(map(_multiply_adds, slow)) > _AN_HOUR_OF_A_CORE:
        yield (
            "Note: this processor has bfloat16. On such a one, ResNet-20 trained 1.7 times as fast with "
            "`precision: bf16` under `train:`. It changes the numbers a little, so those are new trials."
        )


def _multiply_adds(cell: Cell) -> int:
    """Estimate the arithmetic of one of the cell's trials. A backward pass takes two forward ones."""
    model = cell.settings["train"]["model"]
    size = None if MODELS.is_frozen(model) else footprint(model, cell.input_size)
    return 3 * size.multiply_adds * cell.samples.get("train", 0) * cell.epochs if size else 0


def _share(sharers: int, trials: int) -> str:
    how = f"{sharers} at once on each GPU" if sharers > 1 else "a whole GPU for each worker"
    return f"{plural(trials, 'trial')}, {how}"


def _is_slow_resnet(cell: Cell) -> bool:
    is_resnet = cell.model.startswith("resnet") and "model" not in cell.plugin_kinds
    return is_resnet and cell.settings["train"]["precision"] in ("auto", "float32")

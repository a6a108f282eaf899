"""What the plan says about GPUs, before any time is spent."""

from collections import Counter
from collections.abc import Iterator

from ncray.core.text import plural
from ncray.results.plan import Cell
from ncray.runner.packing import Groups
from ncray.runner.resources import ClusterResources


def gpu_lines(groups: Groups, cluster: ClusterResources) -> Iterator[str]:
    on_gpus = [(each, trial.cell) for each, trials in groups.items() if each.sharers for trial in trials]
    on_cpus = [trial.cell for each, trials in groups.items() if not each.sharers for trial in trials]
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


def _share(sharers: int, trials: int) -> str:
    how = f"{sharers} at once on each GPU" if sharers > 1 else "a whole GPU for each worker"
    return f"{plural(trials, 'trial')}, {how}"


def _is_slow_resnet(cell: Cell) -> bool:
    return cell.model.startswith("resnet") and cell.settings["train"]["precision"] == "float32"

"""Small trials that share one GPU, each in a process of its own, as under Ray. `gpu.py` runs these."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier
from pathlib import Path

from device import DEVICE, IS_SIMULATED
from loop import MNIST, colored_mnist, training, trial

import ncray
from ncray.core.distributed import DistributedContext
from ncray.core.locations import Locations
from ncray.runner import worker
from ncray.runner.placement.devices import free_gpu_memory
from ncray.runner.placement.packing import by_resources
from ncray.runner.placement.resources import ClusterResources
from ncray.runner.specs import TrialSpec, make_experiment
from ncray.runner.torch_options import dedicate_to_training
from ncray.store.output_folder import OutputFolder
from ncray.sweep import points, sweep_file
from ncray.sweep.fingerprints import InputCache
from ncray.sweep.planning import make_plan

EPOCHS, SHARERS = (1, (1, 2)) if IS_SIMULATED else (20, (1, 2, 4, 8))
POSTER = {
    "name": "gpu-table",
    "datasets": "colored_mnist",
    "bias_ratios": ["0.5%", "1%", "2%", "5%"],
    "methods": ["selecmix", "disent", "lff_be", "lff", "end", "sd", "etf_debias", "vanilla"],
    "seeds": [0, 1, 2],
    "metrics": {"every": 40},
}
_SPAWN = multiprocessing.get_context("spawn")


def trials_at_once(root: Path | None) -> None:
    """Vanilla epochs on Colored MNIST, each followed by measuring the validation and test splits."""
    everyone = _SPAWN.Barrier(max(SHARERS) + 1, timeout=120)
    for number in range(max(SHARERS)):
        _SPAWN.Process(target=_share, args=(number, root, everyone), daemon=True).start()
    everyone.wait()
    for sharers in SHARERS:
        start = time.perf_counter()
        everyone.wait()
        print(
            f"{sharers} at once: {sharers * EPOCHS / (time.perf_counter() - start):.1f} trial-epochs a second"
        )


def _share(number: int, root: Path | None, everyone: Barrier) -> None:
    dedicate_to_training(threads=1)
    loop = trial(colored_mnist(root, seed=number), MNIST)

    def epochs(count: int) -> None:
        for _ in range(count):
            training(loop)()
            for split in ("val", "test"):
                loop.evaluator.measure(split, 1)
        everyone.wait()

    epochs(1)
    for sharers in SHARERS:
        epochs(EPOCHS if number < sharers else 0)


def poster_table(root: Path | None) -> None:
    # The folder is new, because finished trials would be skipped and so flatter the time.
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        specs = _poster_trials(OutputFolder(out), Locations.choose(root))
        at_once = specs[0].resources.sharers
        with ProcessPoolExecutor(at_once, _SPAWN) as pool:
            list(pool.map(_train, specs))
        print(f"{len(specs)} trials, {at_once} at once: {time.perf_counter() - start:.0f} s")
        print(ncray.load(out).results.pivot_table("test/acc_unbiased", "bias_ratio", "method"))


def _poster_trials(folder: OutputFolder, locations: Locations) -> list[TrialSpec]:
    sweep, machine = sweep_file.read(POSTER), ClusterResources.local()
    inputs = InputCache(locations, prepare=True)
    plan = make_plan(sweep, points.resolve(sweep, locations), folder, inputs)
    with folder.locked():
        folder.write_plan(plan)
    return make_experiment(plan, by_resources(list(plan.trials()), machine), machine, folder, locations).specs


def _train(spec: TrialSpec) -> None:
    dedicate_to_training(threads=1)
    worker.train(spec, [], DistributedContext(DEVICE), lambda record: None, lambda: False)
    free_gpu_memory()

"""Running trials one after another on the main thread, without Ray, so that debuggers work.

After a setback this process's CUDA context may be broken, so each further round runs in a child process:
`python -m ncray.runner.in_process EXPERIMENT`.
"""

import bdb
import importlib.util
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ncray.core import processes
from ncray.core.distributed import DistributedContext
from ncray.core.errors import InputError, RunnerError, first_line
from ncray.core.files import is_disk_full
from ncray.core.terminal import say
from ncray.runner import worker
from ncray.runner.placement import fallback
from ncray.runner.placement.devices import check_gpus, free_gpu_memory
from ncray.runner.specs import ExperimentSpec, TrialSpec, scheduler_result
from ncray.runner.torch_options import like_a_ray_worker
from ncray.runner.watchdog import Hung, interrupter
from ncray.store.history import Epoch
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan, Trial
from ncray.training.plugins.loader import plugin_fault
from ncray.training.plugins.source import PluginCode


def has_ray() -> bool:
    return importlib.util.find_spec("ray") is not None


def check(plan: Plan, trials: Sequence[Trial]) -> None:
    """Raise `InputError` for work that cannot be done in one process."""
    for trial in trials:
        if trial.cell.workers > 1:
            raise InputError(
                f"{trial} has {trial.cell.workers} workers, and --in-process can run only one. "
                "Add --set resources.workers=1, or leave out --in-process."
            )
    if any(search.is_pruning for search in plan.searches) and not has_ray():
        raise InputError(
            "the search prunes with Ray Tune's schedulers, and Ray is not installed. "
            "Install it, or add --set search.scheduler=none."
        )


class InProcessRunner:
    """Runs trials one after another in this process.

    `on_progress` is called after each epoch and each trial, and is told whether the trial has ended.
    """

    _cuda_is_suspect = False  # Once set, this holds for the process, and so for its later runs too.

    def __init__(
        self,
        plugins: Sequence[PluginCode],
        should_stop: Callable[[], bool],
        on_progress: Callable[[bool], None],
    ) -> None:
        self._plugins = {code.place: code for code in plugins}
        self._should_stop, self._on_progress = should_stop, on_progress
        self._pruners: dict[str, Any] = {}

    def run(self, experiment: ExperimentSpec, on_start: Callable[[], None], log: Path) -> None:
        """Run the experiment, and then any further rounds that setbacks call for.

        `on_start` is called once the GPU has passed its check. `log` gets any child process's output.
        """
        is_usable = not (experiment.uses_gpus and self._cuda_is_suspect)
        if experiment.uses_gpus and is_usable:
            check_gpus(only_current=True)
        on_start()
        with experiment.fresh_storage():
            if is_usable:
                self.run_round(experiment)
            else:
                self._run_round_in_child(experiment, log)
            for later in fallback.later_rounds(experiment, say):
                self._run_round_in_child(later, log)

    def run_round(self, experiment: ExperimentSpec) -> None:
        """Train the trials in order, until the first setback or a request to stop."""
        if experiment.schedulers:
            from ncray.runner.ray.schedulers import pruners_by_key  # This imports Ray, but does not start it.

            self._pruners = pruners_by_key(experiment.schedulers, experiment.specs[0].out)
        for spec in experiment.specs:
            if self._should_stop():
                return
            self._train(spec)
            if spec.resources.gpus_per_worker:
                free_gpu_memory()
            if fallback.is_put_off(spec):
                InProcessRunner._cuda_is_suspect |= spec.resources.gpus_per_worker > 0
                return
            self._on_progress(True)

    def _run_round_in_child(self, experiment: ExperimentSpec, log: Path) -> None:
        path = experiment.storage / "round.json"
        path.write_text(experiment.model_dump_json(), encoding="utf-8")
        command = processes.python(__name__, path)
        with log.open("ab") as output, processes.child(command, os.environ, output) as child:
            while child.returncode is None:
                self._should_stop()  # At the deadline this writes the request to stop, which the child reads.
                with suppress(subprocess.TimeoutExpired):
                    child.wait(1)
                self._on_progress(child.returncode is not None)
        if child.returncode != 0:
            raise RunnerError(f"the process that took over the trials has failed. Its log is {log}.")

    def _train(self, spec: TrialSpec) -> None:
        def on_epoch(record: Epoch) -> None:
            if spec.key in self._pruners:
                self._pruners[spec.key].on_result(spec.key, scheduler_result(record, spec.metric))
            self._on_progress(False)

        plugins = [self._plugins[place] for place in spec.cell.all_plugins]
        device = torch.device("cuda" if spec.resources.gpus_per_worker else "cpu")
        try:
            with (
                like_a_ray_worker(spec.resources.threads, device),
                interrupter(spec, self._should_stop) as end,
            ):
                worker.train(spec, plugins, DistributedContext(device), on_epoch, self._should_stop, end)
        except Hung:
            say(f"{spec.label} was ended within its epoch, because it had stalled.")
        except bdb.BdbQuit:  # Quitting the debugger ends the run, and is no failure of the trial.
            raise KeyboardInterrupt from None
        except SystemExit as error:  # Left alone, `sys.exit()` would end the run with status 0.
            raise RunnerError("the run has ended, because sys.exit() was called during a trial") from error
        except Exception as error:
            if is_disk_full(error):
                raise
            if fallback.is_put_off(spec):
                return
            OutputFolder(spec.out).require_in_place()
            traceback.print_exc()
            spec.folder.fail(plugin_fault(error, plugins) or first_line(error), traceback.format_exc())


def _main(path: Path) -> None:
    processes.die_with_parent()
    experiment = ExperimentSpec.model_validate_json(path.read_bytes())
    first, places = (
        experiment.specs[0],
        {place for spec in experiment.specs for place in spec.cell.all_plugins},
    )
    plugins = PluginCode.from_copies(first.out, sorted(places))
    InProcessRunner(plugins, first.is_asked_to_stop, lambda trial_ended: None).run_round(experiment)


if __name__ == "__main__":
    _main(Path(sys.argv[1]))

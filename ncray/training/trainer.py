"""The training loop, which takes a trial from its first epoch or its checkpoint to its result."""

import contextlib
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch

from ncray.config.trial import Settings
from ncray.core.distributed import DistributedContext
from ncray.core.errors import SpeedUpFailed, first_line
from ncray.core.options import Registry
from ncray.core.precision import allow_tf32
from ncray.core.versions import versions
from ncray.data.batches import BatchSource
from ncray.data.splits import Data
from ncray.methods import METHODS
from ncray.metrics.host import MetricValues
from ncray.models.frozen import Frozen
from ncray.models.weights.reads import weights_read
from ncray.optim.schedules import Span
from ncray.plugin.logged import plain_number
from ncray.plugin.method import Phase
from ncray.plugin.options import needs_guess
from ncray.scoring.names import GUESSED
from ncray.store.history import Epoch, selected_epoch, stop_epoch
from ncray.store.predictions import write_predictions
from ncray.store.result import TrialResult
from ncray.store.trial_folder import TrialFolder
from ncray.training import checkpoints, cpu, cuda_graphs, gpu, rng, stand_in
from ncray.training.build import Guessed, build_method, build_sources, names_in
from ncray.training.epoch import Steps, planned_epochs, train_epoch
from ncray.training.evaluation import Evaluator, logits_of
from ncray.training.extras import Extras
from ncray.training.guess_caveats import guess_caveats
from ncray.training.plugins.checks import PluginChecks
from ncray.training.plugins.measures import ChosenMeasure
from ncray.training.records import HELD_OUT, Logits, gives_recorded_loss, predictions_of
from ncray.training.state import TrainState, Weights
from ncray.training.whole_epochs import is_measured_whole

EpochCallback = Callable[[Epoch], None]
_MOST_TEST_CELLS = 400
_NONE_MARKED = (
    f"the bias guesser gets every validation sample right, so {GUESSED} is undefined. It stops nothing, "
    "and selects the last epoch. Try fewer guesser.train.epochs."
)


@dataclass(frozen=True)
class Worker:
    """The process that trains a trial: where it computes, whom it tells, and when it must stop."""

    dist: DistributedContext
    on_epoch: EpochCallback = lambda record: None
    should_stop: Callable[[], bool] = lambda: False
    fallback: str | None = None  # How a speed-up has failed in this run, if one has. None is used then.
    cache: Path | None = None  # The folder in which trials share a frozen encoder's features.
    inputs_on_host: bool = False  # True once this kind of trial has run out of memory on a whole GPU.


class Trainer:
    """Trains one trial. Make one on every worker.

    Every worker holds the same state after each epoch. Only rank 0 writes to the trial's folder.
    """

    methods: ClassVar[Registry[Any]] = METHODS

    def __init__(
        self,
        settings: Settings,
        seed: int,
        data: Data,
        folder: TrialFolder,
        worker: Worker,
        guessed: Guessed | None = None,
        candidate: bool = False,
    ) -> None:
        self.settings, self.seed, self.data, self.folder = settings, seed, data, folder
        self.worker, self.dist, self.candidate = worker, worker.dist, candidate
        if self.dist.device.type == "cuda":
            allow_tf32()  # Only training steps may use it.
        rng.seed_globally(seed, "build")
        sources = build_sources(settings, data, self.dist, guessed, candidate)
        if self.dist.device.type == "cuda":
            self._bring_to_gpu(sources.all)
        written: set[Path] = set()
        with weights_read(written) as files:
            self.method = build_method(settings, seed, data, sources, guessed, self.methods)
        # A later phase may freeze these, or thaw others.
        self._trained = {each for each in self.method.parameters() if each.requires_grad}
        self.checks = None
        if gpu.has_plugins(self.method):
            self.checks = PluginChecks(self.method, settings.method, files, written)
        if worker.cache and any(isinstance(part, Frozen) for part in self.method.modules()):
            for source in sources.all:
                source.cache_folder = worker.cache
        self.sources, self._guesses = sources.scored, sources.guesses
        self.steps = self._fastest_steps()
        self.phases = self.method.phases(self.method.options, settings.train.epochs)
        self.state = TrainState(self.steps, self.checks, guessed.key if guessed else None)
        self.evaluator = Evaluator(self.method, data, self.sources, settings.metrics, self._guesses)
        measures = [ChosenMeasure(entry) for entry in settings.metrics.measures or ()]
        self.extras = Extras(self.method, self.sources, self.evaluator, settings.metrics.layers, measures)
        few_cells = self.evaluator.knows_groups("test") and data.classes * data.groups <= _MOST_TEST_CELLS
        self.test_sizes = data.cell_sizes("test").tolist() if few_cells else None

    @property
    def history(self) -> list[Epoch]:
        return self.state.history

    @property
    def parameters(self) -> int:
        """The number of weights that training has updated."""
        at_the_end = {each for each in self.method.parameters() if each.requires_grad}
        return sum(each.numel() for each in self._trained | at_the_end)

    def _bring_to_gpu(self, sources: list[BatchSource]) -> None:
        for source in sources:
            if not self.worker.inputs_on_host:
                source.keep_on_gpu()
            if self.settings.resources.pinned_memory and not self.worker.fallback:
                source.use_pinned_memory()

    def _fastest_steps(self) -> Steps:
        """Switch on the speed-ups that the settings and the device allow."""
        resources, on_gpu = self.settings.resources, self.dist.device.type == "cuda"
        if on_gpu:
            self.method.setup.inference_batch = gpu.measuring_batch(self.method)
        elif cpu.suits_onednn(self.method):
            cpu.multiply_through_onednn(self.method)
        self._is_compiled = on_gpu and resources.compile and not self.worker.fallback
        if self._is_compiled:
            gpu.compile_encoders(self.method)
        recorder = (
            resources.cuda_graphs and not self.worker.fallback and cuda_graphs.recorder_for(self.method)
        )
        return cuda_graphs.ReplayedSteps(self.method, recorder) if recorder else Steps(self.method)

    def run(self) -> None:
        """Train from the checkpoint, if there is one, until the trial ends or the worker must stop."""
        try:
            self._run()
        except Exception as error:
            if gpu.may_blame_speed_ups(error) and self._speed_ups():
                raise SpeedUpFailed(f"{'+'.join(self._speed_ups())} met {first_line(error)}") from error
            raise

    def _speed_ups(self) -> list[str]:
        in_use = {
            "cuda_graphs": self.steps.is_replayed,
            "pinned_memory": any(source.is_pinned for source in self.sources.values()),
            "compile": self._is_compiled,
        }
        return [name for name, used in in_use.items() if used]

    def _run(self) -> None:
        saves = checkpoints.Checkpoints(self.folder)
        self._restore(saves.load(None if self.candidate else self.settings, self.state.guesser))
        epochs = list(planned_epochs(self.phases, self.settings.train.epochs))
        self._fill_frozen_features()
        while len(self.history) < len(epochs) and not self._has_stopped():
            if self.dist.broadcast_object(self.folder.is_asked_to_end(len(self.history))):
                return self._finish("pruned")
            record = self._run_epoch(*epochs[len(self.history)])
            stopping = self.dist.broadcast_object(self.worker.should_stop())
            if self.dist.is_rank_zero:
                self._record_files_read()
                self.folder.append(record)
                if stopping or saves.is_due():
                    saves.save(self.state.state_dict())
            self.worker.on_epoch(record)
            if stopping:
                return None
        return self._finish("early_stopping" if len(self.history) < len(epochs) else "epochs")

    def _fill_frozen_features(self) -> None:
        """Have a frozen encoder's features cached now, so that their cost is in no epoch's time."""
        frozen = next((part for part in self.method.modules() if isinstance(part, Frozen)), None)
        if frozen and self.worker.cache:
            for source in self.sources.values():
                frozen.fill(source)

    def _record_files_read(self) -> None:
        """Record the digests of the weights files that plug-ins have read.

        The first digest of each file stands, so the next run notices a change during this one too.
        """
        if self.checks and self.checks.files_read:
            self.folder.write_files_read(self.checks.files_read | self.folder.files_read())

    def _train(self, epoch: int, phase: Phase, epochs_done: int, span: Span) -> MetricValues:
        method, setup = self.method, self.method.setup
        method.phase, setup.epoch = phase, epoch
        for optimiser in setup.optimisers:
            optimiser.span = span
            if epochs_done == 0:
                optimiser.begin_phase()
        if epochs_done == 0:
            self.steps.begin_phase()
        if self.steps.average:
            self.steps.average.begin_epoch(afresh=span.done + epochs_done == 0)
        rng.seed_numpy_and_python(self.seed, "epoch", epoch)
        with self.checks.epoch() if self.checks else contextlib.nullcontext():
            method.begin_epoch(epochs_done)
            metrics = train_epoch(self.steps, epoch, self.checks.extra_state if self.checks else None)
        for name, value in method.diagnostics().items():
            setup.logged.refuse_taken(str(name), "diagnostics")
            metrics[f"train/{name}"] = plain_number(value)
        return metrics

    def _run_epoch(self, phase: Phase, epochs_done: int, span: Span) -> Epoch:
        """Train and measure one epoch, add it to the history, and keep its weights if they are wanted."""
        epoch, start = len(self.history) + 1, time.perf_counter()
        metrics = self._train(epoch, phase, epochs_done, span)
        metrics |= (logged := self.method.setup.logged.end_epoch())
        trained = time.perf_counter()
        last_phase = phase is self.phases[-1]
        record = Epoch(epoch=epoch, phase=phase.name, last_phase=last_phase, timestamp=0, metrics=metrics)
        if logged:
            record["logged"] = list(logged)
        is_whole = phase.has_model and is_measured_whole(epoch, self.settings, self.data)
        for split in self.sources if phase.has_model else ():
            if split != "train" or is_whole:
                scores, right = self.evaluator.measure(split, epoch)
                metrics |= scores
                if split == "test" and self.test_sizes:
                    record["test_right"] = right
        if is_whole:
            self.extras.add_to(record)
        metrics |= {"time/train_s": trained - start, "time/eval_s": time.perf_counter() - trained}
        record["timestamp"] = time.time()

        self.history.append(self.dist.broadcast_object(record))
        if epoch == self._stop_epoch():
            self._add_skipped_metrics(epoch)
            self.state.stopped = self.state.weights() if self.settings.keep == "stages" else None
        if last_phase and epoch == self._selected_epoch():
            self.state.selected = self.state.weights()
        return self.history[-1]

    def _finish(self, reason: Literal["epochs", "early_stopping", "pruned"]) -> None:
        """Complete the metrics, and write the trial's history, predictions, weights and result."""
        self.method.phase = self.phases[-1]
        self._add_skipped_metrics(len(self.history))
        last = self.state.weights()
        selected = self.state.selected or last
        kept = selected if self.settings.keep == "selected" else last
        logits = {} if self.candidate else self._logits_of([selected, self.state.stopped or last, last])
        self.method.load_state_dict(selected["weights"])
        self._add_skipped_metrics(selected["epoch"])
        if not self.dist.is_rank_zero:
            return
        caveats = [self.method.caveat(), *(self.checks.caveats() if self.checks else ())]
        self.folder.write_history(self.history)
        if logits:
            write_predictions(self.folder.predictions, predictions_of(self.data, logits))
        if self.settings.keep != "none":
            self._save_weights(self.folder.weights, kept)
        if self.settings.keep == "stages":
            self._save_weights(self.folder.stop_weights, self.state.stopped or kept)
        device = self.dist.device
        if self.settings.guesser and needs_guess(self.method.options):
            caveats += guess_caveats(self.settings.guesser.name, self._guesses)
        if self.history[-1]["metrics"].get(GUESSED, 0) is None:
            caveats.append(_NONE_MARKED)
        result = TrialResult(
            status="done",
            stop_reason=reason,
            stop_epoch=self._stop_epoch(),
            caveat=" ".join(filter(None, caveats)) or None,
            undeclared_bias_labels=self.checks.undeclared_splits() if self.checks else [],
            unmeasured=self.extras.failures,
            guesser=self.state.guesser,
            test_sizes=self.test_sizes,
            parameters=self.parameters,
            workers=self.dist.world_size,
            device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            training_path="+".join(self._speed_ups()) or "plain",
            fallback=self.worker.fallback,
            versions=versions(),
        )
        self.folder.finish(result)

    def _save_weights(self, path: Path, kept: Weights) -> None:
        """Save an epoch's weights. A plug-in's come with a check, so that it can load without its data."""
        if self.checks:
            with contextlib.suppress(Exception):  # Without the check, loading needs the data.
                self.method.load_state_dict(kept["weights"])
                kept = kept | {stand_in.NOISE_LOGITS: stand_in.noise_logits(self.method).tolist()}
        if self.data.spec.kind != "image":
            kept = kept | {stand_in.SPEC: list(self.data.spec)}
        checkpoints.save_weights(path, kept)

    def _logits_of(self, stages: list[Weights]) -> dict[int, Logits]:
        """Return each stage's held-out logits, by epoch. Skip any that do not give the recorded loss."""
        logits: dict[int, Logits] = {}
        held_out = {name: source for name, source in self.sources.items() if name in HELD_OUT}
        for epoch, weights in {stage["epoch"]: stage["weights"] for stage in stages}.items():
            self.method.load_state_dict(weights)
            by_split = {name: logits_of(self.method, source) for name, source in held_out.items()}
            if gives_recorded_loss(self.data, by_split, self.history[epoch - 1]):
                logits[epoch] = by_split
        return logits

    def _add_skipped_metrics(self, epoch: int) -> None:
        """Add the metrics that not every epoch gets. The method must hold the weights of `epoch`."""
        if self.candidate:
            return
        record, start = self.history[epoch - 1], time.perf_counter()
        metrics, recorded = record["metrics"], len(record["metrics"])
        metrics |= self.evaluator.lacking(record)
        self.extras.add_to(record)
        if len(metrics) > recorded:
            metrics["time/eval_s"] = (metrics["time/eval_s"] or 0) + time.perf_counter() - start

    def _stop_epoch(self) -> int | None:
        rule = self.settings.early_stopping
        return stop_epoch(self.history, rule.monitor, rule.patience) if rule else None

    def _has_stopped(self) -> bool:
        rule = self.settings.early_stopping
        return rule is not None and not rule.train_on and self._stop_epoch() is not None

    def _selected_epoch(self) -> int | None:
        return selected_epoch(self.history, self.settings.select, self._stop_epoch())

    def _restore(self, saved: dict[str, Any] | None) -> None:
        """Go on from the checkpoint, and make the trial's folder agree with it."""
        if saved and self.state.can_resume_from(saved):
            self.state.load_state_dict(saved)
        elif saved:
            warnings.warn(
                f"{self.folder.path} lacks some of its plug-in's state, so it starts again", stacklevel=1
            )
        if self.dist.broadcast_object(len(self.history)) != len(self.history):
            raise RuntimeError(f"the workers see different files in {self.folder.path}. Is the disk shared?")
        if self.dist.is_rank_zero:
            self.folder.write_settings(self.settings.model_dump(mode="json") | {"seed": self.seed})
            self.folder.write_names(names_in(self.data))
            self.folder.write_history(self.history)  # Epochs after the checkpoint will run again.

"""Training a bias guesser once, for all the trials that share its folder."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import torch

from ncray.config.trial import Settings
from ncray.core import heartbeat
from ncray.core.errors import Diverged
from ncray.core.files import has_right_checksums
from ncray.core.seeds import derive_seed
from ncray.data import DATASETS
from ncray.data.splits import GROUP, UNKNOWN, Attribute, Data
from ncray.guessers import GUESSERS, guesser_settings
from ncray.guessers.plain import Guesser
from ncray.models.weights.reads import weights_read
from ncray.plugin.guess import Guess
from ncray.store.integrity import changed_file
from ncray.store.marks import write_marks
from ncray.store.result import TrialResult
from ncray.store.trial_folder import TrialFolder
from ncray.training import checkpoints
from ncray.training.build import Guessed, names_in
from ncray.training.records import marks_of
from ncray.training.trainer import Trainer, Worker


def guessed_bias(
    settings: Settings,
    seed: int,
    data: Data,
    folder: TrialFolder,
    worker: Worker,
) -> Guessed | None:
    """Get the guesses in `folder`, and first train the guesser if no other trial has.

    Call this on every worker. It returns `None` if the worker must stop before the guesser is trained.
    """
    dist = worker.dist
    with ExitStack() as held:
        # Rank 0 waits a second at a time, so that the others never wait long enough for NCCL to give up.
        while not dist.broadcast_object(dist.is_rank_zero and _has_claimed(folder, held)):
            heartbeat.beat()
            if dist.broadcast_object(worker.should_stop()):
                return None
        if dist.is_rank_zero and _is_stale(folder, data):
            folder.clear()
        if not dist.broadcast_object(_is_whole(folder)):
            training = (guesser_settings(settings), derive_seed(seed, "guesser"), _without_bias_labels(data))
            try:
                _GuesserTrainer(*training, folder, replace(worker, on_epoch=lambda record: None)).run()
            except Diverged as error:
                raise Diverged(f"the bias guesser: {error}".replace("train.lr", "guesser.train.lr")) from None
        return _read(folder, dist.device) if dist.broadcast_object(folder.is_done()) else None


def saved_guess(folder: TrialFolder, device: torch.device) -> Guessed | None:
    """The guesses in `folder`, if they are whole. Nothing is trained."""
    return _read(folder, device) if _is_whole(folder) else None


def _has_claimed(folder: TrialFolder, held: ExitStack) -> bool:
    with suppress(filelock.Timeout):
        return bool(held.enter_context(folder.claim().acquire(timeout=1)))
    return False


def _is_stale(folder: TrialFolder, data: Data) -> bool:
    """Whether the guesser was trained under other names, or read a file that has changed since.

    The key has only the groups' numbers, and under label bias their names decide the labels.
    """
    return folder.names() not in (None, names_in(data)) or changed_file(folder) is not None


def _is_whole(folder: TrialFolder) -> bool:
    saved = (folder.guesses, folder.weights)
    return folder.is_done() and all(path.exists() and has_right_checksums(path) for path in saved)


def _without_bias_labels(data: Data) -> Data:
    """Return the data without any attribute's values, and without the test split."""
    splits = {
        name: replace(split, attributes={GROUP: np.full(len(split), UNKNOWN)})
        for name, split in data.splits.items()
        if name != "test"
    }
    return replace(data, splits=splits, attributes={GROUP: Attribute(data.group_names)}, bias_labels="none")


def _read(folder: TrialFolder, device: torch.device) -> Guessed:
    def read(path: Path) -> dict[str, Any]:
        with weights_read():  # The key covers these files, so `PluginChecks` need not see them.
            return checkpoints.read(path, device)

    by_split = {name: Guess(**arrays) for name, arrays in read(folder.guesses).items()}
    return Guessed(folder.path.name, by_split, lambda: read(folder.weights)["weights"])


class _GuesserTrainer(Trainer):
    """Trains a bias guesser, and saves its guesses and its network at the end."""

    method: Guesser
    methods = GUESSERS

    def _restore(self, saved: dict[str, Any] | None) -> None:
        if self.dist.is_rank_zero:
            self.folder.result_file.unlink(missing_ok=True)  # A result is left if a saved file was damaged.
        super()._restore(saved)

    def _finish(self, reason: Any) -> None:
        self.method.end_training()
        guesses = {
            name: self.method.guess(source).to(torch.device("cpu")) for name, source in self.sources.items()
        }
        if not all(guess.logits.isfinite().all() for guess in guesses.values()):
            raise Diverged("its outputs turned non-finite. Try a lower train.lr.")
        if self.dist.is_rank_zero:
            checkpoints.save(self.folder.guesses, {name: vars(guess) for name, guess in guesses.items()})
            is_private = DATASETS[self.settings.dataset["name"]].private
            write_marks(self.folder.marks, marks_of(self.data, guesses), is_private)
            network = {"epoch": len(self.history), "weights": self.method.network.state_dict()}
            checkpoints.save_weights(self.folder.weights, network)
            self.folder.finish(
                TrialResult(
                    status="done",
                    stop_reason=reason,
                    parameters=self.parameters,
                    workers=self.dist.world_size,
                )
            )

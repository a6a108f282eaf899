"""Everything about a trial that changes as it trains, and that a checkpoint must therefore hold."""

from dataclasses import dataclass, field
from typing import Any

from ncray.store.history import Epoch
from ncray.store.plan import FORMAT
from ncray.training import rng
from ncray.training.checkpoints import without_numpy
from ncray.training.epoch import Steps
from ncray.training.plugins.checks import PluginChecks

Weights = dict[str, Any]  # The number of an `epoch`, and the method's `weights` after it.


@dataclass
class TrainState:
    steps: Steps
    checks: PluginChecks | None  # Only a trial with plug-ins has these.
    guesser: str | None  # The key of the bias guesser, if every epoch has had the same one.
    history: list[Epoch] = field(default_factory=list)
    selected: Weights | None = None  # The weights of the best epoch so far.
    stopped: Weights | None = None  # The weights of the early-stopping epoch.

    def weights(self) -> Weights:
        """Copy the present weights. They stay on the device, because most copies are never saved."""
        weights = {name: tensor.clone() for name, tensor in self.steps.method.state_dict().items()}
        return {"epoch": len(self.history), "weights": weights}

    def state_dict(self) -> dict[str, Any]:
        method, average = self.steps.method, self.steps.average
        return {
            "format": FORMAT,
            "method": method.state_dict(),
            "optimisers": without_numpy([each.state_dict() for each in method.setup.optimisers]),
            "generators": rng.states(method.setup),
            "step": method.setup.step,
            "average": average and average.state_dict(),
            "oversight": self.checks and self.checks.state_dict(),
            "guesser": self.guesser,
            "history": self.history,
            "selected": self.selected,
            "stopped": self.stopped,
        }

    def can_resume_from(self, saved: dict[str, Any]) -> bool:
        """Whether the checkpoint has all the state of the trial's plug-ins."""
        return self.checks is None or self.checks.is_whole(saved["oversight"])

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        method, setup = self.steps.method, self.steps.method.setup
        method.load_state_dict(saved["method"])
        for optimiser, state in zip(setup.optimisers, saved["optimisers"], strict=True):
            optimiser.load_state_dict(state)
        if self.steps.average:
            self.steps.average.load_state_dict(saved["average"])
        if self.checks:
            self.checks.load_state_dict(saved["oversight"])
        setup.epoch, setup.step = len(saved["history"]), saved["step"]
        rng.restore(setup, saved["generators"])
        self.history, self.selected, self.stopped = saved["history"], saved["selected"], saved["stopped"]
        if saved["guesser"] != self.guesser:  # A guesser that only measures is not in the key.
            self.guesser = None

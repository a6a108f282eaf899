"""Recording a step as a CUDA graph and replaying it, where launching kernels takes longer than running them.

A recording freezes addresses and Python values. So a step is recorded again when the phase, a learning rate
or an address changes, and every recording is compared with plain steps before it is trusted.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor

from ncray.core import heartbeat
from ncray.core.errors import SpeedUpFailed, first_line
from ncray.plugin.method import Method
from ncray.plugin.setup import Setup
from ncray.training import gpu
from ncray.training.epoch import Steps
from ncray.training.rng import torch_generators

# A recorder is given a step, and returns a function that repeats it. It may take the step while recording.
Recorder = Callable[[Callable[[], None], Setup, Sequence[torch.Generator]], Callable[[], None]]

_MOST_PIXELS = 2**20  # In larger batches, launching kernels is not the bottleneck.
_FEWEST_STEPS = 6
_CHECKED_STEPS = 3
_TOLERANCE = 1e-4  # A share of how far the checked steps have moved a tensor.


def recorder_for(method: Method) -> Recorder | None:
    """Return the recorder for the method's steps, or `None` if they are not to be replayed.

    A replay runs no Python, so a plug-in's steps are never replayed.
    """
    setup = method.setup
    kind, size, _ = setup.spec
    suits_graphs = (
        setup.train.storage_device.type == "cuda"
        and setup.dist.world_size == 1
        and kind != "text"  # Text is tokenised in Python.
        and setup.settings.batch_size * (size**2 if kind == "image" else size) <= _MOST_PIXELS
        and not gpu.has_plugins(method)
    )
    return record if suits_graphs else None


class ReplayedSteps(Steps):
    """Takes full-sized steps by replaying a recording, and any other step in the plain way."""

    def __init__(self, method: Method, recorder: Recorder) -> None:
        super().__init__(method)
        self._recorder = recorder
        self._generators = (method.setup.random, *self.augmentation.values())
        self._recorded_under: object = None

    def take(self, steps: Sequence[Tensor]) -> None:
        size = self.method.setup.settings.batch_size * self.method.batches_per_step
        full = len(steps) - (len(steps[-1]) != size)  # Only the last step can have another size.
        if full < _FEWEST_STEPS:
            return super().take(steps)
        done = 0 if self._recorded_under == self._conditions() else self._record_and_check(steps)
        self._replay_all(steps[done:full])
        return super().take(steps[full:])

    def _record_and_check(self, steps: Sequence[Tensor]) -> int:
        """Record a step, and check its replays against plain steps. Return the number of steps taken."""
        self.is_replayed = True
        # Dropout draws from the device's own generator, which a graph follows without being told.
        drawn_from = [*self._generators, *torch_generators(self.method.setup).values()]
        first, *checked = steps[: 1 + _CHECKED_STEPS]
        # Otherwise cuDNN adds in a varying order, and even two plain steps would differ.
        with gpu.repeatable_convolutions():
            self._take_one(first)  # This creates the optimisers' state.
            start = _Snapshot(self._tensors(), drawn_from)
            super().take(checked)
            plain = _Snapshot(self._tensors(), drawn_from)
            self._record(first)
        start.restore()
        self._replay_all(checked)
        replayed = self._tensors()
        verdicts = [_agrees(replayed[name], plain.values[name], start.values[name]) for name in replayed]
        for name, agrees in zip(replayed, torch.stack(verdicts).tolist(), strict=True):
            if not agrees:
                raise SpeedUpFailed(f"replayed steps gave other values of {name} than plain steps")
        self._recorded_under = self._conditions()
        return 1 + len(checked)

    def _record(self, rows: Tensor) -> None:
        self._replay: Callable[[], None] = lambda: None  # This frees the old recording's memory.
        self._rows = rows.clone()
        try:
            self._replay = self._recorder(
                lambda: self._take_one(self._rows), self.method.setup, self._generators
            )
        except RuntimeError as error:
            raise SpeedUpFailed(f"a step could not be recorded ({first_line(error)})") from error

    def _replay_all(self, steps: Sequence[Tensor]) -> None:
        for rows in steps:
            self._rows.copy_(rows)
            self._replay()
            heartbeat.beat()

    def _conditions(self) -> object:
        """What a recording has frozen. Restarting an optimiser shows here too, since that drops its state."""
        rates = [optimiser.lr for optimiser in self.method.setup.optimisers]
        return self.method.phase, rates, [tensor.data_ptr() for tensor in self._tensors().values()]

    def _tensors(self) -> dict[str, Tensor]:
        """Every tensor that a step changes for later steps."""
        tensors = dict(self.method.named_parameters()) | dict(self.method.named_buffers())
        for number, optimiser in enumerate(self.method.setup.optimisers):
            for place, state in optimiser.state_dict()["optimizer"]["state"].items():
                tensors |= {f"optimisers.{number}.{place}.{name}": value for name, value in state.items()}
        tensors |= {f"the logged {name}": pair for name, pair in self.method.setup.logged.sums.items()}
        if self.average:
            tensors |= {f"the average of {name}": total for name, total in self.average.sums.items()}
        return {"the loss": self.loss_sum} | tensors


class _Snapshot:
    """A copy of tensors' values and generators' states, which `restore` puts back in place."""

    def __init__(self, tensors: dict[str, Tensor], generators: Sequence[torch.Generator]) -> None:
        self._tensors = tensors
        self._draws = [(generator, generator.get_state()) for generator in generators]
        self.values = {name: tensor.detach().clone() for name, tensor in tensors.items()}

    def restore(self) -> None:
        for name, tensor in self._tensors.items():
            tensor.detach().copy_(self.values[name])
        for generator, state in self._draws:
            generator.set_state(state)


def _agrees(replayed: Tensor, plain: Tensor, start: Tensor) -> Tensor:
    """Whether a tensor is as plain steps left it. The answer stays on the device, to save a wait."""
    replayed, plain, start = (tensor.detach().double() for tensor in (replayed, plain, start))
    is_close = (replayed - plain).norm() <= _TOLERANCE * (plain - start).norm()
    # Divergence is reported after the epoch.
    return is_close | (replayed == plain).all() | ~plain.isfinite().all()


def record(
    step: Callable[[], None], setup: Setup, generators: Sequence[torch.Generator]
) -> Callable[[], None]:
    """Record `step` as a CUDA graph, after taking it once. Return the function that replays the graph."""
    main, side = torch.cuda.current_stream(setup.device), _recording_stream(setup.device)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        step()  # This allocates the stream's workspaces, which a recording cannot do.
    main.wait_stream(side)

    graph = torch.cuda.CUDAGraph()
    if torch.__version__ < "2.14":  # Later versions find the generators themselves.
        for generator in generators:
            graph.register_generator_state(generator)
    with ExitStack() as recording:
        for optimiser in setup.optimisers:
            recording.enter_context(optimiser.recordable())
        # In the default mode, a CUDA call by another thread, such as NCCL's watchdog, spoils the recording.
        recording.enter_context(torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"))
        step()
    return graph.replay


@functools.cache  # One stream is reused, because each new one would get its own cuBLAS workspace.
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)

"""Optional speed-ups for training steps on a GPU. They affect neither evaluation nor training on a CPU."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from ncray.models.encoder import Encoder
from ncray.plugin.method import Method

_MOST_PIXELS_TO_REPLAY = 2**20  # In larger batches, launching kernels is not the bottleneck.
_FEWEST_STEPS_TO_REPLAY = 6


def allow_tf32(allowed: bool) -> None:
    """Switch TF32, which keeps only 10 of float32's 23 bits. By default torch uses it in convolutions."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allowed


@contextmanager
def training_precision(method: Method) -> Iterator[None]:
    if method.setup.device.type != "cuda" or method.setup.settings.precision != "tf32":
        yield
        return
    allow_tf32(True)
    try:
        yield
    finally:
        allow_tf32(False)


def compile_encoders(method: Method) -> None:
    torch.compiler.reset()  # Without this, a reused worker stops compiling after eight kinds of trial.
    setup = method.setup
    share = setup.dist.shard(setup.settings.batch_size)
    for encoder in _encoders(method):
        _compile_for_training(encoder, share.stop - share.start)


def _compile_for_training(encoder: Encoder, usual_size: int) -> None:
    """Compile for full training batches only. Recompiling for other inputs costs more than it saves."""
    plain = encoder.forward
    compiled = torch.compile(plain, dynamic=False)

    def forward(images: Tensor) -> Tensor:
        usual = encoder.training and torch.is_grad_enabled() and len(images) == usual_size
        return (compiled if usual else plain)(images)

    encoder.forward = forward


def suits_graphs(method: Method) -> bool:
    """Whether steps may be replayed. A replay runs no Python, so a plug-in's steps never are."""
    setup = method.setup
    return (
        setup.train.storage_device.type == "cuda"
        and setup.dist.world_size == 1
        and setup.settings.batch_size * setup.settings.image_size**2 <= _MOST_PIXELS_TO_REPLAY
        and not any(part.plugins for part in (method, *_encoders(method)))
    )


def replay_steps(
    take: Callable[[Tensor], None], steps: Sequence[Tensor], method: Method, augmentation: torch.Generator
) -> Sequence[Tensor]:
    """Run the full-size steps by replaying a CUDA graph, and return the steps that are left.

    A graph freezes the learning rate and the phase, so a new one is recorded in every epoch.
    """
    full = sum(len(rows) == len(steps[0]) for rows in steps)
    if full < _FEWEST_STEPS_TO_REPLAY:
        return steps
    device, recorded_rows = method.setup.device, steps[0].clone()
    main, side = torch.cuda.current_stream(device), _recording_stream(device)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        # This first step allocates optimiser state and workspaces, which a recording cannot do.
        take(steps[0])
    main.wait_stream(side)

    graph = torch.cuda.CUDAGraph()
    if hasattr(graph, "register_generator_state"):  # torch 2.14 no longer needs this call.
        for generator in (method.setup.random, augmentation):
            graph.register_generator_state(generator)
    with ExitStack() as recording:
        for optimiser in method.setup.optimisers:
            recording.enter_context(optimiser.recordable())
        recording.enter_context(torch.cuda.graph(graph, stream=side))
        take(recorded_rows)
    for rows in steps[1:full]:
        recorded_rows.copy_(rows)
        graph.replay()
    main.synchronize()  # The replays must end before the graph's memory is freed.
    return steps[full:]


@functools.cache  # One stream is reused, because each new one would get its own cuBLAS workspace.
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _encoders(method: Method) -> list[Encoder]:
    return [module for module in method.modules() if isinstance(module, Encoder)]

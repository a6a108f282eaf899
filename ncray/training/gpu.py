"""What makes steps faster on a GPU. None of it touches measuring, and on a CPU none of it applies."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from ncray.models.encoder import Encoder
from ncray.plugin.method import Method

_MOST_PIXELS_TO_REPLAY = 2**20
"""In a batch. Beyond it the GPU works for longer than the host takes to start its kernels."""
_FEWEST_STEPS_TO_REPLAY = 6


def allow_tf32(allowed: bool) -> None:
    """torch allows it in convolutions by default, though it keeps 10 of float32's 23 bits."""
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
    torch.compiler.reset()  # or a reused worker would stop compiling after eight kinds of trial
    setup = method.setup
    share = setup.dist.shard(setup.settings.batch_size)
    for encoder in _encoders(method):
        _compile_for_training(encoder, share.stop - share.start)


def _compile_for_training(encoder: Encoder, usual_size: int) -> None:
    """Any other size or mode would be compiled again, which costs more than it saves."""
    plain = encoder.forward
    compiled = torch.compile(plain, dynamic=False)

    def forward(images: Tensor) -> Tensor:
        usual = encoder.training and torch.is_grad_enabled() and len(images) == usual_size
        return (compiled if usual else plain)(images)

    encoder.forward = forward


def suits_graphs(method: Method) -> bool:
    """A replay runs no Python, so a plug-in that counts or draws on the host would go wrong in silence."""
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
    """Take the steps of full size by replaying one as a CUDA graph, and return the others.

    A graph holds the learning rate and the phase as constants, so each epoch records its own.
    """
    full = sum(len(rows) == len(steps[0]) for rows in steps)
    if full < _FEWEST_STEPS_TO_REPLAY:
        return steps
    device, recorded_rows = method.setup.device, steps[0].clone()
    main, side = torch.cuda.current_stream(device), _recording_stream(device)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        take(steps[0])  # makes the optimisers' state and the libraries' workspaces, which a recording cannot
    main.wait_stream(side)

    graph = torch.cuda.CUDAGraph()
    if hasattr(graph, "register_generator_state"):  # torch 2.14 needs it no more, and is to drop it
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
    main.synchronize()  # before the graph's memory is given up
    return steps[full:]


@functools.cache  # each new stream would get a cuBLAS workspace of its own
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _encoders(method: Method) -> list[Encoder]:
    return [module for module in method.modules() if isinstance(module, Encoder)]

"""Recording a step as a CUDA graph, which launches all of the step's kernels in one call."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch

from ncray.plugin.setup import Setup


def record(
    step: Callable[[], None], setup: Setup, generators: Sequence[torch.Generator]
) -> Callable[[], None]:
    main, side = torch.cuda.current_stream(setup.device), _recording_stream(setup.device)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        step()  # This allocates the stream's workspaces, which a recording cannot do.
    main.wait_stream(side)

    graph = torch.cuda.CUDAGraph()
    if hasattr(graph, "register_generator_state"):  # torch 2.14 no longer needs this call.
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

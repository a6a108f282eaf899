"""The simulated GPU refuses what CUDA refuses, and allows what CUDA allows."""

import pytest
import torch

HOST, ROWS = torch.ones(3), torch.arange(2)


class Leaky(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 2)
    backward = staticmethod(lambda context, gradient: gradient * HOST)


def recorded(step):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        step()


REFUSED = {
    "add": lambda there: HOST + there,
    "cat": lambda there: torch.cat([HOST, there]),
    "layer": lambda there: torch.nn.Linear(3, 2)(there),
    "numpy": lambda there: there[1:].numpy(),
    "host generator": lambda there: torch.rand(2, device="cuda", generator=torch.Generator()),
    "device generator": lambda there: torch.randperm(2, generator=torch.Generator("cuda")),
    "device index": lambda there: HOST[ROWS.cuda()],
    "gather": lambda there: there.gather(0, ROWS),
    "host total": lambda there: torch.zeros(()).add_(there.sum()),
    "backward": lambda there: Leaky.apply(there.requires_grad_()).sum().backward(),
    "recorded read": lambda there: recorded(lambda: there.sum().item()),
    "recorded upload": lambda there: recorded(lambda: torch.tensor([1.0], device="cuda")),
    "recorded mask": lambda there: recorded(lambda: there[there > 0]),
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_refuses(simulated, name):
    there = torch.ones(3, device="cuda")
    with pytest.raises((RuntimeError, TypeError), match=r"device|capturing"):
        REFUSED[name](there)


def test_it_allows_host_numbers_and_indices_and_counts_the_waits(simulated):
    there = torch.ones(3, device="cuda")
    assert (there * torch.tensor(2.0)).is_cuda
    assert not simulated.waits
    assert there[ROWS].is_cuda
    assert not there.cpu().is_cuda
    assert float(there.sum()) == 3
    assert simulated.waits.total() == 3

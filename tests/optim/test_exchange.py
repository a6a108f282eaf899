"""Exchanging gradients in buckets gives exactly the numbers of one exchange after the backward pass."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ncray.optim import exchange
from tests.support import helpers


def exchange_both_ways(dist, scratch):
    torch.manual_seed(0)
    layers = nn.ModuleDict({name: nn.Linear(40, 40) for name in ("unused", "first", "middle", "last")})
    layers["middle"].bias.requires_grad = False
    inputs = torch.randn(8, 40, generator=torch.Generator().manual_seed(dist.rank))
    events, all_reduce = [], torch.distributed.all_reduce
    torch.distributed.all_reduce = lambda *given, **named: (
        events.append("sent") or all_reduce(*given, **named)
    )
    layers["first"].weight.register_hook(lambda gradient: events.append("first layer"))

    def once(hidden):
        return layers["last"](layers["middle"](hidden).tanh())

    def twice(hidden):
        return checkpoint(once, checkpoint(once, hidden, use_reentrant=True), use_reentrant=True)

    for network in (once, twice):
        gradients = []
        for size in (2**30, 1000):
            exchange.BUCKET_BYTES = size
            layers.zero_grad()
            events.clear()
            exchange.backward(
                network(layers["first"](inputs)).square().sum(), list(layers.parameters()), dist
            )
            gradients.append([parameter.grad for parameter in layers.parameters()])
        torch.testing.assert_close(*gradients, rtol=0, atol=0)
        torch.testing.assert_close(gradients[1], dist.broadcast_object(gradients[1]), rtol=0, atol=0)
        assert events[0] == ("sent" if dist.world_size == 2 else "first layer")


@pytest.mark.slow
@pytest.mark.parametrize("workers", [2, 3])
@helpers.several_workers
def test_buckets_change_no_number_and_two_workers_send_early(tmp_path, workers):
    helpers.on_workers(workers, exchange_both_ways, tmp_path)

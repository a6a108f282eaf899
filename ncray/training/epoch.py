"""One epoch of steps."""

import math

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from ncray._errors import TrialError
from ncray._seeds import derive_seed
from ncray.methods.method import Method
from ncray.metrics._collapse import Scores


def train_epoch(method: Method, epoch: int) -> Scores:
    """Every generator is seeded from the epoch's number, so a checkpoint needs none of their states."""
    setup = method.setup
    team, source = setup.team, setup.train
    setup.random.manual_seed(derive_seed(setup.seed, "method", epoch))
    augmentation = torch.Generator(team.device).manual_seed(derive_seed(setup.seed, "augmentation", epoch))
    torch.manual_seed(derive_seed(setup.seed, "dropout", epoch, team.rank))
    order = method.order(setup.generator("order", epoch)).to(source.storage_device)
    if len(order) == 0:
        return {}

    norms = [module for module in method.modules() if isinstance(module, _BatchNorm)]
    method.train()
    total = torch.zeros((), dtype=torch.float64, device=team.device)
    size = setup.settings.batch_size
    for rows in _steps(order, size, method.batches_per_step, least=2 * team.size if norms else 1):
        total += method.step(source.training_batch(rows, augmentation)) * len(rows)
    # Each worker has tracked its own share. From here on they evaluate and save one model.
    team.average([buffer for norm in norms for buffer in norm.buffers() if buffer.is_floating_point()])

    objective = team.agree(total.item() / len(order))
    if not math.isfinite(objective):
        raise TrialError(f"the loss turned non-finite in epoch {epoch}. Try a lower train.lr.")
    rate = setup.optimisers[0].lr
    for optimiser in setup.optimisers:
        optimiser.end_epoch(objective)
    return {"train/objective": objective, "train/lr": rate}


def _steps(order: Tensor, batch_size: int, batches_per_step: int, least: int) -> list[Tensor]:
    """No sample is dropped or repeated. A last step too small for batch norm joins the one before."""
    steps = list(order.split(batch_size * batches_per_step))
    if len(steps[-1]) < least:
        steps[-2:] = [torch.cat(steps[-2:])]
    return steps

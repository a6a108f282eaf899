"""EnD: Tartaglione et al., Entangling and Disentangling deep representations for bias correction, CVPR 2021.

The head reads the unit-length feature u, times `length`. Samples of one bias value are pushed apart, and
samples of one class and different bias values are pulled together:

    L = mean CE(length · W u + c, y) + alpha · R_orth + beta · R_par

Departures from the authors' code: R_par counts every pair, where the code loses about half of them depending
on the batch's order; and features are normalised behind an MLP too.
"""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from ncray.plugin import Batch, GroupOptions, Vanilla


def regularisers(unit_bd: Tensor, labels_b: Tensor, groups_b: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """R_orth and R_par. A term is 0 if the batch has no pair for it."""
    cosines_bb = (unit_bd @ unit_bd.T).clamp(-1, 1)
    same_group_bb = groups_b[:, None] == groups_b
    apart_bb = same_group_bb.triu(1)
    together_bb = ((labels_b[:, None] == labels_b) & ~same_group_bb).triu(1)
    by_group_g = unit_bd.new_zeros(groups).index_add(0, groups_b, (cosines_bb * apart_bb).sum(1))
    orthogonal = by_group_g.abs().sum() / apart_bb.sum().clamp(min=1)
    parallel = torch.sum((1 - cosines_bb) / 2 * together_bb) / together_bb.sum().clamp(min=1)
    return orthogonal, parallel


class EnD(Vanilla):
    """EnD (Tartaglione et al., CVPR 2021): disentangle the bias, and entangle the class."""

    name = "end"
    shapes_features = True
    bias_labels = ("train",)
    weighs_classes = True

    class Options(GroupOptions):
        alpha: float = Field(0.1, ge=0)
        beta: float = Field(0.1, ge=0)
        # Under SGD, a head that reads length 1 stays too small to fit the aligned samples, which then
        # drown the others' gradient. The authors use Adam and a length of 1.
        length: float = Field(1.0, gt=0, exclude_if=lambda length: length == 1)

    def loss(self, batch: Batch) -> Tensor:
        unit_bd = normalize(batch.encode(self.network.encoder))
        orthogonal, parallel = regularisers(unit_bd, batch.labels, batch.groups, self.setup.groups)
        logits_bk = self.network.classifier(self.options.length * unit_bd)
        task = self.setup.cross_entropy(logits_bk, batch.labels)
        return task + self.options.alpha * orthogonal + self.options.beta * parallel

    def features(self, images: Tensor) -> Tensor:
        return self.options.length * normalize(super().features(images))

"""The two passes over the features that Neural Collapse needs: for the class means, and then about them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.linalg import norm
from torch import Tensor

from ncray.metrics.host import Floats, sums_by, to_host

Total = Callable[[Tensor], Tensor]  # Adds a tensor up over the workers.
Head = tuple[Tensor, Tensor]  # The last layer's K×d weight, and its bias.


class Classes:
    """The means of the classes that have samples, on the host. With a head, also its rows for them."""

    def __init__(self, counts_k: Floats, sums_kd: Floats, **head: Floats) -> None:
        self.finite = all(np.isfinite(values).all() for values in (sums_kd, *head.values()))
        self.ids, self.samples = np.flatnonzero(counts_k), counts_k.sum()
        self.row_of_class = (counts_k > 0).cumsum() - 1
        if head:
            self.weight_kd = head["weight_kd"][self.ids]
        self.means_kd = sums_kd[self.ids] / counts_k[self.ids, None]
        self.centred_kd = self._about(self.means_kd.sum(0) / len(self.ids))
        self.sample_centred_kd = self._about(sums_kd.sum(0) / self.samples)

    def _about(self, centre_d: Floats) -> Floats:
        centred_kd = self.means_kd - centre_d
        # Means that differ only by rounding are treated as equal, which leaves their geometry undefined.
        return centred_kd * (norm(centred_kd) > 1e-12 * norm(self.means_kd))

    def whitening(self, centred_kd: Floats) -> Floats:
        """The d×r matrix whose columns are v_j/s_j, from the SVD of the centred means.

        A pseudo-inverse of Σ_B would either invert rounding noise or drop the direction between two
        confused classes, and be wrong by orders of magnitude. So the rank has its own rule.
        """
        _, values, directions = np.linalg.svd(centred_kd, full_matrices=False)
        floor = max(1e-6 * values[0], 1e-12 * norm(self.means_kd, axis=1).max())
        rank = min(int((values > floor).sum()), len(centred_kd) - 1)
        return (directions[:rank] / values[:rank, None]).T


class Sums(NamedTuple):
    """Sums of each sample's terms, with one value for each set of samples."""

    size: Floats
    nc1: Floats  # The squared distance from the class mean, whitened by Σ_B.
    nc1_sample_mean: Floats
    length: Floats  # The plain distance from the class mean.
    square: Floats
    nc4: Floats  # Whether the head disagrees with the nearest class mean.
    nc4_with_bias: Floats


class WorkerRows:
    """This worker's rows, on the device. Each of the two passes ends in one transfer."""

    def __init__(
        self,
        features_nd: Tensor,
        labels_n: Tensor,
        classes: int,
        total: Total,
        rows_at_once: int,
    ) -> None:
        self._features_nd, self._labels_n, self._total = features_nd, labels_n, total
        self._batches = [
            slice(start, start + rows_at_once) for start in range(0, len(labels_n), rows_at_once)
        ]
        self._labels_k1 = torch.arange(classes, device=labels_n.device)[:, None]

    def classes(self, head: Head | None = None) -> Classes:
        """The first pass: the class means over all workers' rows."""
        labels_n, classes = self._labels_n, len(self._labels_k1)
        sums_kd = self._features_nd.new_zeros((classes, self._features_nd.shape[1]), dtype=torch.float64)
        for rows in self._batches:
            _add(sums_kd, self._labels_k1 == labels_n[rows], self._features_nd[rows].double())
        counts_k = self._total(sums_by(labels_n, torch.ones_like(labels_n), classes))
        of_head = {"weight_kd": head[0].detach(), "bias_k": head[1].detach()} if head else {}
        return Classes(**to_host(counts_k=counts_k, sums_kd=self._total(sums_kd), **of_head))

    def scatter(self, classes: Classes, whitening: Floats) -> float:
        """The second pass without a head: NC1, the mean squared whitened distance from the class mean."""
        row_of_class, means_kd, whitening_dr = self._on_device(
            classes.row_of_class, classes.means_kd, whitening
        )
        total = means_kd.new_zeros(())
        for rows in self._batches:
            residuals_nd = self._features_nd[rows].double() - means_kd[row_of_class[self._labels_n[rows]]]
            total += (residuals_nd @ whitening_dr).square().sum()
        return to_host(total=self._total(total))["total"] / classes.samples

    def sums_about(
        self,
        classes: Classes,
        head: Head,
        whitenings: tuple[Floats, Floats],
        members_sn: Tensor | None = None,
    ) -> tuple[Sums, Sums]:
        """The second pass: the sums that NC1 and NC4 need, by class and for each row of `members_sn`."""
        ids, row_of_class, means_kd, *whitenings_dr = self._on_device(
            classes.ids, classes.row_of_class, classes.means_kd, *whitenings
        )
        weight_kd, bias_k = (part.detach().double() for part in head)
        subsets = 0 if members_sn is None else len(members_sn)
        sums = means_kd.new_zeros(len(self._labels_k1) + subsets, len(Sums._fields))
        for rows in self._batches:
            features_nd, labels_n = self._features_nd[rows].double(), self._labels_n[rows]
            residuals_nd = features_nd - means_kd[row_of_class[labels_n]]
            lengths_n = residuals_nd.norm(dim=1)
            # The faster matrix form of distances is imprecise if the features share a large offset.
            distances_nk = torch.cdist(features_nd, means_kd, compute_mode="donot_use_mm_for_euclid_dist")
            nearest_n, logits_nk = ids[distances_nk.argmin(1)], features_nd @ weight_kd.T
            terms = [
                torch.ones_like(lengths_n),
                *((residuals_nd @ whitening_dr).square().sum(1) for whitening_dr in whitenings_dr),
                lengths_n,
                lengths_n.square(),
                logits_nk.argmax(1) != nearest_n,
                (logits_nk + bias_k).argmax(1) != nearest_n,
            ]
            sets = self._labels_k1 == labels_n
            sets = sets if members_sn is None else torch.cat([sets, members_sn[:, rows]])
            _add(sums, sets, torch.stack(terms, dim=1))
        by_class, by_subset = np.split(to_host(sums=self._total(sums))["sums"], [len(self._labels_k1)])
        return Sums(*by_class[classes.ids].T), Sums(*by_subset.T)

    def _on_device(self, *arrays: Any) -> list[Tensor]:
        # A blocking copy would wait for the GPU to finish all its earlier work.
        return [torch.as_tensor(values).to(self._labels_n.device, non_blocking=True) for values in arrays]


def _add(sums_sd: Tensor, members_sn: Tensor, values_nd: Tensor) -> None:
    # On a GPU, `index_add_` is slower than this product, and adds in a different order each time.
    sums_sd.addmm_(members_sn.double(), values_nd)

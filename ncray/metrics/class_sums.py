"""The two passes over the features that Neural Collapse needs: for the class means, and then about them."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.linalg import norm
from torch import Tensor

from ncray.metrics.host import Floats, sums_by, to_host

Total = Callable[[Tensor], Tensor]  # Adds a tensor up over the workers.


class Classes:
    """The means and the head's rows of the classes that have samples, on the host."""

    def __init__(self, counts_k: Floats, sums_kd: Floats, weight_kd: Floats, bias_k: Floats) -> None:
        self.finite = all(np.isfinite(values).all() for values in (sums_kd, weight_kd, bias_k))
        self.ids = np.flatnonzero(counts_k)
        self.row_of_class = (counts_k > 0).cumsum() - 1
        self.weight_kd = weight_kd[self.ids]
        self.means_kd = sums_kd[self.ids] / counts_k[self.ids, None]
        self.centred_kd = self._about(self.means_kd.sum(0) / len(self.ids))
        self.sample_centred_kd = self._about(sums_kd.sum(0) / counts_k.sum())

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


class WorkerRows:
    """This worker's rows and the head, on the device. Each of the two passes ends in one transfer."""

    def __init__(
        self,
        features_nd: Tensor,
        labels_n: Tensor,
        weight_kd: Tensor,
        bias_k: Tensor,
        total: Total,
        rows_at_once: int,
    ) -> None:
        self._batches = list(zip(features_nd.split(rows_at_once), labels_n.split(rows_at_once), strict=True))
        self._weight_kd, self._bias_k, self._total = (
            weight_kd.detach().double(),
            bias_k.detach().double(),
            total,
        )
        self._counts_k = total(sums_by(labels_n, torch.ones_like(labels_n), len(weight_kd)))
        self._labels_k1 = torch.arange(len(weight_kd), device=labels_n.device)[:, None]

    def classes(self) -> Classes:
        """The first pass: the class means over all workers' rows."""
        sums_kd = torch.zeros_like(self._weight_kd)
        for features_nd, labels_n in self._batches:
            self._add_by_class(sums_kd, labels_n, features_nd.double())
        head = {"weight_kd": self._weight_kd, "bias_k": self._bias_k}
        return Classes(**to_host(counts_k=self._counts_k, sums_kd=self._total(sums_kd), **head))

    def sums_about(self, classes: Classes, whitenings: list[Floats]) -> tuple[Floats, Floats]:
        """The second pass: each class's size, and its sums of the six terms that NC1 and NC4 need."""
        ids, row_of_class, means_kd, *whitenings_dr = (
            torch.as_tensor(values, device=self._weight_kd.device)
            for values in (classes.ids, classes.row_of_class, classes.means_kd, *whitenings)
        )
        sums_k6 = means_kd.new_zeros(len(self._weight_kd), 6)
        for features, labels_n in self._batches:
            features_nd = features.double()
            residuals_nd = features_nd - means_kd[row_of_class[labels_n]]
            lengths_n = residuals_nd.norm(dim=1)
            # The faster matrix form of distances is imprecise if the features share a large offset.
            distances_nk = torch.cdist(features_nd, means_kd, compute_mode="donot_use_mm_for_euclid_dist")
            nearest_n = ids[distances_nk.argmin(1)]
            logits_nk = features_nd @ self._weight_kd.T
            terms = [
                *((residuals_nd @ whitening_dr).square().sum(1) for whitening_dr in whitenings_dr),
                lengths_n,
                logits_nk.argmax(1) != nearest_n,
                (logits_nk + self._bias_k).argmax(1) != nearest_n,
                lengths_n.square(),
            ]
            self._add_by_class(sums_k6, labels_n, torch.stack(terms, dim=1))
        sums = to_host(counts_k=self._counts_k, sums_k6=self._total(sums_k6))
        return sums["counts_k"][classes.ids], sums["sums_k6"][classes.ids]

    def _add_by_class(self, sums_kd: Tensor, labels_n: Tensor, values_nd: Tensor) -> None:
        # On a GPU, `index_add_` is slower than this product, and adds in a different order each time.
        sums_kd.addmm_((self._labels_k1 == labels_n).double(), values_nd)

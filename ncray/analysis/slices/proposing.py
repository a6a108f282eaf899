"""Proposing slices from some samples' errors, as rules that place any other sample too.

A rule never reads a sample's label. If it did, wrong labels would form slices: samples of one class that look
like another. Nor does it read the model's confidence, since every model fails near its boundary.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import silhouette_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.tree import DecisionTreeClassifier

from ncray.analysis.slices.conditions import Mask, conditions_on, matrix_of
from ncray.analysis.slices.evidence import LEVEL

Floats = NDArray[np.floating[Any]]
Numbers = NDArray[np.int64]
LEAST_SIZE = 10
_LEAST_EXCESS = 1.5  # A region's error rate is at least this many times that of the rest.
_MOST_LEAVES, _MOST_CLUSTERS, _COMPONENTS = 8, 10, 32
_MOST_UNUSUAL = 0.05
_G_OF_A_CLUSTER = 15  # With less evidence than this, a cluster would seldom pass its test.
_LEAST_SILHOUETTE = 0.15


class Seen(NamedTuple):
    """What a rule may know of some samples."""

    views: list[Floats]  # The model's features and, since those may have dropped a cue, a view of the inputs.
    called_n: Numbers  # The model's predictions.
    table: pd.DataFrame  # The user's columns, if there are any.

    def subset(self, rows: NDArray[Any]) -> "Seen":
        return Seen([view[rows] for view in self.views], self.called_n[rows], self.table.iloc[rows])


class _Rule(Protocol):
    """Marks a region in which the model seems to fail."""

    fitted_n: Mask  # Which of the samples that it was made from are in the region.

    def holds(self, seen: Seen) -> Mask: ...


class Proposals:
    """Regions that do not overlap, each divided into clusters.

    A sample's place is its region and its cluster there. Both are −1 outside all regions.
    """

    def __init__(self, seen: Seen, wrong_n: Mask, units_n: Numbers) -> None:
        self._reducers = [_reducer(view) for view in seen.views]
        seen, self._regions = self._reduced(seen), list[tuple[_Rule, KMeans]]()
        self.fitted_n2 = np.full((len(wrong_n), 2), -1)  # The places of these samples.
        for leaf in _failing_leaves(seen.table, wrong_n, units_n):
            self._add(leaf, np.flatnonzero(leaf.fitted_n), seen, most_clusters=1)
        for kind in (_Unusual, _AtRisk):
            rest = np.flatnonzero(self.fitted_n2[:, 0] < 0)
            if len(rest) < 2 * LEAST_SIZE or len(set(wrong_n[rest])) < 2:
                break
            rule = kind(seen.subset(rest), wrong_n[rest])
            if _fails(rule.fitted_n, wrong_n[rest]):
                evidence = _g_statistic(rule.fitted_n, wrong_n[rest])
                self._add(
                    rule, rest[rule.fitted_n], seen, min(_MOST_CLUSTERS, int(evidence / _G_OF_A_CLUSTER))
                )

    def places(self, seen: Seen) -> Numbers:
        """The places of other samples."""
        seen, places_n2 = self._reduced(seen), np.full((len(seen.called_n), 2), -1)
        for region, (rule, clusters) in enumerate(self._regions):
            places_of_all = np.column_stack(
                [np.full(len(places_n2), region), clusters.predict(_directions(seen))]
            )
            np.copyto(places_n2, places_of_all, where=(rule.holds(seen) & (places_n2[:, 0] < 0))[:, None])
        return places_n2

    def _add(self, rule: _Rule, rows: Numbers, seen: Seen, most_clusters: int) -> None:
        clusters = _clusters(_directions(seen.subset(rows)), most_clusters)
        self.fitted_n2[rows, 0], self.fitted_n2[rows, 1] = len(self._regions), clusters.labels_
        self._regions.append((rule, clusters))

    def _reduced(self, seen: Seen) -> Seen:
        pairs = zip(self._reducers, seen.views, strict=True)
        return seen._replace(views=[reducer.transform(view) for reducer, view in pairs])


class _Leaf:
    """A leaf of a decision tree on the table's columns."""

    def __init__(self, leaves_of: Callable[[pd.DataFrame], Numbers], leaf: int, table: pd.DataFrame) -> None:
        self._leaves_of, self._leaf = leaves_of, leaf
        self.fitted_n = leaves_of(table) == leaf

    def holds(self, seen: Seen) -> Mask:
        return self._leaves_of(seen.table) == self._leaf


def _failing_leaves(table: pd.DataFrame, wrong_n: Mask, units_n: Numbers) -> Iterator[_Leaf]:
    """The failing leaves of a small tree, which splits only on evidence beyond chance."""
    if not (conditions := conditions_on(table, units_n)):
        return
    # A split's G statistic is 2 n ln 2 times the bits that it gains.
    least_gain = stats.chi2.isf(LEVEL / len(conditions), 1) / (2 * len(table) * np.log(2))
    tree = _tree(max_leaf_nodes=_MOST_LEAVES, min_impurity_decrease=least_gain)
    tree.fit(matrix_of(conditions, table), wrong_n)

    def leaves_of(rows: pd.DataFrame) -> Numbers:
        return tree.apply(matrix_of(conditions, rows))

    leaves = (_Leaf(leaves_of, leaf, table) for leaf in np.unique(leaves_of(table)))
    yield from (leaf for leaf in leaves if _fails(leaf.fitted_n, wrong_n))


class _Unusual:
    """The samples that lie far from the others of their predicted class, as those against a shortcut do."""

    def __init__(self, seen: Seen, wrong_n: Mask) -> None:
        def spreads(rows: Mask) -> list[LedoitWolf]:
            return [LedoitWolf().fit(view[rows]) for view in seen.views]

        self._of_any = spreads(np.ones(len(wrong_n), bool))
        common = np.flatnonzero(np.bincount(seen.called_n) >= LEAST_SIZE)
        self._by_class = {called: spreads(seen.called_n == called) for called in common}
        distances_n = self._distances(seen)
        self._least = max(_best_cut(distances_n, wrong_n), float(np.quantile(distances_n, 1 - _MOST_UNUSUAL)))
        self.fitted_n = distances_n > self._least

    def holds(self, seen: Seen) -> Mask:
        return self._distances(seen) > self._least

    def _distances(self, seen: Seen) -> Floats:
        """The sum over the views of the logarithm of Mahalanobis's distance, so that each view has a say."""
        distances_n = np.zeros(len(seen.called_n))
        for called in np.unique(seen.called_n):
            rows = seen.called_n == called
            for spread, view in zip(self._by_class.get(called, self._of_any), seen.views, strict=True):
                distances_n[rows] += np.log1p(spread.mahalanobis(view[rows]))
        return distances_n


class _AtRisk:
    """The samples that a random forest expects the model to get wrong."""

    def __init__(self, seen: Seen, wrong_n: Mask) -> None:
        self._forest = RandomForestClassifier(100, min_samples_leaf=5, oob_score=True, random_state=0)
        # Each of these risks is from the trees that have not seen the sample, as a new sample's will be.
        risks_n = self._forest.fit(np.hstack(seen.views), wrong_n).oob_decision_function_[:, 1]
        self._least = _best_cut(risks_n, wrong_n)
        self.fitted_n = risks_n > self._least

    def holds(self, seen: Seen) -> Mask:
        return self._forest.predict_proba(np.hstack(seen.views))[:, 1] > self._least


def _reducer(view_nd: Floats) -> Pipeline:
    """Standardises a view, and projects a wide one. A narrow one keeps its axes, along which trees cut."""
    if view_nd.shape[1] <= _COMPONENTS:
        return make_pipeline(StandardScaler()).fit(view_nd)
    return make_pipeline(StandardScaler(), PCA(min(_COMPONENTS, len(view_nd)), random_state=0)).fit(view_nd)


def _tree(**limits: float) -> DecisionTreeClassifier:
    return DecisionTreeClassifier(criterion="entropy", min_samples_leaf=LEAST_SIZE, random_state=0, **limits)


def _best_cut(values_n: Floats, wrong_n: Mask) -> float:
    """The cut that best separates the errors, or infinity if there is none."""
    stump = _tree(max_depth=1).fit(values_n[:, None], wrong_n).tree_
    return stump.threshold[0] if stump.node_count > 1 else np.inf


def _fails(members_n: Mask, wrong_n: Mask) -> bool:
    is_a_part = members_n.any() and not members_n.all()
    return bool(is_a_part and wrong_n[members_n].mean() > _LEAST_EXCESS * wrong_n[~members_n].mean())


def _g_statistic(members_n: Mask, wrong_n: Mask) -> float:
    counts = stats.contingency.crosstab(members_n, wrong_n).count
    return stats.chi2_contingency(counts, correction=False, lambda_="log-likelihood").statistic


def _directions(seen: Seen) -> Floats:
    return np.hstack([normalize(view) for view in seen.views])


def _clusters(points_nd: Floats, most: int) -> KMeans:
    """The clustering with the best silhouette, or one cluster if none is clear."""
    most = max(1, min(most, len(np.unique(points_nd, axis=0)) - 1))
    tried = [KMeans(k, n_init=5, random_state=0).fit(points_nd) for k in range(1, most + 1)]
    sample = {"sample_size": 2000, "random_state": 0}
    silhouettes = [silhouette_score(points_nd, each.labels_, **sample) for each in tried[1:]]
    return tried[np.argmax([_LEAST_SILHOUETTE, *silhouettes])]

"""The measurements that a sweep asks for besides the usual ones: collapse by layer, and users' measures.

They run the model on their own, so they change no other number. One that fails is noted and left out.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from ncray.data.batches import BatchSource
from ncray.metrics.host import MetricValues
from ncray.plugin.method import Method
from ncray.store.history import Epoch
from ncray.training.evaluation import Evaluator, arrays_of
from ncray.training.layers import NoLayers, own_layer_features
from ncray.training.plugins.measures import ChosenMeasure, MeasureFailed
from ncray.training.torch_state import torch_state_kept


class Extras:
    """Adds collapse by layer and users' measures to an epoch's record. Call it on every worker."""

    def __init__(
        self,
        method: Method,
        sources: Mapping[str, BatchSource],
        evaluator: Evaluator,
        layers: bool,
        measures: Sequence[ChosenMeasure],
    ) -> None:
        self._method, self._sources, self._evaluator, self._measures = method, sources, evaluator, measures
        self._layers_on = [split for split in evaluator.collapse_on if layers and split != "train"]
        self.failures: dict[str, str] = {}  # Why something was left out, by what it is.

    def add_to(self, record: Epoch) -> None:
        """Add whatever the record lacks. The method must hold that epoch's weights."""
        lacking = [each for each in self._measures if each.version not in record.get("measures", ())]
        if self._layers_on or lacking:
            with torch_state_kept():
                self._add_layers(record["metrics"])
                self._add_measures(record, lacking)

    def _add_layers(self, metrics: MetricValues) -> None:
        for split in (split for split in self._layers_on if f"{split}/nc1_layer1" not in metrics):
            try:
                layers = own_layer_features(self._method, self._sources[split])
            except NoLayers as error:
                self.failures["collapse by layer"] = str(error)
                return
            by_layer = self._evaluator.collapse_of(split).by_layer(layers)
            metrics |= {f"{split}/{name}": value for name, value in by_layer}

    def _add_measures(self, record: Epoch, measures: Sequence[ChosenMeasure]) -> None:
        splits = [split for split in self._sources if any(split in each.splits for each in measures)]
        arrays, dist = (
            {split: arrays_of(self._method, self._sources[split]) for split in splits},
            self._method.setup.dist,
        )
        for measure in measures:
            found = dist.broadcast_object(self._called(measure, arrays, record) if dist.is_rank_zero else {})
            if isinstance(found, str):
                self.failures.setdefault(measure.label, found)
            else:
                record["metrics"] |= found
                record.setdefault("measures", {})[measure.version] = list(found)

    def _called(
        self, measure: ChosenMeasure, arrays: Mapping[str, Sequence[NDArray[Any]]], record: Epoch
    ) -> MetricValues | str:
        """The measure's values on its splits, or why there are none."""
        values: MetricValues = {}
        try:
            for split in filter(arrays.__contains__, measure.splits):
                values |= measure.of(split, self._method.setup.seed, *arrays[split])
        except MeasureFailed as error:
            return str(error)
        for name in sorted(values.keys() & record["metrics"].keys()):
            return f"{name} is already another metric. Choose another name."
        return values

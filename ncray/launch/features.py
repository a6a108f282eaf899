"""A finished trial's features, computed from its kept weights for `Results.features`."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.core.errors import InputError, unknown
from ncray.core.locations import Locations
from ncray.data.batches import BatchSource
from ncray.data.splits import Integers
from ncray.launch import predict
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Trial
from ncray.training.evaluation import arrays_of
from ncray.training.layers import own_layer_features
from ncray.training.restore import check_recorded_loss, is_in_stop_weights


@dataclass(frozen=True, eq=False)
class Features:
    """A split as one model sees it. Each array has a row for each sample."""

    features: NDArray[Any]
    logits: NDArray[Any]
    labels: Integers  # Indices into `class_names`.
    groups: Integers  # Indices into `group_names`, or −1 without a true bias label.
    ids: NDArray[np.str_]  # As in `Results.predictions`.
    conflicting: NDArray[np.bool_] | None  # Whether the sample goes against the shortcut, if that is known.
    class_names: list[str]
    group_names: list[str]
    epoch: int


def features_of(
    folder: OutputFolder, trial: Trial, split: str, layer: int | None, epoch: int | None, locations: Locations
) -> Features:
    if layer is not None and (isinstance(layer, bool) or not isinstance(layer, Integral)):
        raise InputError(f"layer should be a number from 1, or None for the head's input, got {layer!r}")
    with predict.kept_model(folder, trial, locations, is_in_stop_weights(folder, trial, epoch)) as model:
        method, data, setup = model.method, model.data, model.method.setup
        if split not in data.splits:
            raise InputError(unknown("split", split, data.splits))
        check_recorded_loss(model, folder.trial(trial.key).history())
        samples = data.splits[split]
        source = BatchSource(samples, setup.spec, setup.settings, setup.dist)
        layers = [] if layer is None else own_layer_features(method, source)
        if layer is not None and not 1 <= layer <= len(layers):
            raise InputError(
                f"{trial.cell.model_label} has the layers 1 to {len(layers)}, and no layer {layer}"
            )
        features_nd, logits_nk, labels_n, groups_n = arrays_of(method, source)
    return Features(
        features=np.ascontiguousarray(features_nd if layer is None else layers[layer - 1].cpu().numpy()),
        logits=logits_nk,
        labels=labels_n,
        groups=groups_n,
        ids=samples.who().ids.astype(str),
        conflicting=data.conflicting(split),
        class_names=list(data.class_names),
        group_names=list(data.group_names),
        epoch=model.epoch,
    )

"""The class that each group stands for, in methods that treat a bias label as a class."""

from collections.abc import Mapping, Sequence

import numpy as np

from ncray.core.errors import InputError, unknown
from ncray.core.options import canonical
from ncray.core.text import some
from ncray.data.splits import Data


def tied_classes(data: Data, given: Mapping[str, str] | None) -> list[int]:
    """Return each group's class: from `given`, or the shortcut, or the class with the largest share in it.

    The group's commonest class would not do, because on imbalanced data it is the same for every group.
    """
    if given is not None:
        classes = {
            _place(group, data.group_names, "group"): _place(label, data.class_names, "class")
            for group, label in given.items()
        }
        if lacking := [name for group, name in enumerate(data.group_names) if group not in classes]:
            raise InputError(f"tie: give a class for every group. It lacks {', '.join(lacking)}.")
    else:
        sizes_kg = data.cell_sizes("train")
        shares_kg = sizes_kg / np.maximum(sizes_kg.sum(1, keepdims=True), 1)
        classes = dict(enumerate(shares_kg.argmax(0).tolist()))
        classes |= {group: label for label, group in enumerate(data.aligned_group or ())}
    return [classes[group] for group in range(data.groups)]


def least_precision(data: Data) -> float:
    """The tie's lowest precision over the classes, as a classifier of the training samples.

    Its accuracy would not do, because one common class can make that high without any shortcut.
    """
    confusion_kk = data.cell_sizes("train") @ np.eye(data.classes)[tied_classes(data, None)]
    predicted_k = confusion_kk.sum(0)
    return (confusion_kk.diagonal()[predicted_k > 0] / predicted_k[predicted_k > 0]).min()


def describe_inferred(data: Data, given: Mapping[str, str] | None) -> str | None:
    """A note for the plan that shows the tie, if it had to be inferred from the training counts."""
    classes = tied_classes(data, given)
    if given is not None or (data.aligned_group is not None and data.groups == data.classes):
        return None
    groups = (repr(name) if "," in name else name for name in data.group_names)
    pairs = (f"{group}: {data.class_names[k]}" for group, k in zip(groups, classes, strict=True))
    return f"by the training counts, it takes tie: {{{some(pairs, 20)}}}"


def _place(name: str, names: Sequence[str], kind: str) -> int:
    spellings = [canonical(each) for each in names]
    if spellings.count(name) != 1:
        raise InputError(f"tie: {unknown(kind, name, names)}")
    return spellings.index(name)

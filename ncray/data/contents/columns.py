"""A table's columns as vectors: numbers are scaled, categories are one-hot, and gaps are filled."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ncray.config.inputs import InputSettings, InputSpec
from ncray.core.errors import InputError
from ncray.core.text import plural, some
from ncray.data.contents.base import LARGEST, Contents, are_finely_measured
from ncray.data.leaks import digest_of
from ncray.data.splits import Integers
from ncray.data.tables.features import Feature, notes_on_codes, read_feature, refuse_an_id
from ncray.data.tables.reader import Record
from ncray.data.tables.values import Absent, heading

# What was fitted for one column. It is plain data, and not a transformer, so that no pickle is ever saved.
Fitted = dict[str, Any]


class Columns(Contents):
    """The chosen columns of a table's rows."""

    kind, fault = "vector", "infinite feature"

    def __init__(
        self, records: Sequence[Record], features: Sequence[Feature], notes: Sequence[str] = ()
    ) -> None:
        self._features, self._notes, self._absent = features, notes, records[0].absent
        numbers = [feature.values_n for feature in features if feature.is_numeric]
        names = [feature.values_n for feature in features if not feature.is_numeric]
        numbers_nd = np.stack([np.zeros(len(records)), *numbers], axis=1)
        self.digests = [
            digest_of(row.tobytes() + repr(named).encode())
            for row, *named in zip(numbers_nd, *names, strict=True)
        ]
        self.unusable = set(np.flatnonzero((abs(numbers_nd) > LARGEST).any(1)).tolist())

    @cached_property
    def tells_copies(self) -> bool:
        numbers = [feature.values_n for feature in self._features if feature.is_numeric]
        return are_finely_measured(numbers, len(set(self.digests)))

    @classmethod
    def to_train_on(
        cls, records: Sequence[Record], names: Sequence[str], categories: Collection[str]
    ) -> Self:
        """Read the columns, each as its values suggest unless it is among `categories`."""
        declared, features, notes = set(map(heading, categories)), [], []
        for name in names:
            is_numeric = False if heading(name) in declared else None
            features.append(read_feature(records, name, is_numeric, records[0].absent))
            refuse_an_id(features[-1], records[0].path, heading(name) in declared)
            notes += notes_on_codes(records, features[-1])
        return cls(records, features, notes)

    @classmethod
    def as_in_training(cls, records: Sequence[Record], spec: InputSpec) -> Self:
        """Read the columns that a model was trained on, each as it was read then."""
        if "columns" not in (spec.encoding or ()):
            raise InputError("the model was not trained on a table's columns")
        own, trained = records[0].absent, _absent_in_training(spec)
        features = []
        for fitted in spec.encoding["columns"]:
            # Training's codes for no value hold, unless these rows come with their own.
            absent = trained if own.declared_for(fitted["name"]) is None else own
            features.append(read_feature(records, fitted["name"], "mean" in fitted, absent))
        return cls(records, features, [note for each in features for note in notes_on_codes(records, each)])

    def fitted(self, training: Integers, settings: InputSettings) -> InputSpec:
        columns = [_fit(feature, training) for feature in self._features]
        encoding = {"columns": columns, "na_values": self._absent.declared, "real_values": self._absent.real}
        width = sum(
            len(each["categories"]) if "categories" in each else 1 + each["marks_gaps"] for each in columns
        )
        return InputSpec("vector", width, encoding)

    def encoded(self, places: Integers, spec: InputSpec) -> NDArray[Any]:
        pairs = zip(self._features, spec.encoding["columns"], strict=True)
        parts = [_encode(feature.values_n[places], fitted) for feature, fitted in pairs]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def notes(self, places: Integers, spec: InputSpec) -> list[str]:
        numbers, categories, gaps, unseen = [], [], [], []
        for feature, fitted in zip(self._features, spec.encoding["columns"], strict=True):
            name, values_m = feature.name, feature.values_n[places]
            if feature.is_numeric:
                numbers.append(name)
                gaps += [f"{name} ({count:,})"] if (count := np.isnan(values_m).sum()) else []
            else:
                categories.append(f"{name} ({len(known := set(fitted['categories']))})")
                count = sum(value not in known for value in values_m)
                unseen += [f"{name} ({plural(count, 'row')})"] if count else []
        clauses = {
            "these features are numbers": numbers,
            "these features are categories": categories,
            "gaps get the training median in": gaps,
            "a category that training lacks counts as none of the others in": unseen,
        }
        return [*(f"{words}: {some(names, 20)}" for words, names in clauses.items() if names), *self._notes]


def _absent_in_training(spec: InputSpec) -> Absent:
    return Absent(spec.encoding["na_values"], usual_words_always=False, real=spec.encoding["real_values"])


def _fit(feature: Feature, training: Integers) -> Fitted:
    from sklearn.impute import SimpleImputer  # Slow to import.
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    values_m1 = feature.values_n[training, None]
    is_gap_m1 = np.isnan(values_m1) if feature.is_numeric else values_m1 == ""
    if is_gap_m1.all():
        raise InputError(f"the feature {feature.name} has no value in the training split")
    if not feature.is_numeric:
        return {"name": feature.name, "categories": OneHotEncoder().fit(values_m1).categories_[0].tolist()}
    imputer = SimpleImputer(strategy="median").fit(values_m1)
    scaler = StandardScaler().fit(imputer.transform(values_m1))
    numbers = {"fill": imputer.statistics_, "mean": scaler.mean_, "scale": scaler.scale_}
    about = {"name": feature.name, "marks_gaps": bool(is_gap_m1.any())}
    return about | {name: array.item() for name, array in numbers.items()}


def _encode(values_m: NDArray[Any], fitted: Mapping[str, Any]) -> NDArray[Any]:
    """One column's part of the vectors. A number that had gaps in training also says where it has one."""
    if "categories" in fitted:
        number_of = {name: number for number, name in enumerate(fitted["categories"])}
        return np.array([number_of.get(name, -1) for name in values_m])[:, None] == np.arange(len(number_of))
    is_gap_m = np.isnan(values_m)
    scaled_m = (np.where(is_gap_m, fitted["fill"], values_m) - fitted["mean"]) / fitted["scale"]
    return np.stack([scaled_m, is_gap_m] if fitted["marks_gaps"] else [scaled_m], axis=1)

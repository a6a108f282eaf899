"""What planning needs to know about datasets and pretrained weights. Each is read only once."""

from typing import Any, NamedTuple

from ncray.core.errors import MissingData
from ncray.core.locations import Locations
from ncray.core.options import ComponentConfig, Registry
from ncray.core.text import percent, plural, some
from ncray.data import DATASETS, bias
from ncray.data.dataset import BaseDataset, Facts
from ncray.data.input_settings import InputSettings
from ncray.data.listing import MISSING, UNREADABLE
from ncray.data.table import UNKNOWN, Data
from ncray.data.tabled import CUT_SHORT
from ncray.methods.dfr import SMALLEST_TUNABLE_HALF, Dfr
from ncray.plugin import Method
from ncray.sweep.keys import digest, parts
from ncray.sweep.weights import Weights, weights_of
from ncray.training.settings import Settings

_MOST_NOTED = 3


class Finding(NamedTuple):
    dataset: BaseDataset
    facts: Facts
    data: Data | None


class InputCache:
    """Without `prepare`, nothing is downloaded or decoded, and missing data gives a note and no error."""

    def __init__(self, locations: Locations, prepare: bool) -> None:
        self._locations, self._prepare = locations, prepare
        self._findings: dict[str, Finding] = {}
        self._weights: dict[str, Weights] = {}
        self.notes: list[str] = []

    def data(self, settings: Settings) -> Finding:
        asked = (settings.dataset, settings.bias_ratio, settings.train.image_size, settings.train.crop)
        if (key := digest(asked)) not in self._findings:
            self._findings[key] = self._look(settings.dataset, settings.bias_ratio, settings.train)
        return self._findings[key]

    def weights(self, settings: dict[str, Any]) -> Weights:
        """Those of all of a trial's components."""
        found = [self._weights_of(*part, settings["train"]["image_size"]) for part in parts(settings)]
        return Weights("".join(each.declared for each in found), sum((each.noticed for each in found), ()))

    def _weights_of(self, registry: Registry[Any], entry: ComponentConfig, image_size: int) -> Weights:
        if (key := digest((registry.kind, entry, image_size))) not in self._weights:
            self._weights[key] = Weights()
            try:
                self._weights[key] = weights_of(registry, entry, image_size, self._prepare)
            except MissingData as absent:
                self._note_or_raise(absent)
        return self._weights[key]

    def _look(self, entry: ComponentConfig, ratio: float | None, settings: InputSettings) -> Finding:
        dataset = DATASETS.build(entry, self._locations)
        try:
            # Seed 0 stands for all, because the counts are the same for every seed.
            data = dataset.load(ratio, seed=0, settings=settings, prepare=self._prepare)
        except MissingData as absent:
            self._note_or_raise(absent)
            return Finding(dataset, dataset.expected_facts(), None)
        self.notes += data_notes(dataset.name, ratio, data)
        return Finding(dataset, Facts.of(data), data)

    def _note_or_raise(self, absent: MissingData) -> None:
        if self._prepare:
            raise absent
        self.notes.append(str(absent))


def data_notes(name: str, ratio: float | None, data: Data) -> list[str]:
    where = name if ratio is None else f"{name} at {percent(ratio)}"
    notes = [f"{where}: {note}." for note in data.notes]
    achieved = None if ratio is None else data.conflicting_share("train")
    if ratio is not None and achieved is not None and abs(achieved - ratio) > 0.05 * ratio:
        notes.append(f"{where}: {achieved:.2%} of the training samples really conflict.")
    notes += [f"{name}: {lack}." for lack in _groups_without_positives(data)]
    if data.dropped:
        counts = "; ".join(f"{reason}: {len(rows):,}" for reason, rows in data.dropped.items())
        listed = f"`ncray data inspect` lists them. {data.dropped_hint}".strip()
        notes.append(f"{name} leaves out some rows ({counts}). {listed}")
    if data.fingerprint is None:
        notes.append(
            f"{name} is not in the cache yet, so its images are unchecked and no trial counts as done."
        )
    return notes


def data_caveats(ratio: float | None, data: Data) -> list[str]:
    """What a reader of a table must know about the data. Each is a clause, without a full stop."""
    caveats = list(data.caveats)
    if lost := sum(len(data.dropped.get(reason, ())) for reason in (MISSING, UNREADABLE)):
        caveats.append(f"the data lacks {plural(lost, 'listed image')}, missing or unreadable")
    if any(note.endswith(CUT_SHORT) for note in data.notes):
        caveats.append("the dataset's table lists only a part of it")
    achieved = data.conflicting_share("train")
    if ratio is not None and achieved is not None and bias.is_missed(ratio, achieved):
        caveats.append(f"{achieved:.2%} of the training samples conflict, and not {percent(ratio)}")
    return caveats + _lacks_of_the_test_split(data)


def _lacks_of_the_test_split(data: Data) -> list[str]:
    """A mean, a worst case or a gap passes over what the test split lacks."""
    tested = set(data.splits["test"].labels.tolist())
    if absent := [name for label, name in enumerate(data.class_names) if label not in tested]:
        return [f"the test split has no {some(absent, _MOST_NOTED)}"]
    if not (data.is_scored_by_group and data.classes == 2):
        return []
    lacks = []
    for label, sizes in zip(data.class_names, data.cell_sizes("test"), strict=True):
        if groups := [name for name, size in zip(data.group_names, sizes, strict=True) if not size]:
            named = f"the group{'s' * (len(groups) > 1)} {some(groups, _MOST_NOTED)}"
            lacks.append(f"the test split has no {label} in {named}")
    return lacks


def halves_fingerprint(method: type[Method], options: Any, data: Data | None, is_candidate: bool) -> str:
    """For the key of a trial that halves validation: which samples must stay together, if any must."""
    if data is None or "val" not in data.splits or "val" not in method.bias_labels:
        return ""
    sizes = data.cell_sizes("val")
    has_room = bool(sizes.any() and sizes[sizes > 0].min() >= 2 * SMALLEST_TUNABLE_HALF)
    if not (is_candidate or (issubclass(method, Dfr) and options.c is None and has_room)):
        return ""
    units = data.splits["val"].who().units().tolist()
    return digest(units) if len(set(units)) < len(units) else ""


def _groups_without_positives(data: Data) -> list[str]:
    if not (data.is_scored_by_group and data.classes == 2):
        return []
    labelled = [split for split, samples in data.splits.items() if UNKNOWN not in samples.groups]
    positives = {split: data.cell_sizes(split)[1] for split in labelled}
    lacking = {
        name: " and ".join(splits)
        for group, name in enumerate(data.group_names)
        if (splits := [split for split in labelled if positives[split][group] == 0])
    }
    lack = f"no positives ({data.class_names[1]})"
    result = "F1, TPR and AUROC are undefined there, and are left out of the gaps"
    if len(lacking) > _MOST_NOTED:
        return [f"{len(lacking):,} groups have {lack} in some split, so their {result}: {some(lacking)}"]
    return [f"the group {name} has {lack} in {splits}, so its {result}" for name, splits in lacking.items()]

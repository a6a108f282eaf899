"""What the plan and the tables say about a dataset: what it lacks, and what was left out."""

from ncray.core.text import percent, plural, some
from ncray.data import bias
from ncray.data.datasets.from_table import CUT_SHORT
from ncray.data.loading.listing import MISSING, UNREADABLE, UNUSABLE
from ncray.data.splits import UNKNOWN, Data

_MOST_NOTED = 3


def data_notes(name: str, ratio: float | None, data: Data) -> list[str]:
    """The plan's notes on a dataset at one bias ratio, as full sentences."""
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
    if lost := len(data.dropped.get(UNUSABLE, ())):
        caveats.append(f"the data lacks {plural(lost, 'sample')} with an empty or non-finite input")
    if any(note.endswith(CUT_SHORT) for note in data.notes):
        caveats.append("the dataset's table lists only a part of it")
    achieved = data.conflicting_share("train")
    if ratio is not None and achieved is not None and bias.is_missed(ratio, achieved):
        caveats.append(f"{achieved:.2%} of the training samples conflict, and not {percent(ratio)}")
    return caveats + _lacks_of_the_test_split(data)


def _lacks_of_the_test_split(data: Data) -> list[str]:
    """Name the classes or cells that the test split lacks, since a mean, worst case or gap skips them."""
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

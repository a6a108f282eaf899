"""Giving listed samples their splits, so that no patient and no image's content is in two."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ncray.core.errors import InputError
from ncray.core.text import plural
from ncray.data import leaks
from ncray.data.loading.listing import ListedSample, Listing
from ncray.data.splits import Identities
from ncray.data.splitting import split_units

Digests = Mapping[Any, str]  # By `ListedSample.source`, a hash of each input whose equal would be a copy.


def identities(rows: Sequence[ListedSample], listing: Listing, digests: Digests) -> Identities:
    """The rows' ids and patients as the user wrote them, and their files' hashes."""
    patients = [listing.patients_as_written.get(row.patient or "", row.patient or "") for row in rows]
    return Identities(
        ids=np.array(list(map(str, rows)), object),
        patients=np.array(patients, object) if any(patients) else None,
        digests=np.array([digests.get(row.source, "") for row in rows], object) if digests else None,
    )


def split(dataset: str, listing: Listing, digests: Digests, is_plugin: bool) -> list[ListedSample]:
    """The rows that have a group, sorted, and each with its split. The others are noted as dropped."""
    rows = sorted(row for row in listing.rows if row.group is not None)
    if lacking := [str(row) for row in listing.rows if row.group is None]:
        listing.dropped[listing.lacking_group] += lacking
    if listing.copies != "keep":
        rows = _without_shared_copies(dataset, rows, listing, digests, is_plugin)
    return _drawn(rows, listing, digests)


def _drawn(rows: Sequence[ListedSample], listing: Listing, digests: Digests) -> list[ListedSample]:
    """The rows, with a split for each that had none."""
    free = [row for row in rows if row.split is None]
    strata, who = [(row.label, row.group) for row in free], identities(free, listing, digests)
    joined = who.units().tolist()

    def splits_by(units: Sequence[str]) -> list[str]:
        split_of = split_units(units, strata, listing.held_out)
        return [split_of[unit] for unit in units]

    # Patients that ncray found unasked move no split if each has one image.
    by_patient = not listing.patients_found_in or who.has_repeated_patients
    names = [(by_patient and row.patient) or row.name for row in free]
    splits = splits_by(names)
    if any(splits[row] != splits[first] for row, first in enumerate(joined)):
        splits = splits_by([names[first] for first in joined])
    given = iter(splits)
    return [row._replace(split=row.split or next(given)) for row in rows]


def refuse_shared_patients(dataset: str, listing: Listing) -> None:
    """Raise an error if the listed splits share a patient."""
    parts, advice = _as_given(listing.rows), "Keep one."
    if source := listing.patients_found_in:
        advice += f" If {source} does not name patients, set `patient` to what does, or to none."
    for leak in leaks.between({name: identities(part, listing, {}) for name, part in parts.items()}):
        one, other = leak.patients[0]
        pair = (parts[leak.first][one], parts[leak.second][other])
        first, second = sorted(pair, key=listing.rows.index)
        splits = f"{first.split or 'train'} and {second.split or 'train'}"
        if second.record:
            raise second.record.fault(f"the patient {second.patient} is in both {splits}. {advice}")
        raise InputError(f"{dataset}: the patient {second.patient} is in two splits, {splits}. {advice}")


def _without_shared_copies(
    dataset: str, rows: Sequence[ListedSample], listing: Listing, digests: Digests, is_plugin: bool
) -> list[ListedSample]:
    """Refuse equal images in several splits, or under `copies: drop` keep only those in the last."""
    parts, earlier = _as_given(rows), set[str]()
    for leak in leaks.between({name: identities(part, listing, digests) for name, part in parts.items()}):
        if listing.copies is None and leak.copies:
            drop = 'give its Options `copies: str = "drop"`' if is_plugin else "add `copies: drop`"
            one, other = leak.copies[0]
            raise InputError(
                f"{dataset}: {leak.first} has exact copies of {leak.second} {listing.noun}s "
                f"({plural(len(leak.copies), 'row' if listing.contents else 'file')}), "
                f"such as {parts[leak.first][one]}, which equals "
                f"{parts[leak.second][other]}. To leave such copies out, {drop}. With `keep` in place of "
                "`drop`, they stay and tables say so."
            )
        earlier.update(parts[leak.first][row].name for row, _ in leak.copies)
    if earlier:
        listing.dropped[f"copy of a held-out {listing.noun}"] += [
            str(row) for row in rows if row.name in earlier
        ]
    return [row for row in rows if row.name not in earlier]


def _as_given(rows: Sequence[ListedSample]) -> dict[str, list[ListedSample]]:
    """The rows by their listed split. Rows without one count as training, which absent splits come from."""
    return {name: [row for row in rows if (row.split or "train") == name] for name in leaks.SPLITS}

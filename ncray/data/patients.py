"""Finding the patients of a user's own images, where the entry names no column of them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from ncray.core.errors import InputError
from ncray.core.text import plural, some
from ncray.data.listing import Listing
from ncray.data.sources.cells import NO_VALUE, heading, plain
from ncray.data.sources.decoding import Decoded
from ncray.data.sources.table_reader import Record

NONE, DICOM = "none", "dicom"  # These values of `patient` name no column.
_ID = "(id|uid|identifier|name|number|num|no|nr|code|key|hash)"
_PERSON = "(anon|anonymi[sz]ed|deid|hashed|unique)?(patient|subject|person|participant|donor|volunteer)s?"
_OF_A_PERSON = re.compile(rf"{_PERSON}{_ID}?|id{_PERSON}|(pat|pt|subj|individual){_ID}|subj|pid|mrn")
# A lesion or an examination has one patient, so it stands in where a table has no column of people.
_OF_A_PART = re.compile(rf"(case|lesion|study|exam|accession){_ID}|accession|studyinstanceuid")
_PLACEHOLDER = re.compile(r"anon(ym(ous|i[sz]ed))?|de-?identified|removed|none|0*")


def column_of(records: Sequence[Record], others: Collection[str]) -> str | None:
    """The column that is headed as patients' ids are. `others` have another meaning."""
    taken = set(map(heading, others))
    names = {_bare(name): name for name in records[0].header.names}
    for pattern in (_OF_A_PERSON, _OF_A_PART):
        headed = (name for bare, name in names.items() if pattern.fullmatch(bare))
        sizes = {
            name: Counter(filter(None, (record.value(name) for record in records)))
            for name in headed
            if heading(name) not in taken
        }
        usable = [name for name, own in sizes.items() if len(own) > 1]
        repeating = [name for name in usable if max(sizes[name].values()) > 1]
        if len(repeating) > 1:
            raise InputError(
                f"{records[0].path}: {some(repeating)} may each name the patients, who must stay in one "
                "split. Set `patient` to one of them, or to none."
            )
        records[0].header.require(*repeating)
        if usable:
            return (repeating or usable)[0]
    return None


def _bare(column: str) -> str:
    return re.sub(r"\W", "", heading(column))


def add_from_dicom(listing: Listing, decoded: Decoded, is_asked_for: bool, may_write: bool) -> None:
    """Give the rows their files' PatientID. Where that was anonymised away, the study stands in.

    A column that was found stands if it has people with several images, or if the headers join no more.
    """
    column, so_far = listing.patients_found_in, _count([row.patient for row in listing.rows])
    if column and _OF_A_PERSON.fullmatch(_bare(column)) and so_far < len(listing.rows):
        return
    headers = decoded.dicom_ids(may_write)
    patients = _telling([headers.get(row.file, ("", ""))[0] for row in listing.rows])
    studies = _telling([headers.get(row.file, ("", ""))[1] for row in listing.rows])
    found = [patient or study for patient, study in zip(patients, studies, strict=True)]
    if column and _count(found) >= so_far:
        return
    if not any(found):
        if is_asked_for:
            raise InputError("`patient: dicom` needs DICOM files whose headers tell patients apart")
        if headers:
            listing.notes.append("its DICOM headers do not tell patients apart, so each image counts as one")
        return
    listing.rows = [row._replace(patient=own) for row, own in zip(listing.rows, found, strict=True)]
    if not is_asked_for:
        listing.patients_found_in = f"DICOM's {'PatientID' if any(patients) else 'StudyInstanceUID'}"
        refuse_lopsided(found, listing.patients_found_in, DICOM)


def _count(patients: Sequence[str | None]) -> int:
    """An image without a patient counts as one."""
    return len(set(patients) - {None}) + patients.count(None)


def _telling(ids: Sequence[str]) -> list[str | None]:
    """Anonymised files have no ID, a placeholder, or all the same one."""
    real = [None if plain(each) in NO_VALUE or _PLACEHOLDER.fullmatch(plain(each)) else each for each in ids]
    return real if len(set(real) - {None}) > 1 else [None] * len(ids)


def refuse_lopsided(patients: Sequence[str | None], source: str, setting: str) -> None:
    """A value that half of the images have may be a patient, or else a placeholder or a category."""
    most = max(Counter(filter(None, patients)).values())
    if most > 2 and 2 * most >= len(patients):
        raise InputError(
            f"{most:,} of {len(patients):,} images have the same value of {source}, which may or may not "
            f"name patients. Set `patient: {setting}` if it does, and otherwise `patient: none`."
        )


def found_note(patients: Sequence[str | None], source: str) -> list[str]:
    """There is none if every image has a patient of its own, because nothing then depends on them."""
    sizes = Counter(filter(None, patients))
    if max(sizes.values(), default=0) < 2:
        return []
    note = f"{source} is taken to name the patients, and each of the {len(sizes):,} stays in one split"
    if lacking := len(patients) - sizes.total():
        note += f". It names none for {plural(lacking, 'image')}"
    return [f"{note}. `patient` can say otherwise"]

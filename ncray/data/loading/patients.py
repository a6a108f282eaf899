"""Finding the patients of a user's own images, where the entry names no column of them."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from ncray.core.errors import InputError
from ncray.core.text import plural, some
from ncray.data.images.decoding import Decoded
from ncray.data.loading.listing import Listing
from ncray.data.tables.reader import Record
from ncray.data.tables.values import NO_VALUE, heading, plain

NONE, DICOM = "none", "dicom"  # These values of `patient` name no column.
_ID = "(id|idx|index|uu?id|guid|identifier|name|number|num|no|nr|code|barcode|key|hash)"
_PERSON = "(patient|subject|person|participant|donor|volunteer)s?"
_OF_A_PERSON = re.compile(
    rf"(anon|anonymi[sz]ed|deid|hashed|unique|id)?{_PERSON}|.*{_PERSON}{_ID}"
    rf"|(pat|pt|sub|subj|individual){_ID}|subj|subjectlabel|pid|mrn"
)
# A lesion or an examination has one patient, so it stands in where a row names no person.
_OF_A_PART = re.compile(
    rf"(case|casesubmitter|lesion|study|exam|accession){_ID}|case|accession|studyinstanceuid"
)
_PLACEHOLDER = re.compile(r"anon(ym(ous|i[sz]ed))?|de-?identified|removed|none|0*")


def column_of(records: Sequence[Record], others: Collection[str]) -> str | None:
    """The column whose heading suggests patients' ids, if any. The columns in `others` have another use."""
    return _headed(_OF_A_PERSON, records, others) or _headed(_OF_A_PART, records, others)


def likely_columns(names: Iterable[str]) -> list[str]:
    """The headings that `column_of` would consider."""
    return [
        name for name in names if _OF_A_PERSON.fullmatch(_bare(name)) or _OF_A_PART.fullmatch(_bare(name))
    ]


def with_parts_for_gaps(
    people: Sequence[str | None], column: str, records: Sequence[Record], others: Collection[str]
) -> Sequence[str | None]:
    """Each row's patient. Where `column` names no person, the row's lesion, case or study stands in."""
    parts = None if all(people) else _headed(_OF_A_PART, records, [*others, column])
    if parts is None:
        return people
    values = (record.value(parts) for record in records)
    return _with_gaps_filled(people, [value and f"{parts} {value}" for value in values])


def _with_gaps_filled(people: Sequence[str | None], stand_ins: Sequence[str | None]) -> list[str | None]:
    """Give a row without a person the person of a row with the same stand-in, or else the stand-in itself."""
    pairs = list(zip(people, stand_ins, strict=True))
    owners = {stand_in: person for person, stand_in in pairs if person and stand_in}
    return [person or (stand_in and owners.get(stand_in, stand_in)) for person, stand_in in pairs]


def _headed(pattern: re.Pattern[str], records: Sequence[Record], others: Collection[str]) -> str | None:
    """The column whose heading fits `pattern` and whose values vary, preferring one with repeated values."""
    taken = set(map(heading, others))
    names = {_bare(name): name for name in records[0].header.names}
    headed = (name for bare, name in names.items() if pattern.fullmatch(bare))
    sizes = {
        name: Counter(filter(None, (record.value(name) for record in records)))
        for name in headed
        if heading(name) not in taken
    }
    usable = [name for name, counts in sizes.items() if len(counts) > 1]
    repeating = [name for name in usable if max(sizes[name].values()) > 1]
    if len(repeating) > 1:
        raise InputError(
            f"{records[0].path}: {some(repeating)} may each name the patients, who must stay in one "
            "split. Set `patient` to one of them, or to none."
        )
    records[0].header.require(*repeating)
    return next(iter(repeating or usable), None)


def _bare(column: str) -> str:
    return re.sub(r"\W", "", heading(column))


def add_from_images(listing: Listing, decoded: Decoded, may_write: bool) -> None:
    """Add the patients that only the image files can name, if the listing asks for them."""
    if listing.dicom_patients:
        _add_from_dicom(listing, decoded, listing.dicom_patients == "required", may_write)
    if listing.note_if_no_patients and not any(row.patient for row in listing.rows):
        listing.notes.append(listing.note_if_no_patients)


def _add_from_dicom(listing: Listing, decoded: Decoded, is_asked_for: bool, may_write: bool) -> None:
    """Give the rows their files' PatientID. Where that was anonymised away, the study stands in.

    A column that ncray found is kept if it has people with several images, or if the headers give at least
    as many patients. The headers then fill only the column's gaps.
    """
    column, listed = listing.patients_found_in, [row.patient for row in listing.rows]
    has_people = bool(column and _OF_A_PERSON.fullmatch(_bare(column))) and _count(listed) < len(listed)
    if has_people and all(listed):
        return
    headers = decoded.dicom_ids(may_write)
    patients = _telling([headers.get(row.file, ("", ""))[0] for row in listing.rows])
    studies = _telling([headers.get(row.file, ("", ""))[1] for row in listing.rows])
    from_headers = _with_gaps_filled(patients, studies)
    if has_people or (column and _count(from_headers) >= _count(listed)):
        _give(listing, _with_gaps_filled(listed, from_headers))
        return
    if not any(from_headers):
        if is_asked_for:
            raise InputError("`patient: dicom` needs DICOM files whose headers tell patients apart")
        if any(map(any, headers.values())):  # Headers without any id are like plain images.
            listing.notes.append("its DICOM headers do not tell patients apart, so each image counts as one")
        return
    _give(listing, from_headers)
    if not is_asked_for:
        listing.patients_found_in = f"DICOM's {'PatientID' if any(patients) else 'StudyInstanceUID'}"
        refuse_lopsided(from_headers, listing.patients_found_in, DICOM)


def _give(listing: Listing, patients: Sequence[str | None]) -> None:
    listing.rows = [
        row._replace(patient=patient) for row, patient in zip(listing.rows, patients, strict=True)
    ]


def _count(patients: Sequence[str | None]) -> int:
    """The number of patients. An image without a patient counts as one."""
    return len(set(patients) - {None}) + patients.count(None)


def _telling(ids: Sequence[str]) -> list[str | None]:
    """The ids, with `None` for those that tell no patients apart.

    Anonymised files have no ID, a placeholder, or all the same one.
    """
    real = [None if plain(text) in NO_VALUE or _PLACEHOLDER.fullmatch(plain(text)) else text for text in ids]
    return real if len(set(real) - {None}) > 1 else [None] * len(ids)


def refuse_lopsided(patients: Sequence[str | None], source: str, setting: str) -> None:
    """Refuse a value that half of the images have. It may be a patient, a placeholder or a category."""
    most = max(Counter(filter(None, patients)).values())
    if most > 2 and 2 * most >= len(patients):
        raise InputError(
            f"{most:,} of {len(patients):,} samples have the same value of {source}, which may or may not "
            f"name patients. Set `patient: {setting}` if it does, and otherwise `patient: none`."
        )


def found_note(patients: Sequence[str | None], source: str, noun: str) -> list[str]:
    """A note that `source` is taken to name the patients.

    There is no note if no patient has several images, because nothing then depends on the patients.
    """
    sizes = Counter(filter(None, patients))
    if max(sizes.values(), default=0) < 2:
        return []
    note = f"{source} is taken to name the patients, and each of the {len(sizes):,} stays in one split"
    if lacking := len(patients) - sizes.total():
        note += f". It names none for {plural(lacking, noun)}"
    return [f"{note}. `patient` can say otherwise"]

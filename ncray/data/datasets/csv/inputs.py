"""The inputs and names of rows that hold their own input: features or text."""

from collections import Counter
from collections.abc import Sequence

from ncray.core.errors import InputError
from ncray.data.contents.base import Contents
from ncray.data.contents.columns import Columns
from ncray.data.contents.texts import Texts
from ncray.data.datasets.csv.options import CsvOptions
from ncray.data.loading.listing import Request
from ncray.data.tables.reader import Record
from ncray.data.tables.values import heading, plain

_USUAL_ID = "id"


def contents_of(options: CsvOptions, request: Request, records: Sequence[Record]) -> Contents:
    """The rows' features or texts. A word such as N/A is text like any other."""
    if options.text:
        trained = request.trained_on.encoding["names"] if request.trained_on else ()
        # An outside set's pair has training's order, if it has the same columns.
        names = trained if set(map(heading, trained)) == set(map(heading, options.text)) else options.text
        return Texts([[record.text(column) for column in names] for record in records], names)
    if request.trained_on:
        return Columns.as_in_training(records, request.trained_on)
    return Columns.to_train_on(records, options.input_columns, options.categories or ())


def refuse_giveaways(options: CsvOptions, id_column: str | None, patient_column: str | None) -> None:
    """Raise if a column of the input is the label, or tells which row, person or split it is."""
    uses = dict.fromkeys(options.label_columns, "is the label")
    others = {
        id_column: "is the id",
        patient_column: "names the patients",
        options.split_column: "is the split",
    }
    use_of = {heading(column): use for column, use in (others | uses).items() if column}
    for column in options.input_columns:
        if use := use_of.get(heading(column)):
            advice = " If it does not, set `patient: none`." * (
                use == "names the patients" and not options.patient
            )
            option = "text" if options.text else "features"
            raise InputError(
                f"{column} {use}, so the model must not see it. Take it out of `{option}`.{advice}"
            )


def id_column(options: CsvOptions, records: Sequence[Record]) -> str | None:
    """The column that names the samples: `id`, or else one of that name. No id may be repeated."""
    if not (column := options.id or (_USUAL_ID if _USUAL_ID in records[0] else None)):
        return None
    # Each of several tables may count from 1.
    keys = [(record.path, sorting_name(record.text(column))) for record in records]
    sizes = Counter(key for key, record in zip(keys, records, strict=True) if record.text(column))
    if len(sizes) == len(records):
        return column
    repeated = next((record for key, record in zip(keys, records, strict=True) if sizes[key] > 1), None)
    if repeated and (options.id or options.patient is None):
        advice = "make the ids unique" if options.id else "set `patient: none`"
        raise repeated.fault(
            f"the id {repeated.text(column)} is repeated. If it names a person with several rows, who "
            f"must stay in one split, set `patient: {column}`. Otherwise {advice}."
        )
    return None


def sorting_name(written: str) -> str:
    """The name that a sample's split is drawn from. It survives a spreadsheet, and sorts as numbers do."""
    return plain(written).lstrip("0").rjust(12, "0")

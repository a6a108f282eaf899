"""Tables with several rows for an image: one for each box, reader or finding."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, NoReturn

from ncray.core.text import plural
from ncray.data.loading.listing import Listing
from ncray.data.tables.reader import Record, column_in_dispute

Rule = Literal["any", "majority", "drop"]  # The option `repeats`, for rows that disagree.


def rows_by_image(images: Iterable[Hashable]) -> list[list[int]]:
    """The numbers of each image's rows."""
    rows = defaultdict(list)
    for row, image in enumerate(images):
        rows[image].append(row)
    return list(rows.values())


class Repeats:
    """Chooses one row for each image. `labels` has each row's class, and `image` is the images' column."""

    def __init__(
        self, records: Sequence[Record], labels: Sequence[int], image: str, rule: Rule | None
    ) -> None:
        self._records, self._labels, self._image, self._rule = records, labels, image, rule

    def one_row_each(
        self, images: Sequence[list[int]], columns: Sequence[str], audited: Sequence[str], listing: Listing
    ) -> list[int]:
        """Return the row to keep for each image. `images` has each image's rows.

        An image's rows must agree in `columns` and `audited`, and in their class unless the rule settles it.
        """
        kept, settled = [], 0
        for rows in images:
            records = [self._records[row] for row in rows]
            if (column := column_in_dispute(records, columns)) and self._rule != "drop":
                advice = "Correct the table, or leave such images out with `repeats: drop`."
                if len({record.path for record in records}) > 1:
                    advice = (
                        f"If each table means another file, set `images: {{train: a, test: b}}`. {advice}"
                    )
                self._refuse(rows, column, advice)
            if column or (label := self._label(rows)) is None:
                listing.dropped["rows that disagree"].append(records[0].text(self._image))
                continue
            if column := column_in_dispute(records, audited):  # An audit must not change the data.
                self._refuse(rows, column, "An audit needs one value for each image.")
            agreeing = [row for row in rows if self._labels[row] == label]
            # The split is drawn from the name, so its spelling must not depend on the order of the rows.
            spellings = {self._records[row].text(self._image): row for row in agreeing}
            kept.append(spellings[min(sorted(spellings), key=len)])
            settled += len(agreeing) < len(rows)
        if repeated := [rows for rows in images if len(rows) > 1]:
            how = f". `repeats: {self._rule}` chose the class of {settled:,}" if settled else ""
            listing.notes.append(
                f"{sum(map(len, repeated)):,} rows repeat {plural(len(repeated), 'image')}, and an image "
                f"counts once{how}"
            )
        return kept

    def _label(self, rows: Sequence[int]) -> int | None:
        """The class of an image with these rows, or `None` if the rule leaves the image out."""
        (label, most), *others = Counter(self._labels[row] for row in rows).most_common()
        if not others:
            return label
        if self._rule is None:
            self._refuse(
                rows,
                "class",
                "For a row per finding, set `positive` and `repeats: any`. For a row per reader, set "
                "`repeats: majority`. To leave such images out, set `repeats: drop`.",
            )
        if self._rule == "any":
            return 1
        return label if self._rule == "majority" and most > others[0][1] else None

    def _refuse(self, rows: Sequence[int], what: str, advice: str) -> NoReturn:
        first, *_, last = records = [self._records[row] for row in rows]
        places = ", ".join(dict.fromkeys(record.place(beside=last) for record in records[:5]))
        raise last.fault(
            f"the image {first.text(self._image)} is repeated ({places}), and its rows differ in {what}. "
            f"{advice}"
        )

"""The report as one HTML file, which loads nothing."""

import base64
import functools
from collections.abc import Mapping, Sequence
from importlib import resources
from itertools import groupby

import jinja2

from ncray.report.document import Front, Section, Table
from ncray.report.formats import paper

_MOST_COLUMNS = 9


def document(
    front: Front, sections: Sequence[Section], pictures: Mapping[str, bytes | str], is_open: bool = False
) -> str:
    """The page's HTML.

    `pictures` maps each figure's name to its PNG, or to the note that is shown in its place. Unless the
    page `is_open`, its sections start folded.
    """
    tables = [table for section in sections for table in section.tables]
    figures = (figure for section in sections for figure in section.figures)
    # The figures of the scores come first or, for a single ratio, the figures of collapse.
    main = next(
        (figure for figure in figures if figure.can_lead and type(pictures[figure.name]) is bytes), None
    )
    shown = [section.without(tables[0], main) for section in sections]
    return _template().render(
        front=front,
        is_open=is_open,
        headline=tables[0],
        main=main,
        sections=[section for section in shown if section.text or section.tables or section.figures],
        images={
            name: base64.b64encode(png).decode() for name, png in pictures.items() if isinstance(png, bytes)
        },
        absent={name: note for name, note in pictures.items() if isinstance(note, str)},
    )


@functools.cache
def _template() -> jinja2.Template:
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"arranged": _arranged, "spans": _spans}
    return environment.from_string(template)


def _arranged(table: Table) -> paper.PaperTable:
    """The table as a paper arranges it, turned if it has many columns and fewer rows."""
    arranged = paper.arranged(table)
    is_wide = len(arranged.grid.columns) > max(_MOST_COLUMNS, len(arranged.grid.rows))
    return arranged._replace(grid=arranged.grid.turned()) if is_wide else arranged


def _spans(labels: Sequence[paper.Label]) -> list[tuple[str, int]]:
    """Each run of labels that share a group, as the group and the run's length."""
    return [(group, len(list(members))) for group, members in groupby(label.group for label in labels)]

"""The report as one HTML file, which loads nothing."""

import base64
from collections.abc import Mapping, Sequence
from importlib import resources

import jinja2

from ncray.report.document import Section


def document(title: str, sections: Sequence[Section], pictures: Mapping[str, bytes | str]) -> str:
    """`pictures` maps each figure's name to its PNG, or to the note that is shown in its place."""
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(template).render(
        title=title,
        sections=[section for section in sections if section.text or section.tables or section.figures],
        images={
            name: base64.b64encode(png).decode() for name, png in pictures.items() if isinstance(png, bytes)
        },
        absent={name: note for name, note in pictures.items() if isinstance(note, str)},
    )

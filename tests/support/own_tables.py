"""Asking what ncray makes of a user's own table."""

import pytest

from ncray import InputError
from tests.support.helpers import load

COLUMNS = {"image": "file", "label": "label", "attribute": "group"}


def sizes(data, axis=0):
    counts = sum(data.cell_sizes(split) for split in data.splits).sum(axis).tolist()
    return dict(zip(data.class_names if axis else data.group_names, counts, strict=True))


def warnings(data):
    return " ".join([data.dropped_hint, *(n for n in data.notes if not n.startswith("the classes"))]).strip()


def refusal(entry, **options):
    with pytest.raises(InputError) as raised:
        load("csv", **entry | options)
    return str(raised.value)

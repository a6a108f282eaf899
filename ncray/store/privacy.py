"""Hiding the paths of private data in what gets passed on, because a path can name a patient."""

import os
import re
from typing import Any

from ncray.store.plan import Cell, Plan

FILE_OPTIONS = ("path", "images", "root")
_PATH = r"(?<![\w)])(?:[A-Za-z]:|~)?[/\\][^\s,]*[^\s,.]"
_FILE = r"[^\s,]+\.(?:png|jpe?g|tiff?|bmp|gif|webp|dcm|nii(?:\.gz)?|np[yz]|csv|tsv|xlsx?|txt|json)\b"


def is_private(plan: Plan) -> bool:
    return any(cell.private for cell in plan.cells)


def without_file_names(text: str) -> str:
    """Replace each path or file name with "a file", since a plug-in's caveat may name a data file."""
    return re.sub(f"{_FILE}|{_PATH}", "a file", text, flags=re.IGNORECASE)


def without_paths(plan: Plan) -> Plan:
    """A copy of the plan for display. Paths become `file 1`, `file 2` and so on, so cells stay distinct."""
    stand_ins: dict[str, str] = {}

    def hide(value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {key: hide(each, key) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [hide(each, name) for each in value]
        if isinstance(value, str) and (name in FILE_OPTIONS or os.path.isabs(value)):  # noqa: PTH117
            return stand_ins.setdefault(value, f"file {len(stand_ins) + 1}")
        return value

    def hidden(cell: Cell) -> Cell:
        fields = cell.model_dump()
        with_paths = ("settings", "identity", "drawn", "ablations")
        return Cell(**fields | {name: hide(fields[name]) for name in with_paths})

    searches = [
        each.model_copy(update={"candidates": [*map(hidden, each.candidates)]}) for each in plan.searches
    ]
    return plan.model_copy(update={"cells": [*map(hidden, plan.cells)], "searches": searches})

"""A dataset as a trial would see it, for `ncray data inspect`."""

import io
import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ncray.analysis.csv_files import csv_text
from ncray.core import terminal
from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.core.own_files import NamedFile
from ncray.data.splits import UNKNOWN, Data

_TILE, _MARGIN, _LINE = 96, 110, 14
_MOST_ROWS_OR_COLUMNS = 20
_SPLIT_COLUMNS = ["id", "patient", "split", "label", "class", "group"]


def cells(data: Data) -> Iterator[dict[str, Any]]:
    """The non-empty (split, label, group) cells, with their sizes."""
    for split, samples in data.splits.items():
        counts = Counter(zip(samples.labels.tolist(), samples.groups.tolist(), strict=True))
        for (label, group), count in sorted(counts.items()):
            yield {"split": split, "label": label, "group": _group(data, label, group), "n": count}


def _group(data: Data, label: int, group: int) -> str | int:
    """The group as it is shown: its name, its number, or else unknown, aligned or conflicting."""
    if group == UNKNOWN:
        return "unknown"
    if data.bias_labels == "none" and data.aligned_group:
        return "aligned" if data.aligned_group[label] == group else "conflicting"
    return group if data.group_names[group] == str(group) else data.group_names[group]


def print_json(data: Data) -> None:
    dropped = {reason: len(rows) for reason, rows in data.dropped.items()}
    print(json.dumps({"cells": list(cells(data)), "dropped": dropped}))
    for note in _notes(data):
        terminal.say(note)


def _notes(data: Data) -> list[str]:
    return [f"Note: {note}" for note in (data.dropped_hint, *(f"{note}." for note in data.notes)) if note]


def print_counts(data: Data) -> None:
    screen = terminal.console()
    counts = {(each["split"], each["label"], each["group"]): each["n"] for each in cells(data)}
    groups = list(dict.fromkeys(group for _, _, group in counts))
    shortcut = next(iter(data.factors), "the shortcut")
    for split, samples in data.splits.items():
        share = data.conflicting_share(split)
        conflicting = "" if share is None else f", of which {share:.2%} conflict with {shortcut}"
        screen.print(f"\n{split}: {len(samples):,} samples{conflicting}", style="bold")
        table = terminal.table(["label"], [str(group) for group in groups])
        for label, name in enumerate(data.class_names):
            numbers = (f"{counts.get((split, label, group), 0):,}" for group in groups)
            table.add_row(name if name == str(label) else f"{label} {name}", *numbers)
        screen.print(table)
    for reason, rows in data.dropped.items():
        screen.print(f"\nDropped, {reason}: {len(rows):,}", style="bold")
        screen.print(", ".join(rows), soft_wrap=True)
    for note in _notes(data):
        screen.print(f"\n{note}", soft_wrap=True)


def write_files(data: Data, sheet: Path, splits: Path | None) -> None:
    """Write the contact sheet of images and, if `splits` is given, the CSV file of each sample's split.

    Neither file is written if one of them would replace a file of the user's.
    """
    if splits and splits.resolve() == sheet.resolve():
        raise InputError(f"--sheet and --splits both name {sheet}. Give each a file of its own.")
    sheet_file = NamedFile(sheet, _contact_sheet(data), "--sheet") if data.spec.kind == "image" else None
    if splits:
        try:
            NamedFile(splits, _splits(data), "--splits").write()
        except OSError as error:
            raise InputError(f"cannot write {splits}: {error.strerror}") from None
        terminal.say(f"Each sample's split is in {splits}")
    if sheet_file is None:
        return
    try:
        sheet_file.write()
        terminal.say(f"Some training images are in {sheet}")
    except OSError as error:
        terminal.say(f"Cannot write {sheet}: {error.strerror}. Name another file with --sheet.")


def refuse_to_overwrite_input(splits: Path, assignments: Sequence[str], locations: Locations) -> None:
    """Raise if a `--set` value names the `--splits` file.

    Once the user reads data from a file of splits, ncray may no longer replace that file.
    """
    for key, _, value in (text.partition("=") for text in assignments):
        with suppress(OSError):
            if splits.samefile(locations.find(value.strip())):
                raise InputError(
                    f"{splits} is read as {key}, and would be overwritten. Choose another --splits."
                )


def _splits(data: Data) -> bytes:
    """The content of the `--splits` file: a CSV row for each sample."""
    rows: list[list[Any]] = [_SPLIT_COLUMNS]
    for split, samples in data.splits.items():
        who, names = samples.who(), [*data.group_names, ""] if data.bias_labels == "true" else None
        patients = [""] * len(samples) if who.patients is None else who.patients
        labels = samples.labels if samples.clean_labels is None else samples.clean_labels
        for name, patient, label, group in zip(who.ids, patients, labels, samples.groups, strict=True):
            rows.append([name, patient, split, label, data.class_names[label], names[group] if names else ""])
    return csv_text(rows).encode()


def _contact_sheet(data: Data) -> bytes:
    """Training images, with a row for each label and columns for each group. An empty cell stays grey."""
    train = data.splits["train"]
    images, labels = train.inputs(), range(min(data.classes, _MOST_ROWS_OR_COLUMNS))
    groups = range(min(data.groups, _MOST_ROWS_OR_COLUMNS))
    per_cell, pitch = math.ceil(10 / len(groups)), _TILE + 2
    sheet = Image.new(
        "RGB", (_MARGIN + len(groups) * per_cell * pitch, _LINE + len(labels) * pitch), "lightgrey"
    )
    draw = ImageDraw.Draw(sheet)
    for group in groups:
        left = _MARGIN + group * per_cell * pitch
        draw.text((left, 1), data.group_names[group] if data.bias_labels == "true" else "", "black")
        for label in labels:
            rows = np.flatnonzero((train.labels == label) & (train.groups == group))[:per_cell]
            for place, pixels in enumerate(images[rows]):
                # Small images are enlarged without smoothing, which would hide what was done to them.
                method = Image.Resampling.NEAREST if len(pixels) < _TILE else Image.Resampling.BILINEAR
                tile = Image.fromarray(pixels).resize((_TILE, _TILE), method)
                sheet.paste(tile, (left + place * pitch, _LINE + label * pitch))
    for label in labels:
        draw.text((4, _LINE + label * pitch + _TILE // 2), data.class_names[label][:18], "black")
    sheet.save(content := io.BytesIO(), "PNG")
    return content.getvalue()

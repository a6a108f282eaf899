"""What a dataset of image files lists: its samples, and what it has to say about them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ncray.data.sources.table_reader import Record


class Sample(NamedTuple):
    name: str  # The name is unique, and stays the same when the data is moved.
    file: Path | None
    label: int
    # `None` drops the sample. It is still decoded, so that changing `attribute` reuses the cache.
    group: int | None
    split: str | None = None  # With `None`, ncray assigns the split.
    patient: str | None = None
    written: str | None = None  # This is the user's own spelling, if it differs from `name`.
    record: Record | None = None  # If a table lists the sample, this is its row.
    label_name: str | None = None  # In a user's own data, this is the label that `positive` may merge.

    def __str__(self) -> str:
        return self.written or self.name


@dataclass
class Listing:
    class_names: Sequence[str]
    group_names: Sequence[str]
    aligned_group: tuple[int, ...] | None = None
    # Samples without a split are divided into these splits, by these shares.
    held_out: Mapping[str, float] = field(default_factory=dict)
    lacking_group: str = "no value for the attribute"
    rows: list[Sample] = field(default_factory=list)
    dropped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    dropped_hint: str = ""
    notes: list[str] = field(default_factory=list)
    patients_as_written: dict[str, str] = field(default_factory=dict)
    patients_found_in: str | None = None  # ncray has found the patients unasked in this column or tag.
    # An audit reads these attributes through the dataset, which knows their codes.
    decoders: dict[str, Callable[[Record], str | None]] = field(default_factory=dict)

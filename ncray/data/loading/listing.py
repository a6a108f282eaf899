"""What a dataset lists: its samples, the rows that it drops, and its notes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from ncray.config.inputs import InputSpec
from ncray.core.text import noun_of
from ncray.data.contents.base import Contents
from ncray.data.tables.reader import Record
from ncray.scoring.factors import Factors

MISSING, UNREADABLE = "missing image", "unreadable image"  # Reasons for dropping a sample.
UNUSABLE = "unusable input"
Copies = Literal["drop", "keep"]
Source = Path | int | None  # Where an input is: in a file, at a place, or missing.


class Request(NamedTuple):
    """What a dataset is asked to list."""

    ratio: float | None
    prepare: bool = True  # Without this, nothing may be written to the cache.
    is_outside_set: bool = False  # An outside set needs no splits, and may lack some labels and patients.
    patient_columns: Sequence[str] = ()  # The columns where an outside set first looks for its patients.
    trained_on: InputSpec | None = None  # An outside set's inputs are encoded as a model's were in training.


class ListedSample(NamedTuple):
    """One sample with its label, before its input is read."""

    name: str  # The name is unique, and stays the same when the data is moved.
    file: Path | None
    label: int
    # `None` drops the sample. It is still decoded, so that changing `attribute` reuses the cache.
    group: int | None
    split: str | None = None  # With `None`, ncray assigns the split.
    patient: str | None = None
    written: str | None = None  # The user's spelling, if it differs from `name`.
    record: Record | None = None  # The sample's row, if a table lists it.
    label_name: str | None = None  # In a user's data, the label before `positive` merges any.
    place: int | None = None  # Where `Listing.contents` has the input, if that is no file.

    @property
    def source(self) -> Source:
        return self.file if self.place is None else self.place

    def __str__(self) -> str:
        return self.written or self.name


@dataclass
class Listing:
    """A dataset's samples, with how to split them and what to tell the user about them."""

    class_names: Sequence[str]
    group_names: Sequence[str]
    aligned_group: tuple[int, ...] | None = None
    # Samples without a split are divided into these splits, by these shares.
    held_out: Mapping[str, float] = field(default_factory=dict)
    lacking_group: str = "no value for the attribute"  # The reason for dropping a sample without a group.
    rows: list[ListedSample] = field(default_factory=list)
    contents: Contents | None = None  # The inputs, unless they are image files.
    factors: Factors = field(default_factory=dict)  # The attributes that the groups cross, if several.
    dropped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    dropped_hint: str = ""
    notes: list[str] = field(default_factory=list)
    patients_as_written: dict[str, str] = field(default_factory=dict)
    patients_found_in: str | None = None  # The column or DICOM tag where ncray found patients unasked.
    # An audit reads these attributes through the dataset, which knows their codes.
    decoders: dict[str, Callable[[Record], str | None]] = field(default_factory=dict)
    copies: Copies | None = "keep"  # What to do with equal images in two listed splits. `None` refuses them.
    is_square: bool = False  # Each image's middle square is used, and not all of it.
    dicom_patients: Literal["if any", "required"] | None = None  # The images' headers name the patients.
    note_if_no_patients: str | None = None
    has_users_names: bool = False  # The user's data names the classes and groups, so the plan lists them.
    has_positive: bool = False  # The user has also said which class is positive.

    @property
    def noun(self) -> str:
        return noun_of(self.contents.kind if self.contents else "image")

    def hold_out_absent(self, given: Collection[str | None]) -> None:
        """Hold the usual shares out of training, for the splits that the user's data does not give."""
        self.held_out = {name: share for name, share in (("test", 0.2), ("val", 0.1)) if name not in given}

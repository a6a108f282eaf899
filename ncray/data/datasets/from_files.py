"""The base of datasets that are read from files. A subclass lists samples, and `pipeline` does the rest."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import pydantic

from ncray.config.inputs import InputSettings
from ncray.core.options import ComponentConfig, optional
from ncray.core.options import Options as BaseOptions
from ncray.data.dataset import BaseDataset
from ncray.data.files.locate import UserCopyOptions
from ncray.data.files.tree import Tree
from ncray.data.images.dicom_grey import parse_window
from ncray.data.images.resizing import Resizing
from ncray.data.loading import pipeline
from ncray.data.loading.listing import ListedSample, Listing, Request
from ncray.data.splits import Data, Grouped


class FileOptions(UserCopyOptions):
    """The options of every dataset whose images are files."""

    # Whatever these options change is in the fingerprint. So a change without effect costs no training.
    reading_options: ClassVar[tuple[str, ...]] = (
        *("skip_missing", "bits", "window", "copies"),
        *("encoding", "na_values", "real_values", "separator", "columns", "repeats", "splits", "join", "id"),
    )

    skip_missing: bool = False
    bits: int | dict[str, int] | None = optional()  # The bit depth, or one for each pattern of paths.
    window: tuple[float, float] | Literal["own"] | None = optional()

    @pydantic.field_validator("window", mode="before")
    @classmethod
    def _window(cls, given: Any) -> Any:
        if given is not None and not parse_window(given):
            raise ValueError(f"should be a centre and a width above 0, like [40, 400], or own, got {given!r}")
        return parse_window(given)

    @pydantic.field_validator("bits", mode="before")
    @classmethod
    def _bits(cls, given: Any) -> Any:
        depths = given.values() if isinstance(given, Mapping) and all(given) else [given]
        if given is not None and not all(str(bits) in map(str, range(1, 33)) for bits in depths):
            raise ValueError(f"should be from 1 to 32, or like {{'site_a/*': 12}}, got {given!r}")
        return given

    def may_be_packed(self, files: Sequence[Path | None]) -> bool:
        """Whether to open archives to look for missing images. `files` has `None` for each of those."""
        return True


class FileDataset(BaseDataset):
    """A dataset that lists its samples. Their inputs are image files, or the listing's `contents`.

    A subclass sets `name`, `recipes`, `ratios`, `folder_pattern` and `download_hint`, and writes `read`.
    It must also set `private` if its images may be of patients. `Waterbirds` is a short example.
    """

    Options: ClassVar[type[BaseOptions]] = FileOptions
    shortcut = False  # True ties a group to each class, and lets a bias ratio subsample the training split.

    @classmethod
    def resizing(cls, entry: ComponentConfig) -> Resizing:
        return "file"

    @abstractmethod
    def read(self, tree: Tree, request: Request) -> Listing:
        """List the samples. Raises `MissingData` if the files do not hold the dataset."""

    def audited(self, rows: Sequence[ListedSample], listing: Listing) -> dict[str, Grouped]:
        """These rows' groups under the attributes that are only scored."""
        return {}

    def load(self, ratio: float | None, seed: int, settings: InputSettings, prepare: bool = True) -> Data:
        return pipeline.load(self, ratio, seed, settings, prepare)

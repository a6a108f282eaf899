"""What every dataset provides, and the facts about a dataset that decide what can run on it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from ncray.config.inputs import InputKind, InputSettings
from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.core.options import Component, ComponentConfig
from ncray.core.text import percent
from ncray.data.images.resizing import Resizing
from ncray.data.limit import limited
from ncray.data.splits import UNKNOWN, BiasLabels, Data

NO_VALIDATION, ALIGNED_ONLY, UNLABELLED = "none", "aligned only", "unlabelled"
SHORTCUT = "the share of training samples that conflict with the shortcut"
OF_COLOURS = ("saturation", "hue", "grey")
OF_CORRUPTIONS = ("brightness", "contrast", "saturation", "grey", "blur")


@dataclass(frozen=True)
class Facts:
    """What decides which methods and selection rules can apply. The defaults are for data not on disk."""

    validation: str = "unseen"  # The kind of validation split, as `_validation` names it.
    bias_labels: BiasLabels = "true"
    tied: bool = True  # True if a shortcut ties a group to each class.

    @classmethod
    def of(cls, data: Data) -> Self:
        return cls(_validation(data), data.bias_labels, tied=data.aligned_group is not None)


def _validation(data: Data) -> str:
    if "val" not in data.splits:
        return NO_VALIDATION
    if UNKNOWN in data.splits["val"].groups:
        return UNLABELLED
    if data.splits["val"].clean_labels is not None:
        return "partly relabelled"
    share = data.conflicting_share("val")
    if share is None:
        return "held-out"
    by_chance = 1 - 1 / data.by_first_attribute().groups
    return ALIGNED_ONLY if share == 0 else "unbiased" if share >= 0.9 * by_chance else "biased"


class BaseDataset(Component, ABC):
    """The base of built-in datasets and of `ncray.plugin.Dataset`."""

    # Default settings by name, as in `datasets/recipes.py`. `default` applies unless the sweep names another.
    recipes: ClassVar[dict[str, dict[str, Any]]]
    input_kind: ClassVar[InputKind] = "image"
    headline: ClassVar[str] = "acc_unbiased"
    private: ClassVar[bool] = False  # A report leaves out private images, such as patients'.
    # The bias ratios on offer. `(None,)` offers only the unchanged data, and `None` allows any ratio.
    ratios: ClassVar[tuple[float | None, ...] | None] = None
    shortcut_changed_by: ClassVar[tuple[str, ...]] = ()  # Those of `Augment.changes` that alter the shortcut.
    # `files/locate.py` finds the user's download by the next two.
    folder_pattern: ClassVar[str]  # The names of the dataset's folders and archives start with this pattern.
    root_marker: ClassVar[str | None] = None  # A data root that contains this glob is the dataset's folder.
    download_hint: ClassVar[str]  # Where to get the data. The user sees this if the data is missing.
    sample_limit: int | None = None  # The entry's `limit`.

    def __init__(self, options: Any, locations: Locations) -> None:
        self.options = options
        self.locations = locations

    @classmethod
    def own_train(cls, entry: ComponentConfig, locations: Locations) -> dict[str, Any]:
        """The `train:` settings that follow from an entry, such as `input_kind`. They beat the recipe's."""
        return {} if cls.input_kind == "image" else {"input_kind": cls.input_kind}

    @classmethod
    def default_recipe(cls, entry: ComponentConfig, input_kind: str) -> str:
        """The name of the recipe that applies unless the sweep names one.

        It depends on `type`, because the ETF-Debias code has a recipe for each type of Corrupted CIFAR-10.
        """
        if input_kind != "image" and input_kind in cls.recipes:
            return input_kind
        return "type1" if "type1" in cls.recipes and str(entry.get("type")) == "1" else "default"

    @classmethod
    def located(cls, entry: ComponentConfig, locations: Locations) -> ComponentConfig:
        paths = getattr(cls.Options, "path_options", ())
        absolute_paths = {key: absolute(entry[key], locations) for key in paths if entry[key]}
        return super().located(entry, locations) | absolute_paths

    @classmethod
    def for_key(cls, entry: ComponentConfig) -> ComponentConfig:
        """The entry for a trial's key: without paths, or options whose whole effect is in the fingerprint."""
        paths, reading = (getattr(cls.Options, name, ()) for name in ("path_options", "reading_options"))
        left_out = (*paths, *reading, *cls.user_paths(entry))
        return {key: value for key, value in entry.items() if key not in left_out}

    @classmethod
    def for_identity(cls, entry: ComponentConfig) -> ComponentConfig:
        """The options that can change a trial's numbers, as the report and MLflow may show them."""
        return entry

    @classmethod
    def resizing(cls, entry: ComponentConfig) -> Resizing:
        """How an image gets the stored size. A loaded model resizes new images in the same way."""
        return "array"

    @property
    def usual_score(self) -> str:
        """The name of the headline metric under these options."""
        return self.headline

    @property
    def ratio_means(self) -> str:
        """What the bias ratio means for this dataset, in words."""
        return SHORTCUT

    def relabelled_group(self) -> str | None:
        """The group whose positives are relabelled, if the bias ratio means label bias here."""
        return None

    def check(self, ratio: float | None) -> None:
        """Refuse a ratio that this dataset cannot have. This must work without the data."""
        if self.ratios is None and ratio is None:
            raise InputError(f"{self.name} is generated at a bias ratio, so it needs one")
        if self.ratios is not None and ratio not in self.ratios:
            raise InputError(f"{self.name} has no ratio {percent(ratio)}. {offer(self.ratios)}")

    def variants(self, entry: ComponentConfig) -> list[ComponentConfig]:
        """Expand an entry into one for each grid point, where only the data tells if a list is an axis."""
        return [entry]

    def axis_note(self) -> str | None:
        """A note on why a list is an axis, where the user may have meant it as one value."""
        return None

    def expected_facts(self) -> Facts:
        """The facts that are known without the data."""
        return Facts(NO_VALIDATION) if getattr(self.options, "validation", None) == NO_VALIDATION else Facts()

    @abstractmethod
    def load(self, ratio: Any, seed: int, settings: InputSettings, prepare: bool = True) -> Data:
        """Load the splits at this ratio and seed. Image files are decoded at `settings.stored_size`.

        Without `prepare`, nothing is downloaded, unpacked or decoded that the cache lacks.
        """

    def for_trial(
        self, ratio: float | None, seed: int, settings: InputSettings, prepare: bool = True
    ) -> Data:
        """Load the splits that one trial sees, which under `limit` are samples of those of `load`."""
        data = self.load(ratio, seed, settings, prepare)
        return limited(data, self.sample_limit) if self.sample_limit else data


def absolute(given: str | dict[str, str], locations: Locations) -> Any:
    """Make a path absolute, or each path in a mapping from splits to paths."""
    if isinstance(given, dict):
        return {split: str(locations.find(path)) for split, path in given.items()}
    return str(locations.find(given))


def offer(ratios: tuple[float | None, ...]) -> str:
    """A sentence for an error message, which says what ratios the dataset has."""
    if ratios == (None,):
        return "It can only be used as it is, so give its entry `bias_ratios: none`."
    return f"It has {', '.join(map(percent, ratios))}."

"""The settings under `train:` that say how a stored input becomes a network's input."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import pydantic
from pydantic import Field, PositiveFloat

from ncray.config.augment import Augment
from ncray.core.errors import unknown
from ncray.core.options import ComponentConfig, Options, canonical, optional


class Statistics(Options):
    """The mean and standard deviation of each colour channel, by which pixels are normalised."""

    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]

    @pydantic.field_validator("mean", "std", mode="before")
    @classmethod
    def _for_each_channel(cls, given: Any) -> Any:
        return (*given,) * 3 if isinstance(given, list | tuple) and len(given) == 1 else given


STATISTICS = {
    "none": None,
    "cifar": Statistics(mean=(0.4914, 0.4822, 0.4465), std=(0.2023, 0.1994, 0.2010)),
    "imagenet": Statistics(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
}


InputKind = Literal["image", "vector", "text"]
_OF_IMAGES = ("image_size", "crop", "random_crop", "input_scale", "normalize", "augment", "transform")


class InputSpec(NamedTuple):
    """What a network takes. The kind chooses the `Preprocess`, and the encoders that can be used."""

    kind: InputKind
    size: int  # The side of an image, the width of a vector, or the bytes of the longest text.
    # How the user's values became inputs, as fitted on the training split. It is JSON data, and is saved
    # with the weights, so that new samples are treated in the same way.
    encoding: Any = None


class InputSettings(Options):
    input_kind: InputKind = optional("image")  # The dataset decides this.
    image_size: int = Field(224, ge=1)
    # The network sees this share of a stored image's side: a random crop in training, otherwise the centre.
    crop: float = Field(1.0, gt=0.1, le=1)
    random_crop: bool = optional(True)  # If false, training sees the centre too.
    input_scale: float = Field(1.0, gt=0)  # Pixels run from 0 to this, before normalisation.
    normalize: str | Statistics = "none"
    augment: Augment = Augment()
    transform: ComponentConfig | None = optional()
    # `auto` is torch's default: float32, except that a GPU's convolutions use TF32.
    precision: Literal["auto", "float32", "tf32", "bf16"] = "auto"

    @pydantic.model_validator(mode="before")
    @classmethod
    def _fits_the_kind(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and (kind := given.get("input_kind", "image")) != "image":
            for name in filter(given.__contains__, _OF_IMAGES):
                raise ValueError(
                    f"{name} is for images, and a dataset has {kind}s. If another has images, give each a "
                    "block of its own."
                )
        return given

    @pydantic.model_serializer(mode="wrap")
    def _without_idle_settings(self, usual: pydantic.SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in usual(self).items() if name not in self.idle}

    @property
    def idle(self) -> tuple[str, ...]:
        """The settings that are for another kind of input."""
        return () if self.input_kind == "image" else _OF_IMAGES

    @pydantic.field_validator("normalize", mode="before")
    @classmethod
    def _statistics(cls, given: Any) -> Any:
        if isinstance(given, Mapping | Statistics):
            statistics = Statistics.model_validate(given)
            return next((name for name, known in STATISTICS.items() if known == statistics), statistics)
        if given is None or canonical(given) not in STATISTICS:
            raise ValueError(
                f"{unknown('value', given, STATISTICS)} Or give a mean and a std of three numbers."
            )
        return canonical(given)

    @property
    def image_spec(self) -> InputSpec:
        return InputSpec("image", self.image_size)

    @property
    def stored_size(self) -> int:
        """The side of a stored image in pixels, before the crop."""
        return round(self.image_size / self.crop)

    @property
    def statistics(self) -> Statistics | None:
        return STATISTICS[self.normalize] if isinstance(self.normalize, str) else self.normalize

    @property
    def augments(self) -> bool:
        """Whether training images are augmented, cropped at random or given a `transform`."""
        return self.augment != Augment() or (self.crop < 1 and self.random_crop) or self.transform is not None

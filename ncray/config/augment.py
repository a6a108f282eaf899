"""The `train.augment` section of a sweep file."""

from collections.abc import Mapping
from typing import Annotated, Any

import pydantic
from pydantic import Field

from ncray.core.options import Options, canonical, optional

# `true` stands for these values, which the debiasing papers use.
_USUAL: dict[str, Any] = {
    "resized_crop": 0.08,
    "color_jitter": {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1, "p": 0.8},
    "grey": 0.2,
    "blur": 0.5,
}
# pydantic's own words for true would not do, because `grey: 1` is a probability.
_ON = ("true", "yes", "on")
_OFF = ("false", "no", "off", "none", "0", "0.0")
_STRENGTHS = ("brightness", "contrast", "saturation")
Probability = Annotated[float, Field(gt=0, le=1)]


class ColorJitter(Options):
    """The strength of each random change of colour, and the probability `p` that an image is jittered."""

    brightness: float = Field(0.0, ge=0)
    contrast: float = Field(0.0, ge=0)
    saturation: float = Field(0.0, ge=0)
    hue: float = Field(0.0, ge=0, le=0.5)
    p: float = Field(1.0, ge=0, le=1)


class Augment(Options):
    """The random changes made to training images. Each is off by default."""

    pad: int = Field(0, ge=0)  # Images get this many black pixels a side, then a random crop.
    flip: bool = False
    rotate: float = Field(0.0, ge=0, le=180)  # The angle is up to this many degrees either way.
    resized_crop: float | None = optional()  # A crop takes at least this share of the image's area.
    color_jitter: ColorJitter | None = optional()
    grey: Probability | None = optional()
    blur: Probability | None = optional()

    @pydantic.model_validator(mode="before")
    @classmethod
    def _short_forms(cls, given: Any) -> Any:
        """Expand the short forms: words for on and off, and one number for the colour jitter."""
        if canonical(given) in _OFF:
            return {}
        if not isinstance(given, Mapping):
            return given
        values = dict(given)
        for name in _USUAL.keys() & given.keys():
            word = canonical(given[name])
            if word in _ON:
                values[name] = _USUAL[name]
            elif word in _OFF:
                values[name] = None
        if isinstance(values.get("color_jitter"), int | float | str):
            values["color_jitter"] = dict.fromkeys(_STRENGTHS, values["color_jitter"])
        return values

    @pydantic.field_validator("resized_crop")
    @classmethod
    def _least_area(cls, share: float | None) -> float | None:
        if share is not None and not 0 < share < 1:
            raise ValueError(f"should be one number below 1, the least share of the area, got {share:g}")
        return share

    @property
    def changes(self) -> list[str]:
        """The names of the enabled augmentations that change pixel values, rather than move pixels."""
        jitter = self.color_jitter
        parts = [name for name in (*_STRENGTHS, "hue") if jitter and jitter.p and getattr(jitter, name)]
        return [*parts, *(name for name in ("grey", "blur") if getattr(self, name))]

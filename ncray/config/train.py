"""The `train:` section of a sweep file."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, field_validator

from ncray.config.inputs import InputSettings
from ncray.core.options import ComponentConfig, optional

# The settings of `Train` that each optimiser takes besides `lr` and `weight_decay`.
OPTIMIZERS = {"adam": ("betas",), "adamw": ("betas",), "sgd": ("momentum",)}
OPTIMIZER_SETTINGS = {name for names in OPTIMIZERS.values() for name in names}
Beta = Annotated[float, Field(ge=0, lt=1)]


class Train(InputSettings):
    model: ComponentConfig = Field(default={"name": "resnet34"})
    epochs: int = Field(100, ge=1)
    batch_size: int = Field(256, ge=1)  # The global batch, over all workers.
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    lr: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0.0, ge=0)
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    momentum: Beta = 0.9
    schedule: ComponentConfig | None = None
    clip: PositiveFloat | None = optional()  # A step's gradient is scaled down to at most this norm.
    average: Annotated[float, Field(gt=0, lt=1)] | None = optional()  # Weight averaging's decay per step.
    class_weights: Literal["none", "balanced"] = optional("none")

    @field_validator("clip", "average", mode="before")
    @classmethod
    def _zero_is_off(cls, given: Any) -> Any:
        if given is True:
            raise ValueError("should be a number, or null")
        return given or None

    @property
    def unused(self) -> set[str]:
        """The settings that only other optimisers take. They are left out of the trial's key."""
        return OPTIMIZER_SETTINGS - set(OPTIMIZERS[self.optimizer])

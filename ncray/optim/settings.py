"""The `train:` section of a sweep file."""

from typing import Annotated, Literal

from pydantic import Field

from ncray.core.options import ComponentConfig
from ncray.data.batches import InputSettings

Beta = Annotated[float, Field(ge=0, lt=1)]


class Train(InputSettings):
    model: ComponentConfig = Field(default={"name": "resnet34"})
    epochs: int = Field(100, ge=1)
    batch_size: int = Field(256, ge=1)  # This is the global batch, over all workers.
    optimizer: Literal["adam", "sgd"] = "adam"
    lr: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0.0, ge=0)
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    momentum: Beta = 0.9
    schedule: ComponentConfig | None = None

    @property
    def unused(self) -> str:
        """The setting that belongs to the other optimiser. It is left out of the trial's key."""
        return "momentum" if self.optimizer == "adam" else "betas"

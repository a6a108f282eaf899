"""The `search:` section of a sweep file."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from ncray.config.trial import epoch_rule
from ncray.core.options import Options


class SearchSettings(Options):
    samples: int = Field(16, ge=1, le=1000)  # Each cell draws this many candidates.
    metric: Annotated[str, epoch_rule()] | None = None
    scheduler: Literal["asha", "median", "none"] = "asha"
    grace: int | None = Field(None, ge=1)  # No candidate is pruned before this many epochs.
    reduction: float = Field(3, gt=1)
    seed: int = Field(1000, ge=0, lt=2**63)  # This seed draws the candidates and trains them.
    tune_at: Any = None  # If this bias ratio is given, its winner is used at all ratios.

    @field_validator("metric")
    @classmethod
    def _is_held_out(cls, metric: str | None) -> str | None:
        if metric and not metric.startswith("val/"):
            raise ValueError(f"{metric} is a training loss, so it cannot rank settings. Use a val/ metric.")
        return metric

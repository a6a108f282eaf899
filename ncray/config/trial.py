"""One trial's resolved settings, in the sections of a sweep file."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, TypeAdapter, field_validator

from ncray.config.train import Train
from ncray.core.errors import unknown
from ncray.core.options import ComponentConfig, Options, canonical, optional
from ncray.scoring.names import EARLY_STOP, EPOCH_RULES, LAST

_SPLITS = ("train", "val", "test")
# A guesser has these settings of `train:` in common with its trials.
SHARED_WITH_GUESSER = ("model", "image_size", "crop", "transform")
_GUESSER_SHARE = 0.25  # A guesser's default share of `train.epochs`, up to the recipe's limit.


def epoch_rule(*stages: str) -> AfterValidator:
    """Accept a metric that may stop a trial or select its epoch, or one of `stages`."""

    def check(given: str) -> str:
        rule = canonical(given)
        if rule.startswith("test/"):
            raise ValueError(f"{given} would let test data steer the result. Use a val/ metric.")
        if rule not in (*EPOCH_RULES, *stages):
            raise ValueError(unknown("rule" if stages else "metric", given, (*EPOCH_RULES, *stages)))
        return rule

    return AfterValidator(check)


def _gpu_share(given: Any) -> Any:
    if canonical(given) == "auto":
        return "auto"
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= float(given) <= 1:
            return float(given)
    raise ValueError(f"should be auto, 0, 1 or a fraction of one GPU, got {given!r}")


def _auto_or(kind: Any, in_words: str) -> BeforeValidator:
    """Accept `auto`, or a value of `kind`."""

    def check(given: Any) -> Any:
        if canonical(given) == "auto":
            return "auto"
        with suppress(ValueError):
            return TypeAdapter(kind).validate_python(given)
        raise ValueError(f"should be auto or {in_words}, got {given!r}")

    return BeforeValidator(check)


# `true` means the same as `auto`: the speed-up is used where it can be, once it has passed its check.
SpeedUp = Annotated[bool | Literal["auto"], _auto_or(bool, "false")]


def _split(given: str) -> str:
    if canonical(given) not in _SPLITS:
        raise ValueError(unknown("split", given, _SPLITS))
    return canonical(given)


class EarlyStopping(Options):
    monitor: Annotated[str, epoch_rule()] = "val/loss"
    patience: int = Field(10, ge=1)
    train_on: bool = False  # If true, the early stop is recorded, but training continues.


class Guessing(Options):
    """The `guesser:` section, which sets up the model that guesses bias labels."""

    name: Literal["gce", "early", "subset", "probe", "twins"] = "gce"
    q: Annotated[float, Field(gt=0, le=1)] | None = optional()
    train: dict[str, Any] = Field({})  # Overrides of the trial's `train:` settings.

    @staticmethod
    def usual_epochs(of_trial: int) -> int:
        """A guesser's default number of epochs, given the trial's."""
        return max(1, round(_GUESSER_SHARE * of_trial))

    @field_validator("train")
    @classmethod
    def _may_differ(cls, given: dict[str, Any]) -> dict[str, Any]:
        for name in filter(given.__contains__, SHARED_WITH_GUESSER):
            raise ValueError(f"{name} cannot be set here, because a guesser has that of its trials")
        if given.get("average"):
            raise ValueError("a guesser's weights are never averaged")
        checked = Train.model_validate(given)
        written = checked.model_dump(mode="json")
        return {name: written.get(name, getattr(checked, name)) for name in sorted(given)}


class Metrics(Options):
    """The `metrics:` section: how often the training split is measured, and what else is recorded."""

    # Epochs from one measuring of train, layers and measures to the next.
    every: Annotated[int | Literal["auto"], _auto_or(PositiveInt, "a whole number from 1")] = "auto"
    # NC is always measured on train and test. These splits get it too, and also by group and by part.
    collapse: tuple[Annotated[str, AfterValidator(_split)], ...] = Field(
        ("train",), exclude_if=lambda splits: set(splits) <= {"train"}
    )
    gradients: bool = optional(False)
    layers: bool = optional(False)
    measures: tuple[ComponentConfig, ...] | None = optional()  # By default, all that the plug-ins define.

    @field_validator("measures", mode="before")
    @classmethod
    def _as_entries(cls, given: Any) -> Any:
        if given is None:
            return None
        listed = given if isinstance(given, list | tuple) else [given]
        entries = [entry if isinstance(entry, dict) else {"name": entry} for entry in listed]
        for entry in (entry for entry in entries if "name" not in entry):
            raise ValueError(f"{entry!r} has no name. Write it as {{name: mine, ...}}.")
        return entries


class Resources(Options):
    """The `resources:` section: the hardware that a trial gets, its retries and its speed-ups."""

    workers: int = Field(1, ge=1)
    gpus_per_worker: Annotated[float | Literal["auto"], BeforeValidator(_gpu_share)] = "auto"
    cpus_per_worker: float = Field(1.0, ge=0.01)
    retries: int = Field(2, ge=0, le=100)  # A trial is retried after an error or a lost worker.
    stall_seconds: float = Field(60.0, gt=0)  # A trial that takes no batch for this long may have hung.
    executor: Literal["auto", "train"] = "auto"
    cuda_graphs: SpeedUp = "auto"
    pinned_memory: SpeedUp = "auto"
    compile: bool = False
    deterministic: bool = False


class Settings(Options):
    """All of a trial's settings except its seed."""

    dataset: ComponentConfig
    bias_ratio: float | None
    method: ComponentConfig
    train: Train = Train()
    early_stopping: EarlyStopping | None = None
    select: Annotated[str, epoch_rule(LAST, EARLY_STOP)] = LAST
    guesser: Guessing | None = optional()
    metrics: Metrics = Metrics()
    resources: Resources = Resources()
    keep: Literal["selected", "last", "stages", "none"] = "selected"

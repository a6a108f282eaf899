"""Typed settings, and the registries of the parts that a sweep file chooses by name."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar, get_args, get_origin

import pydantic

from ncray.core.errors import InputError, unknown
from ncray.core.locations import Locations

ComponentConfig = dict[str, Any]
"""A part as a sweep chooses it: its `name` and its options."""


def model_options(method: ComponentConfig) -> dict[str, ComponentConfig]:
    """A method's options that name a model. They end in `_model`, and are treated as `train.model` is."""
    return {key: value for key, value in method.items() if key.endswith("_model") and isinstance(value, dict)}


def canonical(name: object) -> str:
    """`ETF-Debias` and `etf debias` both mean `etf_debias`."""
    return re.sub(r"[-+\s]+", "_", str(name).strip().lower())


class Options(pydantic.BaseModel):
    """Frozen settings that refuse unknown keys."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _read_as_typed(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            raise ValueError(f"expected settings such as {{key: value}}, got {given!r}")
        values = dict(given)
        for key, value in given.items():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
            kind = cls.model_fields[key].annotation
            if get_origin(kind) is Literal and isinstance(value, str):
                values[key] = {canonical(choice): choice for choice in get_args(kind)}.get(
                    canonical(value), value
                )
            elif get_origin(kind) is tuple and isinstance(value, int | float | str):
                values[key] = (value,)
            elif isinstance(value, bool) and {int, float} & {kind, *get_args(kind)}:
                raise ValueError(f"{key} should be a number, got {str(value).lower()}")
        return values

    @classmethod
    def parse(cls, given: Any, where: str) -> Self:
        """Validate, turning the first complaint into an `InputError` that names the field."""
        try:
            return cls.model_validate(given)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            path = ".".join(str(part) for part in (where, *first["loc"]) if part != "")
            if first["type"] == "value_error":
                cause = str(first["ctx"]["error"])
            elif first["type"] == "missing":
                cause = "a value is required"
            else:
                cause = f"{first['msg'].removeprefix('Input ')}, got {first['input']!r}"
            raise InputError(f"{path}: {cause}" if path else cause) from None


class Component:
    """A dataset, model, method or schedule: chosen by name and built from its own `Options`."""

    name: ClassVar[str]
    revision: ClassVar[int] = 1
    """Raise this with any fix that changes results: finished trials then count as stale."""
    Options: ClassVar[type[Options]] = Options
    plugins: ClassVar[tuple[str, ...]] = ()
    """The plug-in code that it comes from, as places in OUT. Set when that is loaded."""

    @classmethod
    def located(cls, entry: ComponentConfig, locations: Locations) -> ComponentConfig:
        """The resolved entry with its paths made absolute."""
        return entry

    @classmethod
    def for_key(cls, entry: ComponentConfig) -> ComponentConfig:
        """The entry without its paths, and whatever else its fingerprint stands for."""
        return entry

    @classmethod
    def total_revision(cls) -> int:
        """Rises with a fix to the part or to any that it is built on."""
        return sum(vars(base).get("revision", 0) for base in cls.__mro__)


P = TypeVar("P", bound=Component)


class Registry(Generic[P]):
    """The parts of one kind, by name."""

    def __init__(self, kind: str, *components: type[P]) -> None:
        self.kind = kind
        self.components = {part.name: part for part in components}

    def __iter__(self) -> Iterator[type[P]]:
        return iter(self.components.values())

    def __getitem__(self, name: object) -> type[P]:
        # `ResNet-34` has a separator that `resnet34` lacks.
        for spelling in (canonical(name), canonical(name).replace("_", "")):
            if spelling in self.components:
                return self.components[spelling]
        raise InputError(unknown(self.kind, name, self.components))

    def options(self, entry: ComponentConfig) -> Any:
        part = self[entry["name"]]
        given = {key: value for key, value in entry.items() if key != "name"}
        return part.Options.parse(given, f"{self.kind} {part.name}")

    def resolve(self, entry: ComponentConfig) -> ComponentConfig:
        """The entry with its proper name, and every option checked and filled in."""
        return {"name": self[entry["name"]].name, **self.options(entry).model_dump(mode="json")}

    def build(self, entry: ComponentConfig, *arguments: Any) -> P:
        part: Any = self[entry["name"]]
        return part(self.options(entry), *arguments)

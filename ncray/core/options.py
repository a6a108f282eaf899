"""Typed settings, and registries of the components that a sweep file chooses by name."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar, get_args, get_origin

import pydantic

from ncray.core.errors import InputError, unknown
from ncray.core.locations import Locations

ComponentConfig = dict[str, Any]  # A component's `name` and its options.


def model_options(method: ComponentConfig) -> dict[str, ComponentConfig]:
    """The options of a method that name a model. They end in `_model`, and are handled like `train.model`."""
    return {key: value for key, value in method.items() if key.endswith("_model") and isinstance(value, dict)}


def canonical(name: object) -> str:
    """Normalise a name, so that `ETF-Debias` and `etf debias` both become `etf_debias`."""
    return re.sub(r"[-+\s]+", "_", str(name).strip().lower())


def optional(neutral: Any = None, **limits: Any) -> Any:
    """Declare a setting that is left out of keys while it has its default, `neutral`.

    A new setting needs this, with the value that gives the earlier behaviour, so that stored keys hold.
    """
    return pydantic.Field(neutral, exclude_if=lambda value: value == neutral, **limits)


_A_PATH = object()
# The type of an option that names a file. The file is looked for beside the sweep file, and a trial's key
# depends on its content and not its path.
UserPath = Annotated[str, _A_PATH]


class Options(pydantic.BaseModel):
    """Frozen settings that refuse unknown keys."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _normalise_input(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            raise ValueError(f"expected settings such as {{key: value}}, got {given!r}")
        values = dict(given)
        for key, value in given.items():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
            kind = cls.model_fields[key].annotation
            if get_origin(kind) is Literal and isinstance(value, str):
                choices = {canonical(choice): choice for choice in get_args(kind)}
                values[key] = choices.get(canonical(value), value)
            elif get_origin(kind) is tuple and isinstance(value, int | float | str):
                values[key] = (value,)
            elif isinstance(value, bool) and {int, float} & {kind, *get_args(kind)}:
                raise ValueError(f"{key} should be a number, got {str(value).lower()}")
        return values

    @classmethod
    def parse(cls, given: Any, where: str) -> Self:
        """Validate the settings, and turn pydantic's first error into an `InputError` naming the field."""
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
    """A dataset, model, method or schedule. It is chosen by name, and built from its `Options`."""

    name: ClassVar[str]
    revision: ClassVar[int] = 1  # Raise this when a fix changes results, so that finished trials run again.
    Options: ClassVar[type[Options]] = Options
    plugins: ClassVar[tuple[str, ...]] = ()  # The paths of a plug-in's code in OUT, set by `load_plugins`.
    plugins_in_keys: ClassVar[tuple[str, ...]] = ()  # Those paths, as they were before any new comments.

    @classmethod
    def located(cls, entry: ComponentConfig, locations: Locations) -> ComponentConfig:
        """Return the config with its paths made absolute."""
        return entry | {name: str(locations.find(path)) for name, path in cls.user_paths(entry).items()}

    @classmethod
    def for_key(cls, entry: ComponentConfig) -> ComponentConfig:
        """Return the config as it enters a trial's key. Paths are left out, because data may move."""
        return entry | dict.fromkeys(cls.user_paths(entry), "a file")

    @classmethod
    def user_paths(cls, entry: ComponentConfig) -> dict[str, str]:
        """The values of the config's options of the type `UserPath`."""
        return {
            name: entry[name]
            for name, field in cls.Options.model_fields.items()
            if entry.get(name) and (_A_PATH in field.metadata or field.annotation == UserPath | None)
        }

    @classmethod
    def total_revision(cls) -> int:
        """Sum the revisions of all base classes, so that a fix to a base also reaches its subclasses."""
        return sum(vars(base).get("revision", 0) for base in cls.__mro__)


def is_built_in(component: type) -> bool:
    """Whether ncray defines the class. A plug-in's subclass of a built-in is not built in."""
    return component.__module__.startswith("ncray.")


C = TypeVar("C", bound=Component)


class Registry(Generic[C]):
    """The components of one kind, by name."""

    def __init__(self, kind: str, *components: type[C]) -> None:
        self.kind = kind
        self.components = {component.name: component for component in components}

    def __iter__(self) -> Iterator[type[C]]:
        return iter(self.components.values())

    def __getitem__(self, name: object) -> type[C]:
        # The second spelling lets `ResNet-34` find `resnet34`.
        for spelling in (canonical(name), canonical(name).replace("_", "")):
            if spelling in self.components:
                return self.components[spelling]
        raise InputError(unknown(self.kind, name, self.components))

    def schema(self, component: type[C]) -> type[Options]:
        """All the options that an entry for this component may have."""
        return component.Options

    def options(self, entry: ComponentConfig) -> Any:
        """Validate the config's options, and return them as the component's `Options`."""
        component = self[entry["name"]]
        given = {key: value for key, value in entry.items() if key != "name"}
        return component.Options.parse(given, f"{self.kind} {component.name}")

    def resolve(self, entry: ComponentConfig) -> ComponentConfig:
        """Return the config with its canonical name, and with every option checked and filled in."""
        return {"name": self[entry["name"]].name, **self.options(entry).model_dump(mode="json")}

    def build(self, entry: ComponentConfig, *arguments: Any) -> C:
        """Make the component that the config names, from its options and then `arguments`."""
        component: Any = self[entry["name"]]
        return component(self.options(entry), *arguments)

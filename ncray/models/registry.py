"""The registry of models, which gives every one of them the options `freeze` and `neck`."""

import functools
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pydantic
from pydantic import PositiveInt

from ncray.core.files import file_digest
from ncray.core.options import ComponentConfig, Options, Registry, optional
from ncray.models.encoder import Encoder
from ncray.models.frozen import Frozen
from ncray.models.partial import Neck, PartlyFrozen
from ncray.models.weights.reads import user_files


class Adaptation(Options):
    """The options of every model, which say what is trained."""

    freeze: bool | dict[str, tuple[str, ...]] = optional(False)
    neck: tuple[PositiveInt, ...] | None = optional()  # The widths of an MLP on the encoder's features.

    @pydantic.field_validator("freeze", mode="before")
    @classmethod
    def _switch_or_exceptions(cls, given: Any) -> Any:
        with suppress(ValueError):
            return pydantic.TypeAdapter(bool).validate_python(given)
        if not isinstance(given, Mapping) or list(given) != ["except"] or given["except"] in (None, [], ()):
            raise ValueError(f"should be true, false or like {{except: layer4}}, got {given!r}")
        layers = given["except"]
        return {"except": sorted(map(str, layers if isinstance(layers, list | tuple) else [layers]))}

    @pydantic.field_validator("neck", mode="before")
    @classmethod
    def _widths(cls, given: Any) -> Any:
        if given is True:
            raise ValueError("should list widths, like [256]")
        return ((given,) if isinstance(given, int) else given) if given else None

    @property
    def trained_layers(self) -> tuple[str, ...]:
        """The layers that `freeze` excepts."""
        return self.freeze["except"] if isinstance(self.freeze, dict) else ()


class Models(Registry[Encoder]):
    """The registry of models. It handles the options of `Adaptation`, but for one that a plug-in declares."""

    def adaptation(self, entry: ComponentConfig) -> Adaptation:
        given = {name: entry[name] for name in self._handled(entry) if name in entry}
        return Adaptation.parse(given, f"model {self[entry['name']].name}")

    def is_frozen(self, entry: ComponentConfig) -> bool:
        """Whether the whole encoder is frozen. A neck on it may still train."""
        return self.adaptation(entry).freeze is True

    def frozen(self, entry: ComponentConfig) -> ComponentConfig:
        """The entry with nothing left to train."""
        kept = {name: value for name, value in entry.items() if name not in self._handled(entry)}
        return kept | {"freeze": True}

    def trains_features(self, entry: ComponentConfig) -> bool:
        is_fixed = self.is_frozen(entry) or not self[entry["name"]].has_weights
        return bool(self.adaptation(entry).neck) or not is_fixed

    def has_batch_norm(self, entry: ComponentConfig) -> bool:
        return self[entry["name"]].batch_norm and not self.is_frozen(entry)

    def schema(self, component: type[Encoder]) -> type[Options]:
        return _with_adaptation(component.Options)

    def options(self, entry: ComponentConfig) -> Any:
        return super().options(
            {name: value for name, value in entry.items() if name not in self._handled(entry)}
        )

    def resolve(self, entry: ComponentConfig) -> ComponentConfig:
        return super().resolve(entry) | self.adaptation(entry).model_dump(mode="json")

    def build(self, entry: ComponentConfig, size: int, kind: str = "image") -> Encoder:
        encoder, adaptation = (
            self[entry["name"]].built(self.options(entry), size, kind),
            self.adaptation(entry),
        )
        if adaptation.trained_layers:
            encoder = PartlyFrozen(encoder, adaptation.trained_layers)
        elif adaptation.freeze and encoder.has_weights:
            encoder = Frozen(encoder, self._described(encoder, self.resolve(self.frozen(entry))))
        return Neck(encoder, adaptation.neck) if adaptation.neck else encoder

    def _handled(self, entry: ComponentConfig) -> list[str]:
        declared = self[entry["name"]].Options.model_fields
        return [name for name in Adaptation.model_fields if name not in declared]

    def _described(self, encoder: Encoder, entry: ComponentConfig) -> str:
        """A text of all that decides a frozen encoder's features, besides its weights."""
        # A built-in's file is all in its weights, unless it has a tokeniser. A plug-in's may hold anything.
        digests = list(map(file_digest, user_files(encoder, entry))) if encoder.plugins else []
        if encoder.rereads_its_files:
            digests.append(encoder.prepare(self.options(entry), download=False))
        code = (encoder.total_revision(), encoder.plugins_in_keys)
        return repr((encoder.for_key(entry), *code, encoder, *digests))


@functools.cache
def _with_adaptation(own: type[Options]) -> type[Options]:
    fields = Adaptation.model_fields | own.model_fields
    kinds: dict[str, Any] = {name: (field.annotation, None) for name, field in fields.items()}
    return pydantic.create_model(own.__name__, __base__=Options, **kinds)

"""The registry of models, which gives every one of them the option `freeze`."""

from typing import Any

from ncray.core.files import file_digest
from ncray.core.options import ComponentConfig, Options, Registry
from ncray.models.encoder import Encoder
from ncray.models.frozen import Frozen
from ncray.models.weights.reads import user_files


class _Freeze(Options):
    freeze: bool = False


class Models(Registry[Encoder]):
    """The registry of models. It handles the option `freeze`, unless a plug-in declares that option."""

    def is_frozen(self, entry: ComponentConfig) -> bool:
        model = self[entry["name"]]
        if "freeze" in model.Options.model_fields or "freeze" not in entry:
            return False
        return _Freeze.parse({"freeze": entry["freeze"]}, f"model {model.name}").freeze

    def has_batch_norm(self, entry: ComponentConfig) -> bool:
        return self[entry["name"]].batch_norm and not self.is_frozen(entry)

    def options(self, entry: ComponentConfig) -> Any:
        declares_freeze = "freeze" in self[entry["name"]].Options.model_fields
        return super().options(
            {key: value for key, value in entry.items() if key != "freeze" or declares_freeze}
        )

    def resolve(self, entry: ComponentConfig) -> ComponentConfig:
        return super().resolve(entry) | ({"freeze": True} if self.is_frozen(entry) else {})

    def build(self, entry: ComponentConfig, *arguments: Any) -> Encoder:
        encoder = super().build(entry, *arguments)
        if not self.is_frozen(entry):
            return encoder
        resolved = self.resolve(entry)
        # A built-in's file is all in its weights, which `Frozen` hashes. A plug-in's may hold anything.
        digests = map(file_digest, user_files(encoder, resolved)) if encoder.plugins else ()
        described = (encoder.for_key(resolved), encoder.total_revision(), encoder.plugins, encoder, *digests)
        return Frozen(encoder, repr(described))

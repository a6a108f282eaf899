"""A trial's key: `<settings>-<version>`, two hashes of whatever changes its numbers.

The second hash covers the components' revisions, their plug-ins' code and the data's fingerprint. A finished
trial that matches a planned one in the first hash only is stale.

Released keys must never change, and `tests/pins` checks that. So declare a new setting with `optional`,
which leaves it out of the key at the value that gives the old behaviour.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from ncray.config.trial import Settings
from ncray.core.options import ComponentConfig, Registry, model_options
from ncray.data import DATASETS
from ncray.data.images.augmentation.transform import TRANSFORMS
from ncray.guessers import GUESSERS, guesser_settings
from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.plugin.method import Method
from ncray.sweep import guessers

# Released keys spell the default precision "float32", so float32 without any TF32 needs another word.
_PRECISION_IN_KEYS = {"auto": "float32", "float32": "ieee"}


def models(settings: dict[str, Any]) -> list[ComponentConfig]:
    """`train.model`, and any models that the method's options name."""
    return [settings["train"]["model"], *model_options(settings["method"]).values()]


def has_batch_norm(settings: Settings) -> bool:
    entries = models({"method": settings.method, "train": {"model": settings.train.model}})
    return any(map(MODELS.has_batch_norm, entries))


def parts(settings: dict[str, Any]) -> list[tuple[Registry[Any], ComponentConfig]]:
    """Every component of a trial that may be a plug-in, or read a weights file."""
    transform = settings["train"].get("transform")
    return [
        *((MODELS, entry) for entry in models(settings)),
        (METHODS, settings["method"]),
        (DATASETS, settings["dataset"]),
        *([(TRANSFORMS, transform)] if transform else []),
    ]


def plugins(settings: dict[str, Any]) -> list[str]:
    """The paths in OUT of the plug-ins that a trial uses."""
    return sorted({place for registry, entry in parts(settings) for place in registry[entry["name"]].plugins})


def plugin_kinds(settings: dict[str, Any]) -> list[str]:
    """The kinds of component, such as "model", that a trial takes from plug-ins."""
    return sorted({registry.kind for registry, entry in parts(settings) if registry[entry["name"]].plugins})


def identity(settings: Settings) -> dict[str, Any]:
    """The settings that change a trial's numbers."""
    left_out: Any = {"select": True, "metrics": True, "resources": True, "keep": True}
    unused = settings.train.unused
    if settings.guesser and guessers.changes_training(settings):
        unused &= guesser_settings(settings).train.unused  # The guesser may have another optimiser.
    else:
        left_out["guesser"] = True
    values = settings.model_dump(mode="json", exclude=left_out | {"train": unused})
    values["dataset"] = DATASETS[settings.dataset["name"]].for_identity(values["dataset"])
    return values | {"workers": settings.resources.workers} if has_batch_norm(settings) else values


def guesser_identity(settings: Settings) -> dict[str, Any]:
    """The identity of a trial's guesser: that of a vanilla trial, plus the guesser's name and options."""
    guesser = guesser_settings(settings)
    return identity(guesser.model_copy(update={"method": {"name": "vanilla"}})) | {"guesser": guesser.method}


def revision(method: type[Method], trains_batch_norm: bool) -> int:
    """A method's revision on a model that does, or does not, train batch norm."""
    return method.total_revision() + (method.batch_norm_revision if trains_batch_norm else 0)


def guesser_revision(name: str, trains_batch_norm: bool) -> int:
    """A guesser's revision, given whether its trial trains batch norm."""
    return revision(GUESSERS[name], trains_batch_norm and not GUESSERS[name].freezes_encoder)


def trial_keys(
    identity: dict[str, Any], seeds: Iterable[int], fingerprint: str, search: Any = None
) -> dict[int, str]:
    """Each seed's key. `fingerprint` covers data and pretrained weights. Only candidates have `search`."""
    identity, dataset = as_keyed(identity), DATASETS[identity["dataset"]["name"]]
    trains_batch_norm = "workers" in identity
    version: dict[str, Any] = {
        "dataset": dataset.total_revision(),
        "method": revision(METHODS[identity["method"]["name"]], trains_batch_norm),
        "model": sum(MODELS[entry["name"]].total_revision() for entry in models(identity)),
        "data": fingerprint,
    }
    if guesser := identity.get("guesser"):
        version["guesser"] = guesser_revision(guesser["name"], trains_batch_norm)
    components = (registry[entry["name"]] for registry, entry in parts(identity))
    if places := sorted({place for component in components for place in component.plugins_in_keys}):
        version["plugins"] = places  # Each of these paths contains a hash of the plug-in's code.

    def model(entry: ComponentConfig) -> ComponentConfig:
        return MODELS[entry["name"]].for_key(entry)

    method, train = METHODS[identity["method"]["name"]].for_key(identity["method"]), identity["train"]
    if transform := train.get("transform"):
        train = train | {"transform": TRANSFORMS[transform["name"]].for_key(transform)}
    pathless = identity | {
        "dataset": dataset.for_key(identity["dataset"]),
        "method": method | {option: model(entry) for option, entry in model_options(method).items()},
        "train": train | {"model": model(train["model"])},
    }
    if search:
        pathless["search"] = search
    return {seed: f"{digest(pathless | {'seed': seed})[:16]}-{digest(version)[:8]}" for seed in seeds}


def as_keyed(identity: dict[str, Any]) -> dict[str, Any]:
    """The identity as hashes spell it."""
    train = identity["train"]
    return identity | {
        "train": train | {"precision": _PRECISION_IN_KEYS.get(train["precision"], train["precision"])}
    }


def settings_part(key: str) -> str:
    """The first half of a key, which hashes the settings and the seed."""
    return key.partition("-")[0]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()

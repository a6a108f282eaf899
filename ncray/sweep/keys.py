"""A trial's key: `<settings>-<version>`, two hashes of whatever changes its numbers.

The second covers the revisions of its parts, their plug-ins' code and the data's fingerprint. A folder that
shares only the first with a planned trial is that trial's stale predecessor.

Released keys must never change, and a test pins some. So leave a new setting out of `identity` wherever its
value gives the old behaviour.
"""

import hashlib
import json
from typing import Any

from ncray._options import names_a_model
from ncray.data import DATASETS
from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.models.encoder import Encoder
from ncray.training.settings import Settings


def models(settings: dict[str, Any]) -> list[type[Encoder]]:
    """The recipe's model, and any that the method's options name."""
    extra = [entry for option, entry in settings["method"].items() if names_a_model(option) and entry]
    return [MODELS[entry["name"]] for entry in (settings["train"]["model"], *extra)]


def plugins(settings: dict[str, Any]) -> list[str]:
    parts = (METHODS[settings["method"]["name"]], *models(settings))
    return sorted({place for part in parts for place in part.plugins})


def identity(settings: Settings) -> dict[str, Any]:
    left_out: Any = {"select": True, "metrics": True, "resources": True, "keep": True}
    values = settings.model_dump(mode="json", exclude=left_out | {"train": {settings.train.unused}})
    if any(model.batch_norm for model in models(values)):
        values["workers"] = settings.resources.workers
    return values


def trial_key(identity: dict[str, Any], seed: int, fingerprint: str) -> str:
    version: dict[str, Any] = {
        "dataset": DATASETS[identity["dataset"]["name"]].total_revision(),
        "method": METHODS[identity["method"]["name"]].total_revision(),
        "model": sum(model.total_revision() for model in models(identity)),
        "data": fingerprint,
    }
    if places := plugins(identity):
        version["plugins"] = places  # each holds a hash of the code
    return f"{digest(identity | {'seed': seed})[:16]}-{digest(version)[:8]}"


def settings_part(key: str) -> str:
    return key.partition("-")[0]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()

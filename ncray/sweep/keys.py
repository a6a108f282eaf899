"""A trial's key: `<settings>-<version>`, two hashes of whatever changes its numbers.

The second covers the revisions of its parts and the data's fingerprint. A folder that shares only the first
with a planned trial is that trial's stale predecessor.

Released keys must never change, and a test pins some. So leave a new setting out of `identity` wherever its
value gives the old behaviour.
"""

import hashlib
import json
from typing import Any

from ncray.data import DATASETS
from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.training.settings import Settings


def identity(settings: Settings) -> dict[str, Any]:
    left_out: Any = {"select": True, "metrics": True, "resources": True, "keep": True}
    values = settings.model_dump(mode="json", exclude=left_out | {"train": {settings.train.unused}})
    if MODELS[settings.train.model["name"]].batch_norm:
        values["workers"] = settings.resources.workers
    return values


def trial_key(identity: dict[str, Any], seed: int, fingerprint: str) -> str:
    version = {
        "dataset": DATASETS[identity["dataset"]["name"]].revision,
        "method": METHODS[identity["method"]["name"]].revision,
        "model": MODELS[identity["train"]["model"]["name"]].revision,
        "data": fingerprint,
    }
    return f"{digest(identity | {'seed': seed})[:16]}-{digest(version)[:8]}"


def settings_part(key: str) -> str:
    return key.partition("-")[0]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()

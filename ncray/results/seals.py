"""Telling whether something that was saved for speed still follows from its sources."""

import hashlib
import json
from functools import cache
from importlib import metadata

from ncray.core.locations import PACKAGE
from ncray.results.plan import Plan

# page.html and works.bib are not read, because the files that they shape are written anew every time.
_CODE = ("core", "results", "scoring", "report")
_LIBRARIES = ("numpy", "scipy", "pandas", "pydantic-core", "matplotlib")


def seal(*sources: object) -> str:
    """A hash of these JSON values, and of the code and the libraries that turn trials into reports."""
    return hashlib.sha256(_code() + json.dumps(sources).encode()).hexdigest()[:32]


def plan_seal(plan: Plan) -> str:
    return seal(plan.model_dump(mode="json", include={"name", "names", "cells", "searches"}))


@cache
def _code() -> bytes:
    paths = sorted(path for part in _CODE for path in (PACKAGE / part).rglob("*.py"))
    versions = " ".join(map(metadata.version, _LIBRARIES))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths) + versions.encode()).digest()

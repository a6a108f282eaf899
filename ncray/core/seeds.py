"""Seeds derived by purpose, so that no random draw depends on what ran before it."""

import hashlib


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 32-bit seed from a trial's seed and a purpose. It is the same on every machine."""
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:4])

"""The cache in NCRAY_CACHE. All goes in through `entry`, and `kinds.py` lists what it may hold."""

from ncray.core.cache.checksums import signature
from ncray.core.cache.entries import NotCached, entry, is_being_made

__all__ = ["NotCached", "entry", "is_being_made", "signature"]

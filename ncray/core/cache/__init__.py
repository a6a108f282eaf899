"""The cache in NCRAY_CACHE. `entry` makes and finds entries, and `kinds.py` lists their kinds."""

from ncray.core.cache.checksums import signature
from ncray.core.cache.entries import NotCached, entry, is_being_made

__all__ = ["NotCached", "entry", "is_being_made", "signature"]

"""The classes that every method builds on, built in or your own. `docs/plugins.md` lists what is public."""

from ncray.core.options import Options
from ncray.data.batches import Batch
from ncray.models.encoder import Encoder
from ncray.plugin.method import Method
from ncray.plugin.setup import Setup
from ncray.plugin.vanilla import Vanilla

__all__ = ["Batch", "Encoder", "Method", "Options", "Setup", "Vanilla"]

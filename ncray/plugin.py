"""What a method or a model of your own builds on. `docs/plugins.md` lists their public members."""

from ncray._options import Options
from ncray.data.batches import Batch
from ncray.methods.method import Method
from ncray.methods.setup import Setup
from ncray.methods.vanilla import Vanilla
from ncray.models.encoder import Encoder

__all__ = ["Batch", "Encoder", "Method", "Options", "Setup", "Vanilla"]

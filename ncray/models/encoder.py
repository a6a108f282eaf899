"""What every encoder provides."""

from typing import Any, ClassVar

from torch import nn

from ncray.core.options import Component


class Encoder(Component, nn.Module):
    """Built as `Encoder(options, image_size)`. Maps n × 3 × size × size images to n × `width` features."""

    width: int
    batch_norm: ClassVar[bool] = True  # With batch norm or dropout, the number of workers matters.

    @classmethod
    def prepare(cls, options: Any, download: bool) -> str:
        """Find and check its pretrained weights, and return their fingerprint."""
        return ""

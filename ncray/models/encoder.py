"""What every encoder provides."""

from typing import Any, ClassVar

from torch import nn

from ncray.core.options import Component


class Encoder(Component, nn.Module):
    """Built as `Encoder(options, image_size)`. Maps n × 3 × size × size images to n × `width` features."""

    width: int
    takes: ClassVar[str] = "image"  # This is the kind of `InputSpec` that it can encode.
    batch_norm: ClassVar[bool] = True  # With batch norm or dropout, the number of workers matters.

    @classmethod
    def prepare(cls, options: Any, download: bool) -> str:
        """Find and check its pretrained weights, and return their fingerprint."""
        return ""

    @classmethod
    def check_size(cls, options: Any, image_size: int) -> None:
        """Raise `InputError` if it cannot take such images."""

    @classmethod
    def own_input(cls, options: Any) -> dict[str, Any]:
        """The settings of `train:` that replace the recipe's, though not the sweep's."""
        return {}

"""What every encoder provides."""

from typing import Any, ClassVar

from torch import nn

from ncray.core.options import Component


class Encoder(Component, nn.Module):
    """Built as `Encoder(options, image_size)`. Maps n × 3 × size × size images to n × `width` features."""

    width: int
    takes: ClassVar[str] = "image"  # The kind of `InputSpec` that the encoder can take.
    batch_norm: ClassVar[bool] = True  # True with batch norm or dropout: the number of workers then matters.

    @classmethod
    def prepare(cls, options: Any, download: bool) -> str:
        """Find and check the pretrained weights, and return their fingerprint. It is empty without any."""
        return ""

    @classmethod
    def check_size(cls, options: Any, image_size: int) -> None:
        """Raise `InputError` if the encoder cannot take images of this size."""

    @classmethod
    def own_input(cls, options: Any) -> dict[str, Any]:
        """The `train:` settings for this encoder's input. They override the recipe, but not the sweep."""
        return {}

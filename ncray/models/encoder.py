"""What every encoder provides."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from ncray.core.options import Component


class Encoder(Component, nn.Module):
    """Built as `Encoder(options, image_size)`. Maps n × 3 × size × size images to n × `width` features."""

    width: int
    takes: ClassVar[str] = "image"  # The kind of `InputSpec` that the encoder can take.
    batch_norm: ClassVar[bool] = True  # True with batch norm or dropout: the number of workers then matters.
    # The submodules whose outputs `metrics.layers` measures, by name and from the input on.
    feature_layers: Sequence[str] = ()

    def pooled(self, layer: str, output: Tensor) -> Tensor:
        """A layer's output as n × d features: the mean over a map's height and width, or over tokens."""
        if output.ndim > 3:
            return output.flatten(2).mean(2)
        return output.mean(1) if output.ndim == 3 else output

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

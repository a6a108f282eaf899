"""What every encoder provides."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from ncray.core.options import Component, ComponentConfig
from ncray.data.splits import Data


class Encoder(Component, nn.Module):
    """Built as `Encoder(options, size)`. Maps a batch of inputs to n × `width` features.

    Images are n × 3 × size × size, and vectors n × size. Texts are bytes, which `texts_of` reads.
    """

    width: int
    takes: ClassVar[tuple[str, ...]] = ("image",)  # The kinds of input that the encoder can take.
    has_weights: ClassVar[bool] = True
    # True if the encoder cannot be built without its files. Frozen, it then saves no copy of their weights.
    rereads_its_files: ClassVar[bool] = False
    batch_norm: ClassVar[bool] = True  # True with batch norm or dropout: the number of workers then matters.
    # The submodules whose outputs `metrics.layers` measures, by name and from the input on.
    feature_layers: Sequence[str] = ()

    @classmethod
    def built(cls, options: Any, size: int, kind: str) -> Self:
        """Make the encoder for inputs of this size and kind."""
        return cls(options, size)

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

    @classmethod
    def own_training(cls, is_frozen: bool) -> dict[str, Any]:
        """The `train:` settings that suit this encoder, where neither the recipe nor the sweep gives them."""
        return {}

    @classmethod
    def is_pretrained(cls, entry: ComponentConfig) -> bool:
        return bool(entry.get("pretrained"))

    @classmethod
    def caveats_on(cls, options: Any, data: Data) -> list[str]:
        """What a reader of any score must know about how the encoder reads this data."""
        return []


class Wrapper(Encoder):
    """Holds another encoder, and changes what is trained."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder, self.width = encoder, encoder.width

    def fixed_layers(self) -> set[nn.Module]:
        """The layers that this wrapper keeps from training."""
        return set()

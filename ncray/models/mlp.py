"""The multi-layer perceptron of the Colored MNIST papers."""

from itertools import pairwise

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ncray.core.options import Options as BaseOptions
from ncray.models.encoder import Encoder


class Mlp(Encoder):
    """Linear layers, each followed by a ReLU. The last one's output is the feature."""

    name = "mlp"
    batch_norm = False

    class Options(BaseOptions):
        widths: tuple[PositiveInt, ...] = Field((100, 100, 100), min_length=1)

    def __init__(self, options: Options, image_size: int) -> None:
        super().__init__()
        self.width = options.widths[-1]
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise((3 * image_size**2, *options.widths)):
            self.layers.extend([nn.Linear(inputs, outputs), nn.ReLU(inplace=True)])
        self.feature_layers = [f"layers.{place}" for place in range(1, len(self.layers), 2)]

    def forward(self, images: Tensor) -> Tensor:
        # Flattening in channels-last order, as the images are stored, avoids a copy.
        return self.layers(images.permute(0, 2, 3, 1).flatten(1))

"""The three-layer network of DPR (Han et al., NeurIPS 2024) for Colored MNIST."""

from typing import Any

from torch import Tensor, nn

from ncray.core.errors import InputError
from ncray.core.options import Options
from ncray.models.encoder import BuiltIn

_LEAST_SIZE = 25


class Cnn(BuiltIn):
    """Three convolutions with batch norm and dropout, for 28-pixel images, with 64 features."""

    name = "cnn"
    width = 64

    def __init__(self, options: Options, image_size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 8, 4), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Dropout(), nn.AvgPool2d(2)),
            *(nn.Conv2d(8, 32, 4), nn.BatchNorm2d(32), nn.ReLU(inplace=True), nn.Dropout(), nn.AvgPool2d(2)),
            *(nn.Conv2d(32, 64, 4), nn.ReLU(inplace=True), nn.BatchNorm2d(64), nn.Dropout()),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images).mean(dim=(2, 3))

    @classmethod
    def check_size(cls, options: Any, image_size: int) -> None:
        if image_size < _LEAST_SIZE:
            raise InputError(
                f"model cnn needs a train.image_size of at least {_LEAST_SIZE}, got {image_size}"
            )

"""The three-layer network of DPR (Han et al., NeurIPS 2024) for Colored MNIST."""

from typing import Any

import torch
from torch import Tensor, nn

from ncray.core.errors import InputError
from ncray.core.options import Options
from ncray.models.encoder import Encoder

_LEAST_SIZE = 25


class _Dropout(nn.Dropout):
    """Dropout of one half, made faster on a CPU by cutting eight mask values from each random draw.

    There, torch's masks would take half of a training step.
    """

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cuda or not self.training or self.p != 0.5:
            return super().forward(input)
        draws = torch.empty(input.numel() // 8, dtype=torch.int64).random_(-(2**63), None)
        zero_or_two_nhwc = (draws.view(torch.uint8) & 2).view(input.permute(0, 2, 3, 1).shape)
        return input * zero_or_two_nhwc.to(input.dtype).permute(0, 3, 1, 2)


class Cnn(Encoder):
    """Three convolutions with batch norm and dropout, for 28-pixel images, with 64 features."""

    name = "cnn"
    width = 64
    feature_layers = ("layers.4", "layers.9", "layers.13")  # The end of each convolution's block.

    def __init__(self, options: Options, image_size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 8, 4), nn.BatchNorm2d(8), nn.ReLU(inplace=True), _Dropout(), nn.AvgPool2d(2)),
            *(nn.Conv2d(8, 32, 4), nn.BatchNorm2d(32), nn.ReLU(inplace=True), _Dropout(), nn.AvgPool2d(2)),
            *(nn.Conv2d(32, 64, 4), nn.ReLU(inplace=True), nn.BatchNorm2d(64), _Dropout()),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images).mean(dim=(2, 3))

    @classmethod
    def check_size(cls, options: Any, image_size: int) -> None:
        if image_size < _LEAST_SIZE:
            raise InputError(
                f"model cnn needs a train.image_size of at least {_LEAST_SIZE}, got {image_size}"
            )

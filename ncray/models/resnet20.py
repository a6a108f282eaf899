"""The CIFAR ResNet of He et al. (CVPR 2016), which torchvision lacks."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from ncray.core.options import Options
from ncray.models.encoder import Encoder


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.padding = (outputs - inputs) // 2
        first = _convolution(inputs, outputs, stride=2 if self.padding else 1)
        self.residual = nn.Sequential(first, nn.ReLU(inplace=True), _convolution(outputs, outputs))

    def forward(self, maps: Tensor) -> Tensor:
        shortcut = maps
        if self.padding:  # The shortcut takes every second pixel, and pads the new channels with zeros.
            shortcut = functional.pad(maps[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))
        return functional.relu(self.residual(maps) + shortcut)


class ResNet20(Encoder):
    """ResNet-20 for 32-pixel images, with 64 features."""

    name = "resnet20"
    width = 64
    feature_layers = ("layers.1", "layers.4", "layers.7", "layers.10")  # The stem, and the three stages.

    def __init__(self, options: Options, image_size: int) -> None:
        super().__init__()
        channels = (16, 16, 16, 16, 32, 32, 32, 64, 64, 64)
        blocks = (_Block(inputs, outputs) for inputs, outputs in pairwise(channels))
        self.layers = nn.Sequential(_convolution(3, 16), nn.ReLU(inplace=True), *blocks)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images).mean(dim=(2, 3))

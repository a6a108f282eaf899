"""torchvision's ResNets (He et al., CVPR 2016), without their head."""

from torch import Tensor, nn

from ncray import _options
from ncray.models.encoder import Encoder


class _ResNet(Encoder):
    class Options(_options.Options):
        small_stem: bool = False
        """A 3×3 stride-1 convolution and no pooling, for images of 64 pixels or fewer."""
        zero_init_residual: bool = False

    def __init__(self, options: Options, image_size: int) -> None:
        from torchvision.models import get_model  # slow to import

        super().__init__()
        self.net = get_model(self.name, weights=None, zero_init_residual=options.zero_init_residual)
        self.width = self.net.fc.in_features
        self.net.fc = nn.Identity()
        if options.small_stem:
            self.net.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
            nn.init.kaiming_normal_(self.net.conv1.weight, mode="fan_out", nonlinearity="relu")
            self.net.maxpool = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)


class ResNet18(_ResNet):
    """ResNet-18, with 512 features."""

    name = "resnet18"


class ResNet34(_ResNet):
    """ResNet-34, with 512 features. Used when a recipe names no model."""

    name = "resnet34"


class ResNet50(_ResNet):
    """ResNet-50, with 2,048 features."""

    name = "resnet50"

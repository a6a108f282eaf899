"""torchvision's ResNets (He et al., CVPR 2016), without their head."""

from typing import Any

from torch import Tensor, fx, nn
from torch.nn import functional

from ncray.core.files import file_digest
from ncray.core.options import ComponentConfig, optional
from ncray.core.options import Options as BaseOptions
from ncray.models.encoder import Encoder
from ncray.models.weights import pretrained
from ncray.models.weights.files import read_weights


@fx.wrap  # Or torch.fx, and so torchvision's feature extractor, could not trace the branch.
def _convolve(maps: Tensor, weight: Tensor, stride: int) -> Tensor:
    if maps.is_cpu and maps.size(2) == 1 and maps.size(3) == 1:
        # Indexed with the channels last, as the weights are stored, or the gradient must be copied over.
        centres = weight.permute(0, 2, 3, 1).flatten(1, 2)[:, 4]
        return functional.linear(maps.flatten(1), centres)[:, :, None, None]
    return functional.conv2d(maps, weight, stride=stride, padding=1)


class _Convolution(nn.Conv2d):
    """A padded 3×3 convolution that skips its padding on a map of one pixel.

    Small images shrink to one pixel before a ResNet's last stage, which has most of the weights. Only each
    kernel's centre then meets the map, and a CPU would spend half of a step on multiplying the rest by zero.
    """

    def forward(self, maps: Tensor) -> Tensor:
        return _convolve(maps, self.weight, self.stride[0])


class _ResNet(Encoder):
    feature_layers = ("net.relu", "net.layer1", "net.layer2", "net.layer3", "net.layer4")

    class Options(BaseOptions):
        small_stem: bool = False  # A 3×3 first layer without pooling, for up to 64 pixels.
        zero_init_residual: bool = False
        pretrained: str | None = None  # torchvision's name for the weights, or a file.
        network: str | None = optional()  # The key of one network, if that file holds several.

    def __init__(self, options: Options, image_size: int) -> None:
        super().__init__()
        self.net = self._headless(options)
        self.width = self.net.inplanes
        if options.small_stem:
            self.net.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
            nn.init.kaiming_normal_(self.net.conv1.weight, mode="fan_out", nonlinearity="relu")
            self.net.maxpool = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)

    @classmethod
    def _headless(cls, options: Options) -> Any:
        from torchvision.models import get_model  # Slow to import.

        net = get_model(cls.name, weights=None, zero_init_residual=options.zero_init_residual)
        net.fc = nn.Identity()
        for layer in net.modules():
            if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
                layer.__class__ = _Convolution  # A new layer would draw other initial weights.
        if options.pretrained:
            path = pretrained.weights_file(cls.name, options.pretrained, download=True)
            net.load_state_dict(read_weights(path, net.state_dict(), options.network))
        return net

    @classmethod
    def prepare(cls, options: Options, download: bool) -> str:
        if not options.pretrained:
            return ""
        path = pretrained.weights_file(cls.name, options.pretrained, download)
        cls._headless(options)  # Building the network refuses unfitting weights before any training.
        return file_digest(path)

    @classmethod
    def own_input(cls, options: Options) -> dict[str, Any]:
        """ImageNet's input settings, for torchvision's weights only. A file does not say what it expects."""
        is_imagenet = options.pretrained and pretrained.is_name(options.pretrained)
        return {"input_scale": 1.0, "normalize": "imagenet"} if is_imagenet else {}

    @classmethod
    def user_paths(cls, entry: ComponentConfig) -> dict[str, str]:
        given = entry["pretrained"]
        return {"pretrained": given} if given and not pretrained.is_name(given) else {}


class ResNet18(_ResNet):
    """ResNet-18, with 512 features."""

    name = "resnet18"


class ResNet34(_ResNet):
    """ResNet-34, with 512 features. Used when a recipe names no model."""

    name = "resnet34"


class ResNet50(_ResNet):
    """ResNet-50, with 2,048 features."""

    name = "resnet50"

import pytest
import torch

from ncray.models import MODELS


def build(name, size=32, **options):
    return MODELS.build({"name": name, **options}, size)


@pytest.mark.parametrize(
    ("name", "width", "parameters"),
    [
        ("resnet18", 512, 11_176_512),
        ("resnet34", 512, 21_284_672),
        ("resnet50", 2048, 23_508_032),
        ("resnet20", 64, 269_072),
        ("mlp", 100, 327_500),
    ],
)
def test_encoders_have_their_published_size(name, width, parameters):
    encoder = build(name).eval()
    assert encoder.width == width
    assert sum(parameter.numel() for parameter in encoder.parameters()) == parameters
    assert encoder(torch.rand(2, 3, 32, 32)).shape == (2, width)
    assert encoder(torch.rand(0, 3, 32, 32)).shape == (0, width)
    assert encoder.batch_norm == any(isinstance(layer, torch.nn.BatchNorm2d) for layer in encoder.modules())


@pytest.mark.parametrize(("small_stem", "side"), [(False, 1), (True, 4)])
def test_the_small_stem_keeps_resolution(small_stem, side):
    encoder, shapes = build("resnet18", small_stem=small_stem), []
    encoder.net.layer4.register_forward_hook(lambda layer, inputs, maps: shapes.append(maps.shape[-1]))
    encoder(torch.rand(2, 3, 32, 32))
    assert shapes == [side]


def test_residuals_can_start_at_zero():
    assert not build("resnet18", zero_init_residual=True).net.layer1[0].bn2.weight.any()

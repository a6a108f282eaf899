"""Encoders, which map images to features. Heads belong to the methods. To add a model, list it here."""

from ncray.core.options import Registry
from ncray.models.encoder import Encoder
from ncray.models.mlp import Mlp
from ncray.models.resnet import ResNet18, ResNet34, ResNet50
from ncray.models.resnet20 import ResNet20

MODELS = Registry[Encoder]("model", ResNet34, ResNet18, ResNet50, ResNet20, Mlp)

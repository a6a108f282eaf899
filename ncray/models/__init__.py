"""Encoders, which map inputs to features. Heads belong to the methods. To add a model, list it here."""

from ncray.models.cnn import Cnn
from ncray.models.mlp import Identity, Mlp
from ncray.models.registry import Models
from ncray.models.resnet import ResNet18, ResNet34, ResNet50
from ncray.models.resnet20 import ResNet20
from ncray.models.timm_model import Timm
from ncray.models.transformer import Transformer

MODELS = Models("model", ResNet34, ResNet18, ResNet50, ResNet20, Mlp, Cnn, Timm, Identity, Transformer)

"""ResNet, Inception and RC networks by name, as classifiers and as the backbones of a detector."""

from backbones.base import Backbone, Stage
from backbones.counting import count
from backbones.registry import create, names, register
from backbones.renaming import native_keys
from backbones.units import ConvUnit
from backbones.weights import Transfer, identify, load_weights

__all__ = [
    "Backbone",
    "ConvUnit",
    "Stage",
    "Transfer",
    "count",
    "create",
    "identify",
    "load_weights",
    "names",
    "native_keys",
    "register",
]

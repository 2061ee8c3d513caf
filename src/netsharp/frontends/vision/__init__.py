"""The built-in image networks. Each takes pixels from 0 to 255, a channel at a time, in one flat row."""

from netsharp.frontends.vision.cnn import cnn_trunk
from netsharp.frontends.vision.resnet import RESNET18_SHAPES, resnet18, resnet18_trunk

__all__ = ["RESNET18_SHAPES", "cnn_trunk", "resnet18", "resnet18_trunk"]

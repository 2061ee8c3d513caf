"""A graph as ONNX: `lower` turns its nodes into values, and `model_proto` writes those."""

from netsharp.backends.onnx.lowering import lower
from netsharp.backends.onnx.values import Value
from netsharp.backends.onnx.writer import model_proto

__all__ = ["Value", "lower", "model_proto"]

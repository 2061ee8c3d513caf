"""ONNX files as graphs.

`files.py` reads one. `lowering.py` takes its operators through the table in `rules.py`, which `operators/`
fills, to the graph of a single example, where every shape is a plain number. `layouts.py` finds which axes
are the batch, and `network.py` then makes the graph of any number of rows.
"""

from netsharp.frontends.onnx.module import OnnxModule
from netsharp.frontends.onnx.network import OnnxNetwork

__all__ = ["OnnxModule", "OnnxNetwork"]

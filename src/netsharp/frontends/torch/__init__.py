"""PyTorch's modules, as functions that `nn` can trace.

`capture.py` exports a live module, and `archive.py` reads a .pt2 file. Both give a `Program` of ATen's
operations, which `interpreter.py` runs on traced tensors by the table in `rules/`. Only capturing needs
PyTorch.
"""

"""Shim: run data_imports"""

# ruff: noqa
# fmt: off
from netsharp.data.columns.heuristics import *
columns_for = columns_with_origins

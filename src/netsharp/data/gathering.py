"""Shim: run data_imports"""

# ruff: noqa
# fmt: off
from netsharp.data.columns.passes import *
gather, stream = read_table, stream_table

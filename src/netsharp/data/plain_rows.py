"""Shim: run data_imports"""

# ruff: noqa
# fmt: off
from netsharp.data.columns.plain_rows import *

"""Shim: run data_imports"""

# ruff: noqa
# fmt: off
from netsharp.data.formats.arrays import *

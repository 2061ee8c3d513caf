"""Shim: run data_imports"""

# ruff: noqa
# fmt: off
from netsharp.data.spool import *
room_for = allocate

"""Shim: run data_imports"""

# ruff: noqa
# fmt: off
from netsharp.data.formats.csv import *

import sys
sys.modules[__name__] = sys.modules['netsharp.data.formats.csv']

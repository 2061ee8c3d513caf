"""Shim: run data_imports"""

# ruff: noqa
# fmt: off
from netsharp.data.formats.file import *
from typing import Any
def unpacked(path: Any, origin: str, member: Any, is_bounded: bool) -> Any:
    return DataFile(path, origin, member).open(is_bounded)

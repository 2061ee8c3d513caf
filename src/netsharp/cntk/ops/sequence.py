"""CNTK's operations on sequences, each of which says that it is not supported."""

from typing import Any

from netsharp.cntk.errors import recurrent


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return recurrent(f"sequence.{name}")

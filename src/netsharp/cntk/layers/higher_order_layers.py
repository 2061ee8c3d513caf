"""Layers that are made of other layers."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from netsharp.cntk.core.functions import Function, block, chain
from netsharp.cntk.errors import call_error
from netsharp.cntk.variables import placeholder

__all__ = ["For", "ResNetBlock", "Sequential", "identity"]

identity = block(placeholder(name="x"), "Keep")


def Sequential(layers: Any, name: str = "") -> Function:
    """Chain a list of layers, which may nest.

    The layers of a tuple all take the same input, and the next layer takes all their outputs.
    """
    if callable(name):
        raise call_error("Sequential takes its layers in one list, as in Sequential([f, g])")
    return chain(layers if isinstance(layers, list) else [layers], name)


def For(what_range: Iterable[Any], constructor: Callable[..., Any], name: str = "") -> Function:
    """Chain one layer for each item. `constructor` makes it, and may take the item as its argument."""
    takes_item = bool(inspect.signature(constructor).parameters)
    return chain([constructor(item) if takes_item else constructor() for item in what_range], name)


def ResNetBlock(f: Callable[..., Any], name: str = "") -> Function:
    x = placeholder(name="x")
    return block(f(x) + x, "ResNetBlock", name)

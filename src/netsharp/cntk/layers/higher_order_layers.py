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
    """Lists may nest. The layers of a tuple all take the same input, and the next takes all their outputs."""
    if callable(name):
        raise call_error("Sequential takes its layers in one list, as in Sequential([f, g])")
    return chain(layers if isinstance(layers, list) else [layers], name)


def For(what_range: Iterable[Any], constructor: Callable[..., Any], name: str = "") -> Function:
    """`constructor` makes a layer, from the item or from nothing."""
    takes_item = bool(inspect.signature(constructor).parameters)
    return chain([constructor(item) if takes_item else constructor() for item in what_range], name)


def ResNetBlock(f: Callable[..., Any], name: str = "") -> Function:
    x = placeholder(name="x")
    return block(f(x) + x, "ResNetBlock", name)

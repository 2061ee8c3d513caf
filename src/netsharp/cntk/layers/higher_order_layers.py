"""Layers that are made of other layers."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from netsharp.cntk.composing import block, chained
from netsharp.cntk.function import Function
from netsharp.cntk.mistakes import users_line
from netsharp.cntk.variables import placeholder
from netsharp.errors import NetsharpError

identity = block(placeholder(name="x"), "Keep")


def Sequential(layers: Any, name: str = "") -> Function:
    """Lists may nest. The layers of a tuple all take the same input, and the next takes all their outputs."""
    if callable(name):
        raise NetsharpError(
            f"{users_line()}: Sequential takes its layers in one list, as in Sequential([f, g])"
        )
    return chained(layers if isinstance(layers, list) else [layers], name)


def For(what_range: Iterable[Any], constructor: Callable[..., Any], name: str = "") -> Function:
    """`constructor` makes a layer, from the item or from nothing."""
    takes_item = bool(inspect.signature(constructor).parameters)
    return chained([constructor(item) if takes_item else constructor() for item in what_range], name)


def ResNetBlock(f: Callable[..., Any], name: str = "") -> Function:
    x = placeholder(name="x")
    return block(f(x) + x, "ResNetBlock", name)

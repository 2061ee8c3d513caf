"""Layers that are made of other layers."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from netsharp.cntk.core.functions import Function, block, chain
from netsharp.cntk.errors import call_error
from netsharp.cntk.variables import Variable, placeholder

__all__ = ["For", "ResNetBlock", "Sequential", "SequentialClique", "identity"]

identity = block(placeholder(name="x"), "Keep")


def Sequential(layers: Any, name: str = "") -> Function:
    """Chain a list of layers, which may nest.

    The layers of a tuple all take the same input, or one each of several. The next layer takes all their
    outputs.
    """
    if callable(name):
        raise call_error("Sequential takes its layers in one list, as in Sequential([f, g])")
    return chain(layers if isinstance(layers, list) else [layers], name)


def For(what_range: Iterable[Any], constructor: Callable[..., Any], name: str = "") -> Function:
    """Chain one layer for each item. `constructor` makes it, and may take the item as its argument."""
    takes_item = bool(inspect.signature(constructor).parameters)
    return chain([constructor(item) if takes_item else constructor() for item in what_range], name)


def SequentialClique(functions: Iterable[Callable[..., Any]], name: str = "") -> Function:
    """Chain layers so that each takes the sum of the input and of all the outputs before it."""
    output: Variable = placeholder(name="x")
    total = output
    for function in functions:
        output = function(total)
        total = total + output
    return block(output, "SequentialClique", name)


def ResNetBlock(f: Callable[..., Any], name: str = "") -> Function:
    x = placeholder(name="x")
    return block(f(x) + x, "ResNetBlock", name)

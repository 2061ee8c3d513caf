"""Which values a setting may have."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from netsharp.errors import NetsharpError

Rule: TypeAlias = tuple[Callable[[Any], bool], str]
"""The test, and what it asks for in words."""
_NO_DEFAULT = object()


def check_rules(settings: object, rules: Mapping[str, Rule]) -> None:
    """A default needs no check, so None is allowed where it is the default."""
    for name, (is_valid, expected) in rules.items():
        value = getattr(settings, name)
        if not (value is getattr(type(settings), name, _NO_DEFAULT) or is_valid(value)):
            raise NetsharpError(f"{name} must be {expected}, not {value!r:.60}")


def alternatives(names: tuple[str, ...]) -> str:
    return " or ".join(f'"{name}"' for name in names)


def is_whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def is_real(value: Any, below: float = 1e38, least: float = 0) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and least <= float(value) < below


def one_of(names: tuple[str, ...]) -> Rule:
    return lambda value: isinstance(value, str) and value in names, alternatives(names)


COUNT: Rule = (lambda value: is_whole(value, 1), "a whole number, 1 or more")
POSITIVE: Rule = (lambda value: is_real(value) and value > 1e-37, "a positive number")
SWITCH: Rule = (lambda value: isinstance(value, bool | np.bool_), "True or False")

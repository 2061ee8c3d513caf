"""Defaults for the layers that are made inside a `with` block."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from netsharp.cntk.variables import as_list, check_dtype


class _Default:
    def __repr__(self) -> str:
        return "DEFAULT"


DEFAULT: Any = _Default()
"""Marks an argument that was left out, so that `default_options` may supply it."""

_Scope = tuple[list[Any] | None, Mapping[str, Any]]
_scopes: ContextVar[tuple[_Scope, ...]] = ContextVar("scopes", default=())


@contextmanager
def default_options_for(functions: Any, **options: Any) -> Iterator[None]:
    """Set defaults for the given kinds of layer, or with None for all layers."""
    check_dtype(options.get("dtype"))
    kinds = None if functions is None else as_list(functions)
    token = _scopes.set((*_scopes.get(), (kinds, options)))
    try:
        yield
    finally:
        _scopes.reset(token)


def default_options(**options: Any) -> Any:
    return default_options_for(None, **options)


def option(layer: Callable[..., Any], name: str, given: Any, otherwise: Any) -> Any:
    """The value given, or else the innermost default for this kind of layer, or else `otherwise`."""
    if given is not DEFAULT:
        return given
    scopes = (options for kinds, options in reversed(_scopes.get()) if kinds is None or layer in kinds)
    return next((options[name] for options in scopes if name in options), otherwise)

"""Defaults for the layers that are made inside a `with` block."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

from netsharp.cntk.arguments import as_list, check_dtype

_Layer = TypeVar("_Layer", bound=Callable[..., Any])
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


def defaults_for(layer: Callable[..., Any]) -> dict[str, Any]:
    """The defaults that are in force for this kind of layer. An inner block overrides an outer one."""
    scopes = (options for kinds, options in _scopes.get() if kinds is None or layer in kinds)
    return {name: value for options in scopes for name, value in options.items()}


def takes_defaults(*names: str) -> Callable[[_Layer], _Layer]:
    """A decorator that lets `default_options` supply these arguments of a layer where a call has none."""

    def decorate(make: _Layer) -> _Layer:
        parameters = list(inspect.signature(make).parameters)

        @wraps(make)
        def layer(*arguments: Any, **named: Any) -> Any:
            left_out = set(names) - set(parameters[: len(arguments)])
            defaults = {name: value for name, value in defaults_for(layer).items() if name in left_out}
            return make(*arguments, **defaults | named)

        return cast(_Layer, layer)

    return decorate

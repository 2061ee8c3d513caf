"""Finds what PyTorch would do on every call, but an export records once or not at all.

Compiling such code would quietly train something else, so it is refused.
"""

import inspect
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from netsharp.frontends.torch.program import UnsupportedError
from netsharp.graph.node import topological_order


def refuse_gradient_hooks(module: torch.nn.Module, tensors: Iterable[torch.Tensor]) -> None:
    for part in module.modules():
        if part._backward_hooks or part._backward_pre_hooks:
            raise UnsupportedError(
                f"{type(part).__name__} has a backward hook, which a compiled step cannot call"
            )
    if any(x._backward_hooks or x._post_accumulate_grad_hooks for x in tensors):
        raise UnsupportedError("a parameter has a hook on its gradient, which a compiled step cannot call")


def refuse_custom_gradients(results: Iterable[torch.Tensor]) -> None:
    """An export goes through the `forward` of an `autograd.Function`, and forgets its `backward`."""
    roots = [x.grad_fn for x in results if x.grad_fn]
    for node in topological_order(roots, lambda node: [x for x, _ in node.next_functions if x]):
        if kind := getattr(node, "_forward_cls", None):
            code = inspect.unwrap(kind.backward).__code__
            raise UnsupportedError(
                f"cannot compile {kind.__name__}, at {code.co_filename}:{code.co_firstlineno}: it has a "
                "`backward` of its own. Say the same with detach(), as in `x + (x.round() - x).detach()`"
            )


@contextmanager
def no_other_randomness() -> Iterator[None]:
    def states() -> dict[str, Any]:
        return {"Python's random": random.getstate(), "numpy.random": repr(np.random.get_state(legacy=False))}

    before = states()
    yield
    for name, state in states().items():
        if state != before[name]:
            raise UnsupportedError(
                f"the code draws from {name}, and a compiled call would repeat one draw; use torch.rand, "
                "with torch.where in place of `if`"
            )


@contextmanager
def attributes_restored(module: torch.nn.Module) -> Iterator[None]:
    """Keeps the export's stand-ins for tensors out of the user's modules."""
    saved = [(vars(part), dict(vars(part))) for part in module.modules()]
    try:
        yield
    finally:
        for attributes, old in saved:
            attributes.clear()
            attributes.update(old)


@contextmanager
def carried_attributes(module: torch.nn.Module) -> Iterator[list[str]]:
    """Gives the attributes of the user's own modules that the block read, and then changed."""
    parts = {id(x): x for x in module.modules() if not type(x).__module__.startswith("torch.nn.")}
    before = {key: dict(vars(part)) for key, part in parts.items()}
    read: dict[tuple[int, str], Any] = {}

    def watching(get: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
        def watch(part: Any, name: str) -> Any:
            value = get(part, name)
            if before.get(id(part), {}).get(name, before) is value:
                read[id(part), name] = value
            return value

        return watch

    carried: list[str] = []
    with ExitStack() as stack:
        for kind in {type(part) for part in parts.values()}:
            stack.enter_context(patch.object(kind, "__getattribute__", watching(kind.__getattribute__)))
        yield carried
    for (key, name), old in read.items():
        new = vars(parts[key]).get(name)
        if not (
            new is old
            or (isinstance(new, int | float | str | torch.SymInt | torch.Size) and str(new) == str(old))
        ):
            carried.append(f"{type(parts[key]).__name__}.{name}")

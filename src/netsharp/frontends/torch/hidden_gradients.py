"""Finds what changes PyTorch's gradients, but leaves no mark on an export.

Compiling such code would quietly train something else, so it is refused.
"""

import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from netsharp.frontends.torch.program import UnsupportedError, calling_line
from netsharp.graph.node import topological_order

_TENSOR: Any = torch.Tensor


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


class AutogradWatch(TorchFunctionMode):
    """Refuses the calls that steer autograd from inside the function."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _TENSOR.register_hook:
            raise _refusal("register_hook", "a compiled step cannot call a hook on a gradient")
        if func in (torch.autograd.grad, torch.autograd.backward, _TENSOR.backward):
            raise _refusal(func.__name__, "the only gradient that a compiled step takes is that of the loss")
        if func in (_TENSOR.requires_grad_, _TENSOR.requires_grad.__set__):
            x, wanted = args[0], args[1] if args[1:] else (kwargs or {}).get("requires_grad", True)
            if isinstance(x, torch.nn.Parameter) and x.requires_grad != wanted:
                raise _refusal("a change of requires_grad", "make it between two steps, or use detach()")
        return func(*args, **kwargs or {})


def _refusal(what: str, reason: str) -> UnsupportedError:
    return UnsupportedError(f"cannot compile {what}, called at {calling_line()}: {reason}")

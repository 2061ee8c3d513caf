"""Running a step through `torch.compile`, or as it is where that fails."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

from netsharp.backends.pytorch.loops import BODY
from netsharp.graph import Node, Program
from netsharp.graph.composite import expand_composites
from netsharp.graph.elementwise import Cast, Elementwise
from netsharp.graph.layout import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from netsharp.graph.simplify import simplify

_VIEWS = (Reshape, Transpose, Slice, Broadcast)
_OPTIONS: dict[str, Any] = {
    # Otherwise the compiler times several orders for each sum, and keeps the one that happened to win.
    "deterministic": True,
    # Triton's usual quotient is approximate, so the floor of a whole one could be one too small.
    "eager_numerics.division_rounding": True,
}


def can_fuse(program: Program) -> bool:
    """Whether the step is safe to compile. It is not if state is copied or transposed, as by `assign`.

    The compiler drops the copies that keep an old value, and then overwrites it before its last read. No
    optimiser does that.
    """
    updates = program.transformed(lambda roots: simplify(expand_composites(roots))).updates
    changing = {old.op for old in updates}
    return not any(
        _copied(new).op in changing - {old.op} or _reads_transposed(new, old) for old, new in updates.items()
    )


def _copied(node: Node) -> Node:
    while isinstance(node.op, _VIEWS) or node.op == Elementwise("stop_gradient"):
        (node,) = node.operands
    return node


def _reads_transposed(new: Node, old: Node) -> bool:
    """Whether the new value reads the old one transposed, with no sum in between that would be stored."""
    pending, seen = [(new, False)], set()
    while pending:
        node, is_transposed = way = pending.pop()
        if is_transposed and node.op == old.op:
            return True
        if way not in seen and isinstance(node.op, (*_VIEWS, Pad, Concat, Elementwise, Cast)):
            seen.add(way)
            pending += [(x, is_transposed or isinstance(node.op, Transpose)) for x in node.operands]
    return False


def fused(module: torch.nn.Module, is_ragged: bool) -> Callable[..., list[torch.Tensor]]:
    """Compiles a step, or else only its loops' bodies, since the compiler would unroll the loops."""
    if not any(hasattr(child, BODY) for child in module.children()):
        return _Compiled(module, is_ragged)
    twin = deepcopy(module, {id(state): state for state in module.buffers()})
    for loop in twin.children():
        vars(loop)[BODY] = _Compiled(getattr(loop, BODY), is_ragged)
    return twin


class _Compiled:
    """A compiled module that falls back to the plain one, since only trying tells if Triton can run here."""

    def __init__(self, module: torch.nn.Module, is_ragged: bool) -> None:
        self._module = module
        self._step: Callable[..., list[torch.Tensor]] = torch.compile(
            module, fullgraph=True, dynamic=is_ragged, options=_OPTIONS
        )

    def __call__(self, *batch: Any) -> list[torch.Tensor]:
        try:
            return self._step(*batch)
        except (TorchDynamoException, FailOnRecompileLimitHit) as error:  # raised before any of it runs
            cause = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
            warnings.warn(f"torch.compile failed, so training is slower: {cause:.300}", stacklevel=1)
            self._step = self._module
            return self(*batch)

"""Turns the FX graph of an export into a `Program`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from operator import getitem
from typing import Any

import torch
from torch import fx
from torch._decomp import core_aten_decompositions, decomposition_table
from torch.fx.experimental.proxy_tensor import make_fx

from netsharp.frontends.torch.program import Layout, Name, Operation, Program, operation_name, users_line
from netsharp.frontends.torch.rules import RULES
from netsharp.nn.tracing import found

_DEEPEST_DECOMPOSITION = 8


def program_of(graph: fx.Graph, rows: int) -> tuple[Program, list[Name]]:
    """Gives the program, and the names of its weights and inputs in the graph's order."""
    converter = _Converter(rows)
    names = [converter.new_name(node.meta["val"]) for node in graph.find_nodes(op="placeholder")]
    converter.program.outputs = converter.inline(graph, names, Operation("", (), {}, []))
    converter.program.prune()
    return converter.program, names


class _Converter:
    """Turns FX graphs into one flat program. An operation without a rule gives way to PyTorch's own parts."""

    def __init__(self, rows: int) -> None:
        self.program = Program(rows)
        self._numbers = count()

    def new_name(self, value: Any) -> Name:
        name = Name(str(next(self._numbers)))
        if isinstance(value, torch.Tensor):
            sizes, strides = (
                [x if isinstance(x, int) else x.node.hint for x in xs] for xs in (value.shape, value.stride())
            )
            if None not in sizes:
                self.program.layouts[name] = Layout(
                    tuple(sizes), tuple(strides), str(value.dtype).removeprefix("torch.")
                )
        return name

    def inline(self, graph: fx.Graph, arguments: Sequence[Any], caller: Operation, depth: int = 0) -> Any:
        """Appends a graph's operations, and gives its results."""
        values: dict[fx.Node, Any] = dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in graph.nodes:
            args, kwargs = fx.node.map_aggregate((node.args, node.kwargs), lambda x: _plain(x, values))
            args, kwargs = [list(x) if isinstance(x, list | tuple) else x for x in args], dict(kwargs)
            if node.op == "output":
                return args[0]
            if node.op == "get_attr":
                part = getattr(graph.owning_module, str(node.target))
                values[node] = part.item() if isinstance(part, torch.Tensor) and not part.ndim else part
            elif node.target is getitem:
                values[node] = args[0][args[1]]
            elif node.op == "call_function":
                line = users_line(node.meta.get("stack_trace") or "") or caller.line
                operation = replace(caller, name=_name_of(node.target), args=args, kwargs=kwargs, line=line)
                values[node] = self._added(node, operation, depth)
        raise AssertionError("an FX graph ends with its output")

    def _added(self, node: fx.Node, operation: Operation, depth: int) -> Any:
        if block := operation.block:
            return self.inline(block.graph.graph, block.arguments, block.caller, depth)
        if (
            operation.functional_name not in RULES
            and depth < _DEEPEST_DECOMPOSITION
            and (parts := _decomposed(node))
        ):
            operands = found([operation.args, operation.kwargs], Name)
            return self.inline(
                parts, operands, replace(operation, origin=operation.origin or operation.name), depth + 1
            )
        value = node.meta.get("val")
        results = list(map(self.new_name, value)) if isinstance(value, tuple | list) else self.new_name(value)
        self.program.operations.append(replace(operation, results=results))
        return results


def _name_of(target: Any) -> str:
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.__name__}"
    is_aten = isinstance(target, torch._ops.OpOverload)
    return operation_name(str(target) if is_aten else f"{target.__module__}.{target.__name__}")


def _plain(value: Any, values: dict[fx.Node, Any]) -> Any:
    if isinstance(value, fx.Node):
        return values[value]
    return (
        None if isinstance(value, torch.dtype | torch.device | torch.layout | torch.memory_format) else value
    )


def _decomposed(node: fx.Node) -> fx.Graph | None:
    """One operation as PyTorch defines it by others, if it does.

    Decomposing the whole program would be slower, and would lose `detach` and `no_grad`.
    """
    target = node.target
    if not isinstance(target, torch._ops.OpOverload):
        return None
    if target.namespace == "prims" or not (target._can_decompose() or target in _decompositions()):
        return None
    operands: list[Any] = []
    fx.node.map_arg((node.args, node.kwargs), lambda x: operands.append(x.meta["val"]))

    def call(*given: Any) -> Any:
        pending = iter(given)
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda _: next(pending))
        return target(*args, **kwargs)

    # Each operand is made a tensor of its own, so that one which is given twice has two names.
    operands = [x.detach() if isinstance(x, torch.Tensor) else x for x in operands]
    try:
        return make_fx(call, _decompositions(), "symbolic")(*operands).graph
    except Exception:  # such as a size that depends on the data
        return None


@cache
def _decompositions() -> dict[Any, Any]:
    table = decomposition_table | core_aten_decompositions()
    return {op: parts for op, parts in table.items() if _name_of(op).removesuffix("_") not in RULES}

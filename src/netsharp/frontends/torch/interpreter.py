"""Runs a `Program` on traced tensors. It keeps PyTorch's rules for views, writes in place and types."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

from netsharp import graph as g
from netsharp.errors import NetsharpError
from netsharp.frontends.torch import rearranging
from netsharp.frontends.torch.program import Name, Operation, Program, UnsupportedError
from netsharp.frontends.torch.rearranging import Interleaved, RowPlaces
from netsharp.frontends.torch.rules import RULES
from netsharp.frontends.torch.rules.layout import RESHAPES, VIEWS
from netsharp.frontends.torch.static import with_any_batch
from netsharp.graph import Node
from netsharp.graph.elementwise import Elementwise
from netsharp.graph.layout import Pad, Reshape, Slice, Transpose
from netsharp.graph.node import require, show_shape, with_rows
from netsharp.nn.context import GRADIENTS_FLOW, setting
from netsharp.nn.tensors import Tensor
from netsharp.nn.tracing import found, mapped

_MOST_VALUES = 2**31
_IGNORED = {"dtype", "device", "layout", "pin_memory", "memory_format", "non_blocking", "copy", "implicit"}
"""Keywords that change no value. Every result is given the type that PyTorch recorded for it."""
_CONVERSIONS = {"to", "type_as", "contiguous"}
_STOP_GRADIENT = Elementwise("stop_gradient")


@dataclass
class _Variable:
    """A tensor of PyTorch's, which a write changes for all its names and views."""

    value: Tensor
    base: "_Variable | None" = None
    """For a view, the variable that it shows."""
    view: Callable[[Tensor], Tensor] | None = None
    source: Node | None = None
    """For a view, the value of its base that `value` was made from."""

    def read(self) -> Tensor:
        if self.base and self.view and (base := self.base.read()).node is not self.source:
            self.value, self.source = self.view(base), base.node
        return self.value

    def write(self, new: Node, has_gradient: bool) -> None:
        old = self.read()
        if old.is_stored:
            old.copy_(Tensor(new))
        elif self.base:
            part = old.node
            while part is not self.source:
                has_gradient &= part.op != _STOP_GRADIENT
                new, part = _put_back(part, new), part.operands[0]
            self.base.write(new, has_gradient)
        else:
            if not has_gradient and new.dtype == "float32":
                # Autograd does not see such a write, so gradients go to the old value as before.
                new = g.stop_gradient(new) + (old.node - g.stop_gradient(old.node))
            self.value = Interleaved.like(old, new)


def _put_back(part: Node, new: Node) -> Node:
    """The operand of `part`, with `new` where `part` was taken from."""
    whole = part.operands[0]
    match part.op:
        case Slice(axis, start, stop):
            size, later = whole.shape[axis], len(whole.shape) - axis - 1
            places, spread = (
                g.reshape(g.iota(size), (size, *[1] * later)),
                g.pad(new, axis, start, size - stop),
            )
            return g.select((places >= start) & (places < stop), spread, whole)
        case Reshape() | Transpose() | Pad():
            (moved,) = part.op.gradient(part, new)
            assert moved is not None
            return moved
    require(part.op == _STOP_GRADIENT, "it writes to a view whose values overlap or are scattered")
    return new


def run(program: Program, inputs: Mapping[Name, Any]) -> Any:
    """The program's outputs, for these tensors as its inputs and weights. A `Tracer` must be active."""
    values = {name: _Variable(x) if isinstance(x, Tensor) else x for name, x in inputs.items()}
    used = program.used_names()
    for operation in program.operations:
        try:
            values |= _results(program, operation, values)
            for number, name in enumerate(found(operation.results, Name), 1):
                require(name in values or name not in used, f"its result number {number} is not supported")
        except NetsharpError as error:
            raise operation.refusal(str(error)) from None
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
            raise operation.refusal("it is not supported with these arguments") from error
    require(values.keys() >= set(found(program.outputs, Name)), "no operation gives one of its outputs")
    outputs = _read(mapped(values.__getitem__, program.outputs, Name))
    if found(outputs, Interleaved):
        raise UnsupportedError("an output has its rows in the order [time * batch]; put the batch first")
    return outputs


def _read(nest: Any) -> Any:
    return mapped(_Variable.read, nest, _Variable)


def _results(program: Program, operation: Operation, values: Mapping[Name, Any]) -> dict[Name, Any]:
    name, names = operation.functional_name, found(operation.results, Name)
    layouts = [program.layouts.get(result) for result in names]
    require(name in RULES, "it is not among the supported operations")
    for layout in filter(None, layouts):
        require(layout.graph_dtype is not None, f"tensors of {layout.dtype} are not supported")
        require(prod(layout.sizes) // program.rows < _MOST_VALUES, f"{list(layout.sizes)} is too large")
    if len(layouts) == 1 and layouts[0] and 0 in layouts[0].sizes:
        return {names[0]: None}  # The graph has no empty values. `cat` leaves these out.

    given = mapped(values.__getitem__, list(operation.args), Name)
    keywords = {key: x for key, x in operation.kwargs.items() if key not in (*_IGNORED, "out")}
    args, kwargs = _read(given), _read(mapped(values.__getitem__, keywords, Name))
    if args and isinstance(args[0], RowPlaces):
        is_moved = name in (*VIEWS, *RESHAPES, *_CONVERSIONS, "lift_fresh_copy") and len(layouts) == 1
        require(bool(is_moved and layouts[0] and program.rows in layouts[0].sizes), rearranging.ONLY_INDEXES)
        return {names[0]: args[0]}
    if program.is_static:
        name, args = with_any_batch(name, args, layouts[0] if layouts else None, program.rows)
    compute = partial(_computed, program, replace(operation, name=name), args[1:], kwargs)
    results = compute(*args[:1])

    if operation.written and name not in VIEWS:
        target = values[operation.written]
        if name == "netsharp.set_data":  # The tensor gets new memory, and its views keep the old.
            for view in [x for x in values.values() if isinstance(x, _Variable) and x.base is target]:
                view.value, view.base = Interleaved.like(view.read(), view.read().node), None
        target.write(g.broadcast(results[0].node, target.read().node.shape), operation.has_gradient)
        return dict.fromkeys(names, target)
    target = given[0] if given else None
    is_view = isinstance(target, _Variable) and _shares_memory(program, operation)

    def variable(number: int, result: Any) -> Any:
        if not isinstance(result, Tensor):
            return result
        if is_view:
            return _Variable(result, target, lambda base: compute(base)[number], args[0].node)
        return _Variable(result)

    return {name: variable(n, result) for n, (name, result) in enumerate(zip(names, results, strict=False))}


def _computed(
    program: Program, operation: Operation, rest: list[Any], kwargs: dict[str, Any], *first: Any
) -> list[Any]:
    """Applies an operation's rule, and gives each result the type that it has in PyTorch."""
    with setting(GRADIENTS_FLOW, operation.has_gradient and GRADIENTS_FLOW.get()):
        result = RULES[operation.name](*first, *rest, **kwargs)
        results = list(result) if isinstance(result, tuple | list) else [result]
        for number, name in enumerate(found(operation.results, Name)[: len(results)]):
            x, layout = results[number], program.layouts.get(name)
            if isinstance(x, Tensor) and layout:
                sizes = with_rows(x.node.shape, program.rows)
                fits = sizes == layout.sizes or (sizes, layout.sizes) == ((1,), ())
                require(fits, f"its result would be {show_shape(x.node.shape)}, not {list(layout.sizes)}")
                results[number] = Interleaved.like(x, g.cast(x.node, str(layout.graph_dtype)))
        if operation.name in rearranging.ORDERING:
            return results
        return rearranging.in_order_of(found([first, rest, kwargs], Tensor), results)


def _shares_memory(program: Program, operation: Operation) -> bool:
    """Whether in PyTorch the results are views of the first argument."""
    name = operation.functional_name
    if name in VIEWS or name not in (*RESHAPES, *_CONVERSIONS):
        return name in VIEWS
    old, new = program.layouts[operation.args[0]], program.layouts[found(operation.results, Name)[0]]
    return old.has_view(new.sizes) if name in RESHAPES else old == new and not operation.kwargs.get("copy")

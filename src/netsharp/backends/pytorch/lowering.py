"""A graph as a PyTorch module: one rule for each primitive, in plain PyTorch calls."""

import operator
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from torch import fx
from torch.nn import functional

from netsharp import graph as g
from netsharp.backends.pytorch import windows
from netsharp.backends.pytorch.fx_builder import DTYPES, FxBuilder, Value
from netsharp.backends.pytorch.loops import lower_loop
from netsharp.graph import Array, Node, Program
from netsharp.graph.composite import expand_composites
from netsharp.graph.convolution import ConvolutionOp
from netsharp.graph.elementwise import Cast, Elementwise
from netsharp.graph.indexing import Gather, ScatterAdd
from netsharp.graph.layout import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from netsharp.graph.leaves import Constant, Input, Iota, State
from netsharp.graph.loops import Loop, in_order
from netsharp.graph.neighbours import Nearest, SquaredDistances
from netsharp.graph.node import Op, require, rewrite
from netsharp.graph.products import MatMul
from netsharp.graph.reductions import Reduce
from netsharp.graph.simplify import number_in, simplify
from netsharp.graph.windows import Fold, Unfold

ROWS = "rows"
"""The input that tells the batch's size to a program that has no other."""

_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negate": operator.neg,
    # PyTorch's own would treat NaN, and the gradient of a tie, differently.
    "maximum": lambda a, b: torch.where(a > b, a, b),
    "minimum": lambda a, b: torch.where(a < b, a, b),
    **{name: getattr(torch, name) for name in ("abs", "exp", "log", "sqrt", "tanh", "sin", "cos", "floor")},
    "xor": operator.xor,
    "shift_right": lambda x, places: ((x.long() & 0xFFFFFFFF) >> (places & 31)).int(),
    "stop_gradient": lambda x: x.detach(),
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": torch.eq,
    "and": operator.and_,
    "or": operator.or_,
    "not": torch.logical_not,
    "select": torch.where,
}


def _distances(rows: Value, points: Value, power: int) -> Value:
    """Computes distances from differences. PyTorch's default multiplies matrices, which loses digits."""
    return torch.cdist(rows, points, float(power), "donot_use_mm_for_euclid_dist") ** power


_COMPOSITES: dict[Op, Callable[..., Value]] = {
    g.sigmoid: torch.sigmoid,
    g.softmax: lambda x: torch.softmax(x, -1),
    g.relu: torch.relu,
    g.softplus: functional.softplus,
    SquaredDistances(): partial(_distances, power=2),
}
"""Autograd would overflow in the expansions of the first ones, and the last would fill the memory."""


def lower_program(program: Program, device: torch.device) -> tuple[fx.GraphModule, dict[str, torch.Tensor]]:
    """Gives a module and its state, which starts at zero.

    The module takes a batch of each input, updates the state in place, and gives a list of the outputs.
    They have the same bits from run to run.
    """
    leaves, inputs = program.state, list(program.inputs) or [ROWS]
    state = {name: torch.zeros(x.shape, dtype=DTYPES[x.dtype], device=device) for name, x in leaves.items()}
    program = program.transformed(lambda roots: simplify(expand_composites(roots, _COMPOSITES)))
    program, divisors = _with_hidden_divisors(program)
    builder = FxBuilder(inputs)
    with device:  # for the divisors and the tables
        held = _held(builder, state | {name: torch.tensor(number) for name, number in divisors.items()})
        values = _lower(builder, program.roots, held | builder.inputs, _sum_in_any_order)
    # Copies, since a result may be a view of state that is about to change.
    outputs = [values[y].clone() for y in program.outputs.values()]
    for old, new in [(values[old], values[new].clone()) for old, new in program.updates.items()]:
        old.copy_(new)
    return builder.module(outputs), state


def _with_hidden_divisors(program: Program) -> tuple[Program, dict[str, np.float32]]:
    """Makes constant divisors state, or a GPU's compiler would make 41 / 41 into 41 * (1 / 41) < 1."""
    divisors: dict[str, np.float32] = {}

    def rule(node: Node) -> Node:
        if node.op != Elementwise("divide") or (number := number_in(node.operands[1])) is None:
            return node
        divisors[name := f"divisor/{number}"] = np.float32(number)
        return node.operands[0] / g.state(name)

    return program.transformed(lambda roots: rewrite(roots, rule)), divisors


def as_module(
    output: Node | Mapping[str, Node],
    arrays: Mapping[str, Array],
    inputs: Mapping[str, Node] | None = None,
    refusals: Mapping[str, Node] | None = None,
) -> torch.nn.Module:
    """A module that autograd can train. It has copies of the arrays, and needs nothing of netsharp.

    It takes `inputs` in that order, or else the graph's own. Named outputs come back as a dict. `refusals`
    maps each message to a condition, and the module raises it if that is true in any row.
    """
    program = Program(output if isinstance(output, Mapping) else {"output": output})
    checks = Program(refusals or {})
    inputs = inputs or program.inputs | checks.inputs
    require(bool(inputs), "to_torch needs a function that has an input")
    state = {name: torch.tensor(arrays[name]) for name in program.state | checks.state}
    state |= {name: torch.nn.Parameter(state[name]) for name in map(g.name_of, g.parameters(program.roots))}
    builder = FxBuilder(list(inputs))
    named = _held(builder, state)
    if reals := [named[name] for name, tensor in state.items() if tensor.is_floating_point()]:
        builder.follow_precision_of(reals[0])
    named |= {name: builder.checked(name, leaf) for name, leaf in inputs.items()}

    def lowered(part: Program) -> dict[str, Value]:
        roots = expand_composites(part.roots, _COMPOSITES)
        values = _lower(builder, roots, named, _sum)
        return {name: values[root] for name, root in zip(part.outputs, roots, strict=True)}

    for message, is_refused in lowered(checks).items():
        builder.call(torch._assert_async, ~is_refused.any(), message)  # which torch.compile can trace
    results = lowered(program)
    return builder.module(results if isinstance(output, Mapping) else results["output"]).eval()


def _held(builder: FxBuilder, state: Mapping[str, torch.Tensor]) -> dict[str, Value]:
    return {name: builder.held(name, tensor) for name, tensor in state.items()}


_ScatterAdd = Callable[[list[Value], tuple[Value, ...], Value], Value]
"""A function of the table's shape, the places in it and the rows to add there."""


def _lower(
    builder: FxBuilder, roots: list[Node], named: Mapping[str, Value], scatter_add: _ScatterAdd
) -> dict[Node, Value]:
    values: dict[Node, Value] = {}
    lower = partial(_value, scatter_add=scatter_add)
    for unit in in_order(roots):
        if isinstance(unit, Loop):
            values |= lower_loop(builder, unit, values, lower)
        elif isinstance(unit.op, Input | State):
            values[unit] = named[unit.op.name]
        else:
            values[unit] = lower(builder, unit, [values[x] for x in unit.operands])
    return values


def _value(builder: FxBuilder, node: Node, operands: list[Value], scatter_add: _ScatterAdd) -> Value:
    if node.op in _COMPOSITES:
        return _COMPOSITES[node.op](*operands)
    shape = builder.shape(node.shape)
    match node.op, operands:
        case Constant(number, dtype), []:
            return builder.number(number, dtype)
        case Iota(size), []:  # not `arange`, whose products PyTorch's compiler takes never to wrap round
            return builder.table(np.arange(size, dtype=np.int32))
        case Elementwise(function), _:
            return _FUNCTIONS[function](*operands)
        case Cast(dtype), [x]:
            if node.operands[0].dtype == "float32" and dtype in ("int32", "uint8"):
                limits = np.iinfo(dtype)
                x = x.double().nan_to_num().clamp(int(limits.min), int(limits.max))
            return x.to(builder.dtype(dtype))
        case Reshape(), [x]:
            return x.reshape(shape)
        case Transpose(axes), [x]:
            return x.permute(axes)
        case Broadcast(), [x]:
            return x.expand(shape)
        case Slice(axis, start, stop), [x]:
            return x.narrow(axis, start, stop - start)
        case Pad(axis, before, after), [x]:
            return functional.pad(x, [0, 0] * (len(shape) - 1 - axis) + [before, after])
        case Concat(axis), _:
            return torch.cat(operands, axis)
        case Reduce("add", axes), [x]:
            return x.sum(axes, keepdim=True, dtype=torch.int32 if node.dtype == "int32" else None)
        case Reduce(reducer, axes), [x]:
            return x.amax(axes, keepdim=True) if reducer == "maximum" else x.amin(axes, keepdim=True)
        case MatMul(), [a, b]:
            return a @ b
        case Gather(stacked), [table, positions]:
            size = node.operands[0].shape[stacked]
            return table[_places(builder, node.operands[1], positions, stacked, size)].squeeze(0)
        case ScatterAdd(size, stacked), [rows, positions]:
            return scatter_add(
                shape, _places(builder, node.operands[1], positions, stacked, size), rows.unsqueeze(0)
            )
        case Unfold(slides, padding), [x]:
            return windows.unfold(x, slides, node.operands[0].shape[-len(slides) :], padding)
        case Fold(slides, sizes), [cells]:
            return windows.fold(builder, cells, slides, sizes)
        case ConvolutionOp(), [a, b]:
            return windows.convolution(builder, node, a, b)
        case Nearest(k, metric, gives), [rows, points]:
            distances = _distances(rows.double(), points.double(), 2 if metric == "euclidean" else 1)
            ranked = distances.to(builder.dtype("float32")).sort(stable=True)
            return ranked[0][:, :k] if gives == "distances" else ranked[1][:, :k].int()
    raise NotImplementedError(f"the PyTorch back end has no rule for {node.op}")


def _places(builder: FxBuilder, node: Node, positions: Value, stacked: int, size: int) -> tuple[Value, ...]:
    """The indices, with one more axis in front, or PyTorch would fetch a lone position from the GPU."""
    stacks = [
        builder.arange(length).reshape([-1] + [1] * (len(node.shape) - 1 - axis))
        for axis, length in enumerate(node.shape[:stacked])
    ]
    return (*stacks, positions.clamp(0, size - 1).long().unsqueeze(0))


def _sum(shape: list[Value], places: tuple[Value, ...], rows: Value) -> Value:
    return rows.new_zeros(shape).index_put(places, rows, accumulate=True)


def _sum_in_any_order(shape: list[Value], places: tuple[Value, ...], rows: Value) -> Value:
    """Sums in fixed point, because a GPU adds in whatever order its threads arrive.

    The unit lets all the rows add up to 2**62. If one is not finite, nor is any sum.
    """
    rows = rows.double()
    unit = rows.abs().amax().clamp(min=1e-45) * rows.numel() * 2.0**-62
    whole = (rows / unit).nan_to_num(0, 0, 0).round().long()
    return (_sum(shape, places, whole) * unit).float()

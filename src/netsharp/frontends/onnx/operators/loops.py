"""Recurrent layers, loops and branches. A loop is compiled once, however many steps it has."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp import nn
from netsharp.frontends.onnx.files import Graph
from netsharp.frontends.onnx.operators.indexing import checked_lengths
from netsharp.frontends.onnx.rules import Ints, Site, Value, rule
from netsharp.graph import Node
from netsharp.graph.elementwise import Elementwise
from netsharp.graph.indexing import without_refusal
from netsharp.graph.node import require
from netsharp.nn import Tensor
from netsharp.nn.recurrent import Activation, Cell, State, Weights, elman_cell, gru_cell, lstm_cell
from netsharp.nn.shapes import move_axis

_MOST_STEPS = 1 << 16
_ACTIVATIONS: dict[str, Activation] = {"sigmoid": Tensor.sigmoid, "tanh": Tensor.tanh, "relu": Tensor.relu}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _recurrence(
    kind: str, make: Callable[..., Cell], order: Sequence[int], usual: Sequence[str], states: int = 1
) -> None:
    """`order` has the place in ONNX of each of PyTorch's gates. `make` takes the activations."""

    def in_order(weights: Tensor, places: Sequence[int] = order) -> Tensor:
        gates = weights.chunk(len(places))
        return nn.cat([gates[at] for at in places])

    @rule(kind)
    def apply(
        x: Tensor,
        w: Tensor,
        r: Tensor,
        b: Tensor | None = None,
        lengths: Tensor | None = None,
        h: Tensor | None = None,
        c: Tensor | None = None,
        peepholes: Tensor | None = None,
        *,
        site: Site,
        activations: Sequence[str] = (),
        activation_alpha: Any = (),
        activation_beta: Any = (),
        direction: str = "forward",
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> Any:
        require(not input_forget, "input_forget is not supported")
        directions = _DIRECTIONS[direction]
        names = [name.lower() for name in activations or [*usual] * len(directions)]
        require(set(names) <= _ACTIVATIONS.keys(), "the activations must be Sigmoid, Tanh or Relu")
        x = x.transpose(0, 1) if layout else x
        (steps, rows, _), size, mask = x.shape, r.shape[-1], None
        zeros = site.lowerer.tensor(np.broadcast_to(np.float32(0), (len(directions), rows, size)))
        initial = [zeros if y is None else y.transpose(0, 1) if layout else y for y in (h, c)[:states]]
        if site.lowerer.file_rows > 1:  # a constant state has the file's batch size
            initial = [y[:, :rows] for y in initial]
        if lengths is not None:
            mask = Tensor(g.iota(steps)).unsqueeze(1) < checked_lengths(site, lengths, steps)
        results = []
        for at, reverse in enumerate(directions):
            settings = {"resets_first": not linear_before_reset} if kind == "GRU" else {}
            cell = make(*(_ACTIVATIONS[name] for name in names[at * len(usual) :][: len(usual)]), **settings)
            weights = Weights(
                in_order(w[at]),
                in_order(r[at]),
                *(() if b is None else map(in_order, b[at].chunk(2))),
            )._replace(weight_ch=None if peepholes is None else in_order(peepholes[at], (0, 2, 1)))

            def step(state: State, gates: Tensor, cell: Cell = cell, weights: Weights = weights) -> Any:
                state = cell.step(weights, gates, state)
                return state, state[0]

            start, gates = tuple(y[at] for y in initial), cell.from_input(weights, x)
            final, outputs = nn.scan(step, start, gates, reverse=reverse, mask=mask)
            results.append((outputs, *final))
        outputs, *finals = zip(*results, strict=True)
        y = nn.stack(outputs, 1)
        return y.permute(2, 0, 1, 3) if layout else y, *(nn.stack(parts, layout) for parts in finals)


_recurrence("RNN", elman_cell, [0], ["Tanh"])
_recurrence("GRU", gru_cell, [1, 0, 2], ["Sigmoid", "Tanh"])
_recurrence("LSTM", lstm_cell, [0, 2, 3, 1], ["Sigmoid", "Tanh", "Tanh"], states=2)


@rule("If", limit="on shapes and constants")
def branch(condition: int, *, site: Site, then_branch: Graph, else_branch: Graph) -> list[Value]:
    return site.lowerer.run(then_branch if condition else else_branch, [], site.scope)


def _nodes(site: Site, values: Sequence[Value]) -> list[Node]:
    return [site.lowerer.tensor(x).node for x in values]


@rule("Scan", limit="from opset 9, in one direction")
def scan(
    *operands: Value,
    site: Site,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
) -> list[Node]:
    require(site.lowerer.opset >= 9, "only opset 9 and later are supported")
    nodes, slots = _nodes(site, operands), len(operands) - num_scan_inputs
    stacked = len(body.outputs) - slots
    directions = {*(scan_input_directions or [0]), *(scan_output_directions or [0] * stacked)}
    require(len(directions) == 1, "its inputs and outputs must all have one direction")
    axes = zip(nodes[slots:], scan_input_axes or [0] * num_scan_inputs, strict=True)

    def step(state: list[Node], items: list[Node]) -> tuple[list[Node], list[Node]]:
        results = _nodes(site, site.lowerer.run(body, [*state, *items], site.scope))
        return results[:slots], results[slots:]

    finals, stacks = g.scan(step, nodes[:slots], [move_axis(x, axis, 0) for x, axis in axes], 1 in directions)
    return [*finals, *map(move_axis, stacks, [0] * stacked, scan_output_axes or [0] * stacked)]


@rule("Loop", limit="whose number of steps follows from shapes")
def loop(most: int | None = None, goes_on: int = 1, *initial: Value, site: Site, body: Graph) -> list[Value]:
    """Keras writes this for its recurrent layers, with a counter and the weights among the state."""
    lowerer, slots = site.lowerer, len(initial)
    require(bool(goes_on) and (most is None or most > 0), "a loop of no steps is not supported")

    # A trial on placeholders shows which parts of the state never change, and which only count the steps.
    number = lowerer.placeholder((), "int32")
    stand_ins = [lowerer.placeholder(x.shape, x.dtype) for x in _nodes(site, initial)]
    updates = lowerer.run(body, [number, np.array(True), *stand_ins], site.scope)[1 : 1 + slots]
    fixed = {at for at in range(slots) if updates[at] is stand_ins[at]}
    counting = {at for at in range(slots) if _counts(initial[at], stand_ins[at], updates[at])}
    changing = [at for at in range(slots) if at not in fixed | counting]

    def whole(state: Sequence[Node], count: Value) -> list[Value]:
        parts: dict[int, Value] = {
            **dict.fromkeys(counting, count),
            **dict(zip(changing, state, strict=True)),
        }
        return [parts.get(at, initial[at]) for at in range(slots)]

    def run(state: Sequence[Node], count: Node) -> list[Value]:
        return lowerer.run(body, [count, np.array(True), *whole(state, count)], site.scope)

    tried = np.arange(min(most or _MOST_STEPS + 1, _MOST_STEPS + 1))
    go_on = lowerer.at_each(run([stand_ins[at] for at in changing], number)[0], number, tried)
    length = len(tried) if go_on.all() else 1 + int(go_on.argmin())
    require(length <= _MOST_STEPS, f"it has more than {_MOST_STEPS:,} steps")

    def step(state: list[Node], items: list[Node]) -> tuple[list[Node], list[Node]]:
        lowerer.counters[items[0]] = length
        results = run(state, items[0])[1:]
        return _nodes(site, [results[at] for at in changing]), _nodes(site, results[slots:])

    finals, stacks = g.scan(step, _nodes(site, [initial[at] for at in changing]), [g.iota(length)])
    return [*whole(finals, np.array(length)), *stacks]


def _counts(initial: Value, old: Node, new: Value) -> bool:
    """Whether a part of the state starts at 0, and rises by 1 at each step."""
    if not (isinstance(initial, np.ndarray) and isinstance(new, Node)) or initial.shape or initial:
        return False
    new, one = without_refusal(new), g.constant(1, "int32").op
    return new.op == Elementwise("add") and new.operands[0] is old and new.operands[1].op == one

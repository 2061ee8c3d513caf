"""Lowering a file's operators, at given shapes, to the graph of one example.

Small values that depend on no input are folded to arrays on the way, and so all shape arithmetic is.
"""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from math import prod
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.errors import NetsharpError, ShapeError
from netsharp.frontends.onnx import operators  # noqa: F401  (it fills the table)
from netsharp.frontends.onnx.files import MOST_VALUES, Graph, OnnxFile, Operator, Reference, check_size
from netsharp.frontends.onnx.rules import MOST_FOLDED, RULES, Ints, Labels, OnRows, Rule, Site, Value
from netsharp.graph import Array, Node, Shape
from netsharp.graph.batching import Shortcut, batched
from netsharp.graph.indexing import refusing
from netsharp.graph.leaves import State, named_leaves
from netsharp.graph.loops import Carry, Result, Step
from netsharp.graph.node import require, topological_order
from netsharp.graph.windows import Unfold
from netsharp.nn import Tensor, where
from netsharp.nn.context import TRACER, setting
from netsharp.nn.tensors import as_array, as_node
from netsharp.nn.tracing import Tracer
from netsharp.wording import printable, quoted, shortened, show_some

WEIGHT = "onnx/"
"""The start of the names of the state that holds the file's own arrays."""
_MOST_OPERATORS, _MOST_NODES, _MOST_DEPTH = 50_000, 200_000, 16
_MOST_COMPUTED = 1 << 24
"""The most work, in numbers gone through, that a shape may take."""
_UNBOUNDED = 2**62
"""Exporters write an int64 this far out for "no bound"."""
_FAULTS = ArithmeticError, AssertionError, AttributeError, LookupError, StopIteration, TypeError, ValueError
"""What a rule raises for attributes or inputs that the standard forbids."""


class NeedsValues(NetsharpError):
    """A shape depends on what is in some inputs."""

    names: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Example:
    """The graph of one example, in which no axis is a batch."""

    inputs: Mapping[str, Node]
    outputs: Mapping[str, Value]
    arrays: Mapping[str, Array]
    """All the state but the inputs."""
    flows: Mapping[Operator, tuple[Sequence[Value | None], Sequence[Value]]]
    """What each operator took and gave."""
    short_axes: Sequence[int]
    """See `rules.Lowerer`."""
    shortcuts: Mapping[Node, Shortcut]


def lower(file: OnnxFile, inputs: Mapping[str, Shape | Array], file_rows: int = 1) -> Example:
    """`inputs` has the shape of each input, or the value of one that is to be a constant."""
    lowering = _Lowering(file, file_rows)
    try:
        with setting(TRACER, lowering.tracer), np.errstate(all="ignore"):
            given = {x.name: lowering.input(x.name, inputs[x.name], x.dtype) for x in file.inputs}
            values = map(lowering.output, lowering.run(file.graph, [*map(given.get, file.graph.inputs)], {}))
            outputs = dict(zip(file.graph.outputs, values, strict=True))
            arrays = lowering.arrays | lowering.tracer.arrays()
    except NetsharpError as error:
        error.args = (f"{file.title}: " + str(error),)
        raise
    leaves = {name: x for name, x in given.items() if isinstance(x, Node)}
    return Example(leaves, outputs, arrays, lowering.flows, lowering.short_axes, lowering.shortcuts)


def check_operators(file: OnnxFile) -> None:
    """Refuses, all at once, the operators that have no rule."""
    kinds = {x.kind for x in file.all_operators()}
    if unknown := sorted(kinds - RULES.keys() - file.functions.keys()):
        names = show_some([kind.removeprefix("ai.onnx.ml.") for kind in unknown], 10)
        advice = "docs/onnx.md lists those that it has"
        if any("Quant" in kind or "QLinear" in kind for kind in unknown):
            advice = "use the file from before it was quantised"
        elif any(kind.startswith("Random") or kind in ("Bernoulli", "Multinomial") for kind in unknown):
            advice = "a model draws no random numbers, so leave the noise out, or make it an input"
        raise NetsharpError(f"{file.title} uses operators that netsharp lacks: {names}; {advice}")


class _Lowering:
    """See `rules.Lowerer`."""

    def __init__(self, file: OnnxFile, file_rows: int) -> None:
        self.opset, self.file_rows, self.tracer = file.opset, file_rows, Tracer()
        self.counters: dict[Node, int] = {}
        self.short_axes: list[int] = []
        self.arrays: dict[str, Array] = {}
        self.shortcuts: dict[Node, Shortcut] = {}
        self.flows: dict[Operator, tuple[Sequence[Value | None], Sequence[Value]]] = {}
        self._file, self._inputs = file, dict[Node, str]()
        self._varies: dict[Node, bool] = {}
        """For each node so far, whether it depends on an input or on the step of a loop."""
        self._constants: dict[int, tuple[Array, Node]] = {}
        """The node of each array, by its identity."""
        self._operators = self._depth = 0
        self._values_left = 4 * MOST_VALUES
        self._attributes: Mapping[str, Any] = {}
        """Those of the call of the function that is being lowered."""

    def input(self, name: str, given: Shape | Array, dtype: str) -> Value:
        if isinstance(given, np.ndarray):
            return given
        check_size(given, f"the input {quoted(name)}")
        if 0 in given:
            return np.zeros(given, dtype)
        self._inputs[leaf := self.placeholder(given, dtype)] = name
        return leaf

    def output(self, value: Value) -> Value:
        is_constant = isinstance(value, np.ndarray) and value.size
        return self.tensor(value).node if is_constant else value

    def placeholder(self, shape: Shape, dtype: str) -> Node:
        self._varies[leaf := g.state(f"given/{len(self._varies)}", shape, dtype)] = True
        return leaf

    def weight(self, name: str, array: Array) -> Tensor:
        self.arrays[WEIGHT + name] = array
        return Tensor(g.parameter(WEIGHT + name, array.shape))

    def by_rows(self, x: Tensor, function: OnRows) -> Tensor:
        prefix = f"operator {self._operators}/"
        y, arrays = function(x.node, prefix)
        self.arrays |= arrays
        if x.shape[0] == 1:
            self.shortcuts[y] = (
                x.node,
                lambda rows: function(g.reshape(rows, (g.BATCH, x.shape[1])), prefix)[0],
            )
        return Tensor(y)

    def tensor(self, value: Value | float) -> Tensor:
        if isinstance(value, Labels):
            return Tensor(g.gather(self.tensor(value.classes).node, value.positions))
        if isinstance(value, Node):
            return Tensor(value)
        array = np.asarray(value)
        require(array.dtype.kind in "fiub", "it computes with text, which only labels may be")
        if not array.size:  # the graph has no empty values, so a rule can only look at its shape
            return Tensor(array)
        if id(array) not in self._constants:
            self._constants[id(array)] = array, self._constant(array)
        return Tensor(self._constants[id(array)][1])

    def _constant(self, array: Array) -> Node:
        shape = array.shape
        # An axis that NumPy broadcasts is stored once.
        array = array[tuple(slice(None if stride else 1) for stride in array.strides) or ...]
        if array.dtype == np.int64:
            array = np.where(array >= _UNBOUNDED, 2**31 - 1, np.where(array <= -_UNBOUNDED, -(2**31), array))
        array = as_array(array)
        first, is_finite = array.flat[0], np.isfinite(array)
        if array.size == 1 or (array == first).all():
            return g.broadcast(g.constant(first, str(array.dtype)), shape)
        self._values_left -= array.size
        require(self._values_left >= 0, "its constants are too large")
        x = Tensor(np.where(is_finite, array, array.dtype.type(0)))
        for number in np.unique(array[~is_finite]).tolist():  # a model's arrays are all finite
            x = where(np.isclose(array, number, equal_nan=True), number, x)
        return g.broadcast(x.node, shape)

    def varies(self, node: Node) -> bool:
        """On the way, it checks the sizes of the nodes that are new."""
        for x in topological_order([node], lambda y: () if y in self._varies else y.operands):
            if x not in self._varies:
                # Windows take no memory.
                is_window = isinstance(x.op, Unfold) and prod(x.shape) <= MOST_VALUES << 4
                check_size(() if is_window else x.shape)
                self._varies[x] = isinstance(x.op, Step | Carry) or any(map(self._varies.get, x.operands))
        require(len(self._varies) <= _MOST_NODES, f"it needs more than {_MOST_NODES:,} operations")
        return self._varies[node]

    def _computed(self, node: Node, inputs: Mapping[str, Array] = {}) -> Array:
        leaves = named_leaves([node], State)
        arrays = {x: self.arrays[x] if x in self.arrays else self.tracer.tensors[x].numpy() for x in leaves}
        return evaluate([node], {**arrays, **inputs})[0]

    def known(self, value: Value) -> Array:
        if isinstance(value, np.ndarray):
            return value
        node = self.tensor(value).node
        if self.varies(node):
            nodes = g.walk([node])
            names = [self._inputs[x] for x in nodes if x in self._inputs]
            is_in_loop = any(isinstance(x.op, Step | Carry) for x in nodes)
            require(bool(names) and not is_in_loop, "a shape or a choice changes from step to step of a loop")
            error = NeedsValues(f"a shape or a choice depends on the values in {show_some(names)}")
            error.names = names
            raise error
        require(_work(node) <= _MOST_COMPUTED, "a shape or a choice takes too much work to compute")
        return self._computed(node)

    def at_each(self, value: Value, placeholder: Node, items: Array) -> Array:
        node = self.tensor(value).node
        others = [x for x in g.walk([node]) if x is not placeholder and not x.operands and self.varies(x)]
        require(not others, "the number of its steps depends on the data")
        require(_work(node) * len(items) <= MOST_VALUES, "its condition takes too much work to compute")
        rows = g.batch_input("items", placeholder.shape, placeholder.dtype)
        (node,) = batched([node], {placeholder: rows})
        return np.broadcast_to(self._computed(node, {"items": items}), (len(items), *node.shape[1:]))

    def refusing(self, value: Tensor, is_bad: Tensor, reason: str) -> Tensor:
        if not self.varies(is_bad.node):
            require(not self.known(is_bad.node).any(), reason)
            return value
        node, state = refusing(value.node, is_bad.node, reason)
        self.arrays |= state
        return Tensor(node)

    def run(self, graph: Graph, inputs: Sequence[Value | None], outer: Mapping[str, Value]) -> list[Value]:
        require(self._depth < _MOST_DEPTH, f"its functions and branches nest more than {_MOST_DEPTH} deep")
        own: dict[str, Value] = dict(graph.arrays)
        if graph is self._file.graph:
            own |= {name: self.weight(name, graph.arrays[name]).node for name in self._file.weights}
        own |= {name: x for name, x in zip(graph.inputs, inputs, strict=False) if x is not None}
        scope, absent = ChainMap(own, outer), {"", *graph.inputs}  # type: ignore[arg-type]

        def read(name: str) -> Any:
            if name in own or (name not in absent and name in outer):
                return scope[name]
            require(name in absent, f"it is damaged: nothing gives the value {quoted(name)}")
            return None

        for operator in graph.operators:
            given = list(map(read, operator.inputs))
            self._depth += 1
            results = self._applied(operator, given, scope)
            self._depth -= 1
            self.flows[operator] = given, results
            own |= {name: y for name, y in zip(operator.outputs, results, strict=False) if name}
        outputs = list(map(read, graph.outputs))
        require(all(y is not None for y in outputs), "it is damaged: an output has no value")
        return outputs

    def _applied(
        self, operator: Operator, given: list[Value | None], scope: Mapping[str, Value]
    ) -> list[Value]:
        self._operators += 1
        require(self._operators <= _MOST_OPERATORS, f"it has more than {_MOST_OPERATORS:,} operators")
        attributes = {
            name: self._attributes[x.name] if isinstance(x, Reference) else x
            for name, x in operator.attributes.items()
            if not isinstance(x, Reference) or x.name in self._attributes
        }
        if function := self._file.functions.get(operator.kind):
            outer, self._attributes = self._attributes, {**function.arrays, **attributes}
            results = self.run(Graph(function.inputs, function.outputs, function.operators, {}), given, {})
            self._attributes = outer
            return results
        try:
            site = Site(self, operator.name, len(operator.outputs), scope)
            results = self._by_rule(RULES[operator.kind], site, given, attributes)
            require(
                not any(operator.outputs[len(results) :]), f"only {len(results)} of its outputs are supported"
            )
            return results
        except _FAULTS as error:
            kind = printable(shortened(operator.kind.removeprefix("ai.onnx.ml.")))
            where = f"in {kind} {quoted(operator.name)}, "
            if isinstance(error, NetsharpError):
                error.args = (where + str(error),)
                raise
            detail = printable(str(error)[:100])
            raise ShapeError(f"{where}the inputs or attributes are not valid ({detail})") from error

    def _by_rule(
        self, rule: Rule, site: Site, given: list[Value | None], attributes: Mapping[str, Any]
    ) -> list[Value]:
        parameters = rule.signature.parameters
        others = {name: x for name, x in attributes.items() if name == "site" or name not in parameters}
        for name in others.keys() & {"site"} if "attributes" in parameters else others:
            raise ShapeError(f"the attribute {quoted(name)} is not supported")
        places = [x for x in parameters.values() if x.kind < Parameter.KEYWORD_ONLY]
        if places and places[-1].kind == Parameter.VAR_POSITIONAL:
            places += places[-1:] * len(given)
        require(len(given) <= len(places), f"there are {len(given)} inputs, which is too many")
        inputs = [x.default if y is None else self._as(x, y) for x, y in zip(places, given, strict=False)]
        named = {
            name: x if name in others else self._as(parameters[name], x) for name, x in attributes.items()
        }
        named |= {"site": site} if "site" in parameters else {}
        result = rule.function(*inputs, **named)
        if rule.may_overflow and isinstance(result, Tensor) and result.dtype == "int32":
            reals = rule.function(*(x.float() if isinstance(x, Tensor) else x for x in inputs), **named)
            result = self._unless_wrapped(
                result.to(inputs[0]) if inputs[0].dtype == "uint8" else result, reals
            )
        is_constant = all(x is None or isinstance(x, np.ndarray) for x in given)
        return [
            self._settled(y, is_constant) for y in (result if isinstance(result, tuple | list) else [result])
        ]

    def _unless_wrapped(self, integers: Tensor, reals: Tensor) -> Tensor:
        """An integer that has wrapped is at least its type's whole range from the same result in reals."""
        half_range = 2.0 ** (8 * np.dtype(integers.dtype).itemsize - 1)
        reason = f"a result is outside the range of {integers.dtype}, in which netsharp computes integers"
        return self.refusing(integers, ~((reals - integers).abs() < half_range), reason)

    def _as(self, parameter: Parameter, value: Any) -> Any:
        """An input or an attribute in the form that the parameter's annotation asks for."""
        kind = parameter.annotation
        if kind in (Tensor, Tensor | None):
            return self.tensor(value)
        if kind in (Array, Array | None):
            return self.known(value) if isinstance(value, Node | Labels) else np.asarray(value)
        is_list = kind in (Ints, Ints | None)
        if is_list or kind in (int, int | None, float, float | None):
            array = self.known(value) if isinstance(value, Node | Labels) else np.asarray(value)
            require(array.size <= MOST_FOLDED << 4, f"{parameter.name} is too long")
            if is_list:
                return [int(x) for x in array.ravel()]
            return float(array.item()) if kind in (float, float | None) else int(array.item())
        return value

    def _settled(self, result: Any, is_constant: bool) -> Value:
        """A rule's result as a value, which is an array if it is small and its inputs were arrays."""
        if isinstance(result, np.ndarray):
            check_size(result.shape)
            return result
        if isinstance(result, Labels):
            return result
        if isinstance(result, Tensor) and result.is_stored:
            return result.numpy()
        node = as_node(result)
        is_foldable = not self.varies(node) and is_constant and prod(node.shape) <= MOST_FOLDED
        return self._computed(node) if is_foldable and _work(node) <= MOST_FOLDED << 6 else node


def _work(node: Node) -> int:
    """About how many numbers computing a node goes through."""
    nodes = g.walk([node])
    steps = max((x.op.length for x in nodes if isinstance(x.op, Result)), default=1)
    windows = sum(prod(x.shape) * prod(s.kernel for s in getattr(x.op, "slides", ())) for x in nodes)
    return steps * (windows + 16 * len(nodes) * (steps > 1))

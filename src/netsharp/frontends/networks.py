"""Making a `Network` of a module, or of any other graph with weights.

The layers, and the role of each weight, are read from the graph. So a layer of the user's own making gets
the same weight decay and the same summary as a built-in one.
"""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from netsharp import graph as g
from netsharp import nn
from netsharp.backends.devices import is_from_torch
from netsharp.errors import NetsharpError
from netsharp.graph import BATCH, Array, Node, Shape
from netsharp.graph.composite import Composite
from netsharp.graph.convolution import Convolve, ImageGradient
from netsharp.graph.elementwise import Elementwise
from netsharp.graph.indexing import Gather
from netsharp.graph.layout import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from netsharp.graph.leaves import Input, State
from netsharp.graph.loops import Loop, Result, Step, in_order
from netsharp.graph.network import Layer, Network, ParameterRole
from netsharp.graph.products import MatMul
from netsharp.graph.random import ROW_NUMBERS
from netsharp.graph.reductions import Reduce
from netsharp.nn.tracing import Tracer
from netsharp.wording import counted

_LAYER_OPERATIONS = MatMul, Convolve, ImageGradient, Gather
_LINEAR_FUNCTIONS = set(map(Elementwise, ["add", "subtract", "multiply", "divide", "negate"]))
_SELECT = Elementwise("select")
_PROBE = g.batch_input("x", (1,))
ACTIVATION_NAMES = {function(_PROBE).op: name for name, function in g.ACTIVATIONS.items() if name != "linear"}
"""The names in Net# of the activations' operations."""


def as_module(module: Any) -> Any:
    """One of PyTorch's modules as one of ours. Anything else stays as it is."""
    if not is_from_torch(module, "nn.Module"):
        return module
    from netsharp.frontends.torch.twin_module import TwinModule

    return TwinModule(module)


def network_from_module(module: nn.Module, inputs: Sequence[Node], activation: str = "linear") -> Network:
    """Traces a module that gives logits, which `activation` then turns into the network's output."""
    tracer = Tracer(module.named_tensors())
    return network_from_trace(tracer, inputs, module.trace_modes(tracer, *inputs), activation)


def network_from_trace(tracer: Tracer, inputs: Sequence[Node], logits: Node, activation: str) -> Network:
    parameters = {name for name, tensor in tracer.tensors.items() if isinstance(tensor, nn.Parameter)}
    return network_from_graph(inputs, logits, activation, tracer.arrays(), parameters)


def network_from_graph(
    inputs: Sequence[Node],
    logits: Node,
    activation: str,
    arrays: Mapping[str, Array],
    parameters: Container[str],
) -> Network:
    """`arrays` has all the state. `parameters` names that which is weights, whether frozen or not."""
    (training,), _ = g.for_training([logits])
    layers, roles = _Summary(inputs, parameters, training).result(activation)
    named = {g.name_of(x): x for x in inputs}
    return Network(named, g.ACTIVATIONS[activation](logits), logits, layers, arrays, roles=roles)


class _Summary:
    """Finds the layers of a graph, and the roles of its parameters.

    A layer is a product, a convolution or a lookup that applies weights to data. Any other parameter, such as
    a bias or a norm's scale, belongs to the layer that comes before it. A loop with weights is one layer.
    """

    def __init__(self, inputs: Sequence[Node], parameters: Container[str], logits: Node) -> None:
        self._parameters, self._logits = parameters, logits
        self._layers = [Layer(g.name_of(x), x.shape[1:] or (1,), 0) for x in inputs]
        self._input_count = len(inputs)
        self._sources = [set[int]() for _ in inputs]
        self._nearest = {x: {number} for number, x in enumerate(inputs)}
        """For each node that depends on the inputs, the numbers of the nearest layers that it comes from."""
        self._owners: dict[str, tuple[State, int]] = {}
        """Each parameter, with the number of the first layer that uses it."""
        self._matrices: dict[str, list[tuple[int, tuple[int, ...]]]] = {}
        """For each weight matrix or kernel, the layers that use it and its incoming axes there."""
        self._unactivated: dict[Node, set[int]] = {}
        """For each node, the layers whose results come to it with no activation and no fork on the way."""
        self._modules: dict[int, str] = {}
        """For each layer, the module that holds its weights."""
        self._uses = Counter(x for node in g.walk([logits]) for x in node.operands)
        for unit in in_order([logits]):
            if isinstance(unit, Loop):
                self._add_loop(unit)
            else:
                self._add(unit)

    def _parameters_behind(self, values: Iterable[Node]) -> list[State]:
        return [x.op for x in g.walk(values) if isinstance(x.op, State) and x.op.name in self._parameters]

    def _nearest_to(self, values: Iterable[Node]) -> set[int]:
        return set[int]().union(*(self._nearest.get(x, ()) for x in values))

    def _charge(self, number: int, states: Iterable[State], multiply_adds: int) -> None:
        """Gives a layer some work, and those of these parameters that have no layer yet."""
        for state in states:
            self._owners.setdefault(state.name, (state, number))
        layer = self._layers[number]
        self._layers[number] = replace(layer, multiply_adds=layer.multiply_adds + multiply_adds)

    def _add(self, node: Node) -> None:
        data = [x for x in node.operands if x in self._nearest]
        if not data:
            return
        nearest, others = self._nearest_to(data), [x for x in node.operands if x not in data]
        used = self._parameters_behind(others)
        unactivated = {n for x in data if self._uses[x] == 1 for n in self._unactivated.get(x, ())}
        if used and isinstance(node.op, _LAYER_OPERATIONS):
            number = self._new_layer(used[0].name, _row_shape(node), nearest)
            self._add_matrices(number, node, others[0])
            nearest = unactivated = {number}
        self._nearest[node] = nearest
        self._charge(max(nearest), used, _multiply_adds(node))
        if _is_nonlinear(node):  # such as a step of ELU, which is made of many operations and has no name
            for number in nearest:
                if self._layers[number].activation == "linear":
                    self._layers[number] = replace(self._layers[number], activation="nonlinear")
        if node.op in ACTIVATION_NAMES:
            for number in unactivated:
                self._layers[number] = replace(self._layers[number], activation=ACTIVATION_NAMES[node.op])
        else:
            self._unactivated[node] = unactivated

    def _add_loop(self, loop: Loop) -> None:
        if not (nearest := self._nearest_to(loop.operands)):
            return
        fixed = [x for x in loop.operands if x not in self._nearest]
        products = [
            (node, x, used[0].name)
            for node in loop.body
            for x in node.operands
            if isinstance(node.op, _LAYER_OPERATIONS)
            and x in fixed
            and (used := self._parameters_behind([x]))
        ]
        if products:
            # The input's share of the gates is computed before the loop, but is part of the same layer.
            name, sequences = products[0][2], [x.operands[0] for x in loop.body if isinstance(x.op, Step)]
            before = {n for x in sequences if self._uses[x] == 1 for n in self._unactivated.get(x, ())}
            own = [number for number in before if self._modules[number] == name.rpartition(".")[0]]
            shape = max(map(_row_shape, loop.results), key=len)
            number = max(own) if own else self._new_layer(name, shape, nearest)
            if max(nearest) > number:  # Its initial state comes from a later layer, which must precede it.
                number = self._new_layer(name, shape, nearest)
            self._layers[number] = replace(self._layers[number], shape=shape, activation="recurrent")
            self._sources[number] |= nearest - {number}
            for node, weights, _ in products:
                self._add_matrices(number, node, weights)
            nearest = {number}
        work = loop.recurrence.length * sum(map(_multiply_adds, loop.body))
        self._charge(max(nearest), self._parameters_behind(fixed), work)
        self._nearest |= dict.fromkeys(loop.results, nearest)

    def _add_matrices(self, number: int, product: Node, weights: Node) -> None:
        for matrix, axes in _leaves_behind(weights, _incoming_axes(product, weights)).items():
            self._matrices.setdefault(matrix, []).append((number, axes))

    def _new_layer(self, parameter: str, shape: Shape, sources: set[int]) -> int:
        number = len(self._layers)
        title = self._modules[number] = parameter.rpartition(".")[0]
        title = f"layer {title}" if title[:1].isdigit() else title
        if not title or title in ("output", *(layer.name for layer in self._layers)):
            title = f"{title or 'layer'} {number - self._input_count + 1}"
        self._layers.append(Layer(title, shape, 0, "linear"))
        self._sources.append(set(sources))
        return number

    def result(self, activation: str) -> tuple[tuple[Layer, ...], dict[str, ParameterRole]]:
        """Returns the layers and the roles. The layers that feed no other together make the output layer."""
        logits = self._logits
        feeding = set[int]().union(range(self._input_count), *self._sources)
        last = [number for number in range(len(self._layers)) if number not in feeding]
        sizes, roles = [0] * len(self._layers), {}
        for name, (state, owner) in self._owners.items():
            sizes[owner] += prod(state.shape)
            if state.trainable:
                uses = self._matrices.get(name, [(owner, ())])
                is_hidden = any(number not in last for number, _ in uses)
                roles[name] = ParameterRole(uses[0][1], name not in self._matrices, is_hidden)

        def names(numbers: set[int]) -> tuple[str, ...]:
            return tuple(self._layers[number].name for number in sorted(numbers))

        layers = [
            replace(layer, parameters=sizes[number], sources=names(self._sources[number]))
            for number, layer in enumerate(self._layers)
            if number in feeding
        ]
        sources = (
            self._nearest.get(logits, set()).union(*(self._sources[number] for number in last)) & feeding
        )
        size, work = sum(sizes[n] for n in last), sum(self._layers[n].multiply_adds for n in last)
        return (*layers, Layer("output", logits.shape[1:], size, activation, names(sources), work)), roles


def check_output(shape: Shape, classes: int, targets: int) -> None:
    """Refuses a user's network whose output, of this shape for a row, doesn't suit the labels."""
    width = prod(shape)
    if width != (classes or targets) and (classes, width) != (2, 1):
        needed = counted(classes, "class") if classes else counted(targets, "target")
        raise NetsharpError(
            f"net has {counted(width, 'output')}, but the data has {needed}; change its last layer"
        )


def output_activation(last: str | None, width: int, classes: int) -> str:
    """Returns the activation by which to train a user's network whose graph ends in the function `last`.

    If that is `last` itself, the logits are its operand. Otherwise the network's own output is the logits.
    """
    if classes and last == "softmax" and width == 1:
        raise NetsharpError(
            "net ends in a softmax of one value, which is always 1; give it two, or a sigmoid"
        )
    if last in (("softmax", "sigmoid") if classes else ("sigmoid", "rlinear", "srlinear", "tanh")):
        return str(last)
    return "linear" if not classes else "softmax" if width > 1 else "sigmoid"


def check_repeatable(network: Network) -> None:
    if ROW_NUMBERS in g.Program({"output": g.for_prediction([network.output])[0]}).inputs:
        raise NetsharpError(
            "net cannot use random numbers outside training, since an estimator's predictions must repeat"
        )


def has_unbounded_logits(network: Network) -> bool:
    """Whether some layer reaches the logits by arithmetic alone, with no function that limits their range."""
    open_ended = set[Node]()
    (logits,) = g.for_prediction([network.logits])
    for node in g.walk([logits]):
        is_view = isinstance(
            node.op, Reshape | Transpose | Broadcast | Slice | Concat | Reduce | Step | Result
        )
        passes_on = (is_view or node.op in _LINEAR_FUNCTIONS) and not open_ended.isdisjoint(node.operands)
        if passes_on or isinstance(node.op, _LAYER_OPERATIONS):
            open_ended.add(node)
    return logits in open_ended


def _is_nonlinear(node: Node) -> bool:
    """A selection doesn't count, since dropout is one. If data decides it, the comparison counts."""
    is_scalar_function = isinstance(node.op, Elementwise | Composite)
    return is_scalar_function and node.op not in _LINEAR_FUNCTIONS and node.op != _SELECT


def _row_shape(node: Node) -> Shape:
    if isinstance(node.op, Convolve | ImageGradient):
        _, groups, maps, *sizes = node.shape
        return (groups * maps, *sizes)
    return tuple(abs(size) for size in node.shape if size != BATCH) or (1,)


def _multiply_adds(node: Node) -> int:
    if isinstance(node.op, MatMul):
        return abs(prod(node.shape) * node.operands[0].shape[-1])
    if isinstance(node.op, Convolve | ImageGradient):
        return prod(node.operands[1].shape) * prod(slide.count for slide in node.op.slides)
    return 0


def _incoming_axes(product: Node, weights: Node) -> set[int]:
    """Returns the axes of `weights` along which those of one node, one kernel or one table entry lie."""
    rank = len(weights.shape)
    match product.op:
        case MatMul():
            return {rank - 2 if weights is product.operands[1] else rank - 1}
        case Convolve():
            return set(range(2, rank))
        case ImageGradient():
            return {1, *range(3, rank)}
    return set(range(1, rank))


def _leaves_behind(value: Node, axes: set[int]) -> dict[str, tuple[int, ...]]:
    """Follows some axes of a value back through whatever keeps them, and returns where they lie in leaves."""
    found, pending, seen = {}, [(value, axes)], set[Node]()
    while pending:
        node, axes = pending.pop()
        if node in seen or isinstance(node.op, _LAYER_OPERATIONS):
            continue
        seen.add(node)
        if isinstance(node.op, State | Input):
            found[node.op.name] = tuple(sorted(axes))
        for x in node.operands:
            if isinstance(node.op, Transpose):
                pending.append((x, {node.op.axes[axis] for axis in axes}))
            elif isinstance(node.op, Step):
                pending.append((x, {axis + (axis >= node.op.axis) for axis in axes}))
            elif isinstance(node.op, Reshape):
                pending.append((x, _axes_before_reshape(x.shape, node.shape, axes)))
            elif isinstance(node.op, Slice | Concat | Pad) or (
                len(x.shape) == len(node.shape) and all(x.shape[axis] == node.shape[axis] for axis in axes)
            ):
                pending.append((x, axes))
    return found


def _axes_before_reshape(old: Shape, new: Shape, axes: set[int]) -> set[int]:
    def span(shape: Shape, axis: int) -> tuple[int, int]:
        return abs(prod(shape[:axis])), abs(prod(shape[: axis + 1]))

    spans = [span(new, axis) for axis in axes]
    olds = enumerate(span(old, axis) for axis in range(len(old)))
    return {axis for axis, (low, high) in olds if any(low < stop and start < high for start, stop in spans)}


def input_channel_axes(network: Network, x: Node) -> tuple[int, ...]:
    """Returns the axes of the input `x` that the first layer to read it has separate weights for.

    They are the channels of a convolution, or the features of a linear layer. There are none if they
    cannot be followed back to the input.
    """
    for node in g.walk(g.for_prediction([network.logits])):
        if isinstance(node.op, MatMul | Convolve):
            data = node.operands[0]
            found = _leaves_behind(data, {2 if isinstance(node.op, Convolve) else len(data.shape) - 1})
            if g.name_of(x) in found:
                return tuple(axis for axis in found[g.name_of(x)] if axis)
    return ()

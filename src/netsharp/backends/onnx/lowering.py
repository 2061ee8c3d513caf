"""Lowering a graph's nodes to ONNX operators. Whatever doesn't depend on the inputs is computed here."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np

from netsharp.backends.onnx import functions, layout, loops, windows
from netsharp.backends.onnx.functions import elementwise
from netsharp.backends.onnx.values import Value, apply, constant, has_batch, integers
from netsharp.errors import NetsharpError
from netsharp.graph import Array, Node, walk
from netsharp.graph.composite import Composed, Composite
from netsharp.graph.convolution import ConvolutionOp, Convolve, ImageGradient
from netsharp.graph.elementwise import Cast, Elementwise
from netsharp.graph.indexing import Gather
from netsharp.graph.layout import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from netsharp.graph.leaves import Input, State
from netsharp.graph.loops import Loop, in_order
from netsharp.graph.neighbours import Metric, Nearest, SquaredDistances
from netsharp.graph.pooling import MaxPool
from netsharp.graph.products import MatMul
from netsharp.graph.reductions import Reduce
from netsharp.graph.windows import Fold, Unfold

_ACTIVATIONS = {"sigmoid": "Sigmoid", "relu": "Relu", "softplus": "Softplus"}


def lower(roots: Sequence[Node], inputs: Mapping[str, Value], arrays: Mapping[str, Array]) -> list[Value]:
    """The roots as values, made from these values for the graph's inputs and these arrays for its state."""
    values: dict[Node, Value] = {}
    for node in walk(roots):
        if isinstance(node.op, Input):
            values[node] = inputs[node.op.name]
        elif isinstance(node.op, State):
            values[node] = constant(arrays[node.op.name], node.dtype, node.op.name)
    nearest = cache(_nearest)  # one search gives both the distances and the positions
    add = partial(_add, nearest=nearest, logged=_before_logarithms(walk(roots)))
    for unit in in_order(roots):
        if isinstance(unit, Loop):
            values |= loops.lower_loop(unit, values, add)
        else:
            add([unit], values)
    return [values[root] for root in roots]


def _add(
    nodes: Sequence[Node],
    values: dict[Node, Value],
    nearest: Callable[..., dict[str, Value]],
    logged: set[Node],
) -> None:
    """Lowers those of the nodes that `values` lacks, into it."""
    for node in (node for node in nodes if node not in values):
        operands = [values[operand] for operand in node.operands]
        # The Sigmoid operator is good to 1e-7 of one, which leaves the logarithm of a small result no digits.
        needs_digits = node in logged and node.op == Composite("sigmoid")
        value = (
            None if needs_digits else _computed(node, operands) or _operator(node, operands, values, nearest)
        )
        values[node] = value = value or _spelled_out(node, operands)
        (value.operands[0] if value.operator == "Reshape" else value).named(node.label)


def _before_logarithms(nodes: list[Node]) -> set[Node]:
    """The nodes that reach a logarithm with no layer in between."""
    found: set[Node] = set()
    for node in reversed(nodes):
        if node.op == Elementwise("log") or (
            node in found and not isinstance(node.op, MatMul | ConvolutionOp)
        ):
            found.update(node.operands)
    return found


def _computed(node: Node, operands: list[Value]) -> Value | None:
    """Folds a node whose operands are all constants into a constant."""
    sources = list(map(layout.unexpanded, operands))
    shapes = [x.shape for x in (node, *node.operands)]
    is_fixed = all(x.is_constant for x in sources) and not any(map(has_batch, shapes))
    if not is_fixed or isinstance(node.op, Broadcast | Composed):
        return None
    arrays = [np.broadcast_to(x.array, whole.shape) for x, whole in zip(sources, operands, strict=True)]
    name = next((x.name for x in sources if x.name), None)
    with np.errstate(all="ignore"):
        return constant(np.asarray(node.op.value(arrays, node.shape)).astype(node.dtype), name=name)


def _spelled_out(node: Node, operands: list[Value]) -> Value:
    """Lowers a composite by its body. Any other node that comes here has no rule."""
    if not isinstance(node.op, Composed):
        name = node.op.function if isinstance(node.op, Elementwise) else type(node.op).__name__
        raise NetsharpError(f"the network uses the operation {name}, which cannot be exported to ONNX")
    body, leaves = node.op.isolated_body(node.operands)
    values, nodes = dict(zip(leaves, operands, strict=True)), walk([body])
    _add(nodes, values, _nearest, _before_logarithms(nodes))
    return values[body]


def _operator(
    node: Node, operands: list[Value], values: Mapping[Node, Value], nearest: Callable[..., dict[str, Value]]
) -> Value | None:
    x = operands[0]
    match node.op:
        case Elementwise(function):
            return functions.scalar_function(function, *operands)
        case Cast(dtype):
            return functions.saturating_cast(x, dtype)
        case Composite("softmax"):
            return apply("Softmax", x, axis=-1)
        case Composite(name) if name in _ACTIVATIONS:
            return elementwise(_ACTIVATIONS[name], x)
        case Reshape(shape):
            return layout.reshape(x, shape)
        case Transpose(axes):
            return layout.transpose(x, axes)
        case Broadcast(shape):
            return layout.expand(x, shape)
        case Slice(axis, start, stop):
            return layout.slice_axis(x, axis, start, stop)
        case Pad(axis, before, after):
            return layout.pad(x, axis, before, after)
        case Concat(axis):
            return layout.concat(operands, axis)
        case Gather(stacked):
            return _gather(x, operands[1], stacked, node)
        case MatMul():
            return _product(x, operands[1], node)
        case SquaredDistances() if operands[1].is_constant:
            return _squared_distances(x, operands[1])
        case Nearest(k, metric, gives):
            return nearest(x, operands[1], k, metric)[gives]
        case Reduce():
            return _pooled(node, values) or _argmax(x, node.op) or _reduce(x, node.op, node)
        case Unfold(slides, padding):
            return windows.unfold(x, slides, padding)
        case Fold(slides, sizes) if not has_batch(x.shape[1:]):
            return windows.fold(x, slides, sizes)
        case MaxPool(slides) if windows.can_pool(x, slides):
            return windows.max_pool(x, slides)
        case Convolve(slides):
            return windows.convolve(x, operands[1], slides)
        case ImageGradient(slides, sizes):
            return windows.convolve_transposed(x, operands[1], slides, sizes)
    return None


def _gather(table: Value, positions: Value, stacked: int, node: Node) -> Value:
    last = table.shape[stacked] - 1
    if positions.is_constant:
        places = constant(positions.array.clip(0, last), np.int64, positions.name)
    else:
        places = functions.clip(functions.cast(positions, np.int64), 0, last)
    if not stacked:
        return layout.take(table, places)
    places = layout.reshape(places, (*places.shape, 1))
    return apply("GatherND", table, places, shape=node.shape, batch_dims=stacked)


def _product(a: Value, b: Value, node: Node) -> Value:
    if (single := layout.unexpanded(a)).shape[-2:] == a.shape[-2:]:  # MatMul broadcasts the leading axes
        a = single
    return apply("MatMul", a, b, shape=node.shape)


def _reduce(x: Value, op: Reduce, node: Node) -> Value:
    if op.reducer == "add":
        return apply("ReduceSum", x, integers(op.axes), shape=node.shape)
    return apply("ReduceMax" if op.reducer == "maximum" else "ReduceMin", x, shape=node.shape, axes=op.axes)


def _pooled(node: Node, values: Mapping[Node, Value]) -> Value | None:
    """Lowers the sum of each window as pooling, if the node is one that ONNX can pool."""
    (cells,) = node.operands
    if not isinstance(cells.op, Unfold) or cells.op.padding:
        return None
    x, slides, rank = values[cells.operands[0]], cells.op.slides, len(cells.shape)
    if node.op != Reduce("add", tuple(range(rank - len(slides), rank))) or not windows.can_pool(x, slides):
        return None
    return layout.reshape(windows.sum_pool(x, slides), node.shape)


def _argmax(x: Value, op: Reduce) -> Value | None:
    """Recognises the graph's `argmax`: the least position of those that are not below the largest."""
    match x:
        case Value("Where", [Value("Less", [scores, Value("ReduceMax", [same]) as top]), last, positions]):
            size, axes = x.shape[-1], (len(x.shape) - 1,)
            is_argmax = (
                (scores, scores.shape, x.dtype) == (same, x.shape, np.dtype(np.int32))
                and (op, top.attributes["axes"]) == (Reduce("minimum", axes), axes)
                and functions.number_in(last) == size - 1
                and (positions.is_constant and positions.shape[-1:] == (size,))
                and (positions.array == np.arange(size)).all()
            )
            if is_argmax:
                shape = x.shape[:-1]
                found = apply("ArgMax", scores, shape=shape, dtype=np.int64, axis=axes[0], keepdims=0)
                return layout.reshape(functions.cast(found, np.int32), (*shape, 1))
    return None


def _squared_distances(rows: Value, points: Value) -> Value:
    """The squared distances of rows to points. They come from products, with digits to spare in float64."""
    centre = constant(points.array.mean(0, np.float64).astype(np.float32), np.float64)
    rows, centred = (apply("Sub", functions.cast(x, np.float64), centre) for x in (rows, points))
    norms = constant([np.square(point - centre.array).sum() for point in points.array])
    shape = (rows.shape[0], points.shape[0])
    rest = apply("Gemm", rows, centred, norms, shape=shape, alpha=-2.0, transB=1)
    own = apply("ReduceSumSquare", rows, shape=(shape[0], 1), axes=[1])
    return functions.cast(apply("Abs", apply("Add", rest, own)), np.float32)


def _nearest(rows: Value, points: Value, k: int, metric: Metric) -> dict[str, Value]:
    if metric == "euclidean":
        to_all = _squared_distances(rows, points)
    else:
        row = Value("Parameter", (), rows.shape[1:], rows.dtype, name="row")
        body = _between(points, row, metric)
        to_all = apply("Scan", rows, shape=(rows.shape[0], points.shape[0]), body=body, num_scan_inputs=1)
    positions = apply("TopK", to_all, integers([k]), shape=(rows.shape[0], k), dtype=np.int64, largest=0)
    # Again from differences, so that a row is at exactly 0 from its copy.
    distances = _between(
        layout.take(points, positions), layout.reshape(rows, (rows.shape[0], 1, rows.shape[1])), metric
    )
    return {"distances": distances, "positions": functions.cast(positions, np.int32)}


def _between(many: Value, one: Value, metric: Metric) -> Value:
    differences = apply("Sub", functions.cast(many, np.float64), functions.cast(one, np.float64))
    reducer = "ReduceSumSquare" if metric == "euclidean" else "ReduceL1"
    return functions.cast(
        apply(reducer, differences, shape=many.shape[:-1], axes=[-1], keepdims=0), np.float32
    )

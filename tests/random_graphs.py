"""Random programs on awkward sizes, and the comparison of the native back end with the reference.

A program is used only when rounding cannot change its answer. `well_conditioned` reruns it with errors
ten times those of float32 and draws another if a result moves, as it does near a kink or a tie.
So the tolerance is tight, and a difference means a bug.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from netsharp import graph as g
from netsharp.backends.native import NativeRunner
from netsharp.backends.reference import ReferenceRunner, evaluate
from netsharp.graph.composite import expand_composites
from netsharp.graph.convolution import ConvolutionOp
from netsharp.graph.elementwise import Elementwise, apply
from netsharp.graph.indexing import ScatterAdd
from netsharp.graph.layout import unmerged
from netsharp.graph.node import Op, batch_axes, rewrite, with_rows
from netsharp.graph.normalisation import NormaliseByBatch
from netsharp.graph.products import MatMul
from netsharp.graph.reductions import Reduce
from netsharp.graph.windows import Fold

_ACTIVATIONS = g.ACTIVATIONS | {"gelu": g.gelu}
SIZES = (1, 2, 3, 7, 8, 15, 16, 17, 33, 64, 100, 257)
DTYPES = ("float32", "int32", "uint8", "bool")
LOSSES = (g.softmax_cross_entropy, g.sigmoid_cross_entropy, g.squared_error)
KINDS = ("values", "gradients", "updates")
MOST_ELEMENTS = 30_000

TOLERANCE = 5e-5
"""As a share of the array's largest value."""
SMALLEST_SCALE = 0.01
"""An array that cancels to zero, such as the gradient of a softmax's sum, is held to this scale."""
JITTER = 2e-6


class Case(NamedTuple):
    """The arguments of `assert_native_matches_reference`."""

    program: g.Program
    state: dict
    inputs: dict
    batch_size: int
    order: np.ndarray | None = None


def assert_native_matches_reference(program, state, inputs, batch_size, order=None, **runner_options):
    """Compare the outputs and the final state, and return the native ones by name."""
    expected = results(ReferenceRunner(program, state, batch_size), inputs, order)
    actual = results(NativeRunner(program, state, batch_size, **runner_options), inputs, order)
    assert_same_arrays(actual, expected)
    return actual


def results(runner, inputs, order=None):
    return runner.run(inputs, order) | runner.read()


def assert_same_arrays(actual, expected):
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        tolerance = 0
        if wanted.dtype.kind == "f":
            tolerance = TOLERANCE * np.abs(wanted[np.isfinite(wanted)]).max(initial=SMALLEST_SCALE)
        np.testing.assert_allclose(actual[name], wanted, rtol=0, atol=tolerance, err_msg=name, strict=True)


def well_conditioned(draw, seed):
    """The first case from `draw(rng)` whose results don't depend on rounding."""
    for rng in np.random.default_rng(seed).spawn(30):
        case = draw(rng)
        if _survives_jitter(case):
            return case
    raise AssertionError(f"seed {seed} gave no well-conditioned case")


def _survives_jitter(case):
    def run(program):
        return results(ReferenceRunner(program, case.state, case.batch_size), case.inputs, case.order)

    expected = run(case.program)
    try:
        # The same errors with both signs, so that one of the two runs crosses any kink that is near.
        for size in (JITTER, -JITTER):
            assert_same_arrays(run(_jittered(case.program, size)), expected)
    except AssertionError:
        return False
    return all(np.isfinite(array).all() for array in expected.values())


@dataclass(frozen=True)
class _Jitter(Op, abstract=True):
    rng: np.random.Generator
    size: float
    is_sum: bool

    def infer(self, operands):
        return operands[0].shape, operands[0].dtype

    def value(self, operands, shape):
        (x,) = operands
        # A sum's error follows the size of its terms, however much they cancel.
        scale = np.where(x == 0, 0, np.abs(x).mean() + np.abs(x)) if self.is_sum else x
        return x + self.size * scale * self.rng.uniform(-1, 1, shape)


def _jittered(program, size):
    rng = np.random.default_rng(0)
    rounding = {Elementwise(name) for name in ("add", "subtract", "multiply", "divide")}
    rounding |= {Elementwise(name) for name in ("exp", "log", "sqrt", "tanh", "sin", "cos")}

    def add_error(node):
        op = node.op
        is_sum = isinstance(op, MatMul | ScatterAdd | ConvolutionOp | Fold) or (
            isinstance(op, Reduce) and op.reducer == "add"
        )
        rounds = node.dtype == "float32" and (is_sum or op in rounding)
        return _Jitter(rng, size, is_sum)(node) if rounds else node

    return program.transformed(lambda roots: rewrite(expand_composites(roots), add_error))


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_case(seed, kind, sequences=False, loops=False):
    """A program of one of `KINDS`. Its size grows with `seed % 12`, so low seeds are the ones to debug.

    "values" has several outputs; "gradients" has the output "loss" and, for each real array, its
    gradient "d NAME"; "updates" has outputs and changes state. With `sequences`, it starts by merging
    the batch with time, and its moves often merge and split them. With `loops`, some moves are loops.
    """

    def draw(rng):
        graph = (_RandomLoops if loops else _RandomGraph)(rng, moves=3 + seed % 12, sequences=sequences)
        program = getattr(graph, f"{kind}_program")()
        order = pick(rng, [None, rng.permutation(graph.rows), rng.integers(graph.rows, size=graph.rows + 1)])
        inputs = {name: graph.inputs[name] for name in program.inputs}
        return Case(program, graph.state, inputs, graph.batch_size, order)

    return well_conditioned(draw, [seed, KINDS.index(kind)])


def _fixed_axes(x):
    return [axis for axis, size in enumerate(x.shape) if size > 0]


def _batch_axes(x):
    return batch_axes(x.shape)


def _resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def _as_output(x):
    x = g.reshape(x, unmerged(x.shape))
    batches = _batch_axes(x)
    if len(batches) > 1:
        return _as_output(g.reduce_mean(g.cast(x, "float32"), batches[1:]))
    return g.transpose(x, batches + _fixed_axes(x)) if any(batches) else x


class _RandomGraph:
    """Grows by moves, each of which makes a new value from one of those so far, and maybe from others."""

    def __init__(self, rng, moves, sequences):
        self.rng, self.sequences = rng, sequences
        self.pick = partial(pick, rng)
        self.batch_size = self.pick(SIZES)
        self.rows = int(self.pick([0, 1, 2]) * self.batch_size + rng.integers(self.batch_size) + 1)
        self.inputs, self.state = {}, {}
        shape = (g.BATCH,)
        for _ in range(self.pick([2, 2, 3] if sequences else [1, 1, 1, 2, 2, 3])):
            shape += (self.size_beside(shape),)
        self.values = [self.merge(self.leaf(shape)) if sequences else self.leaf(shape)]
        self.grow(moves)

    def grow(self, moves):
        for _ in range(moves):
            source = self.values[-1] if self.rng.random() < 0.7 else self.pick(self.values)
            move = self.pick(self.real_moves() if source.dtype == "float32" else self.discrete_moves(source))
            self.values.append(self.tamed(move(source)))

    def values_program(self):
        """Every value that nothing uses is an output, and so is one more, which may be used too."""
        used = {operand for node in g.walk(self.values) for operand in node.operands}
        chosen = [x for x in self.values if x not in used] + [self.pick(self.values)]
        return g.Program({f"y{index}": _as_output(x) for index, x in enumerate(chosen)})

    def gradients_program(self):
        loss = self.loss()
        leaves = g.Program({"loss": loss})
        sources = {name: x for name, x in (leaves.inputs | leaves.state).items() if x.dtype == "float32"}
        slopes = zip(sources, g.gradients(loss, list(sources.values())), strict=True)
        return g.Program({"loss": loss} | {f"d {name}": slope for name, slope in slopes})

    def updates_program(self):
        loss = self.loss()
        weights = g.parameters([loss])
        updates = {}
        for weight, slope in zip(weights, g.gradients(loss, weights), strict=True):
            updates |= self.pick([self.descend, self.descend, self.swap, self.mirror])(weight, slope)
        x = self.pick(self.values)
        summary = g.reduce_mean(self.real(x), _batch_axes(x)) if _batch_axes(x) else x
        newest, older = self.leaf(summary.shape, summary.dtype), self.leaf(summary.shape, summary.dtype)
        square, count = self.leaf((self.pick(SIZES[:-1]),) * 2), self.leaf((), "int32")
        updates |= {newest: summary, older: newest, count: count + 1, **self.mirror(square, g.tanh(loss))}
        return g.Program({"loss": loss, "before": older, "y": _as_output(x)}, updates)

    def loss(self):
        terms = []
        for y in map(self.real, self.values_program().outputs.values()):
            # A different factor for each element makes a gradient that is sent to the wrong place show.
            count = prod(with_rows(y.shape, self.batch_size))
            terms.append(g.reduce_sum(y * g.tanh(self.leaf(y.shape))) * count**-0.5)
        return sum(terms[1:], terms[0])

    def descend(self, weight, slope):
        return {weight: weight - 0.25 * g.tanh(slope)}

    def swap(self, weight, slope):
        twin = self.leaf(weight.shape)
        return {weight: twin, twin: self.pick([weight, weight - 0.25 * slope])}

    def mirror(self, weight, slope):
        """An update that goes wrong if it is done in place, since it reads other elements."""
        flipped = g.reshape(g.transpose(weight, range(len(weight.shape))[::-1]), weight.shape)
        return {weight: self.pick([flipped, 0.5 * (flipped - weight) + 0.25 * slope])}

    def leaf(self, shape, dtype="float32"):
        """A new array of any shape: an input if it has a batch axis, and otherwise state."""
        shape = tuple(shape)
        if unmerged(shape) != shape:
            return g.reshape(self.leaf(unmerged(shape), dtype), shape)
        if g.BATCH not in shape:
            name = f"w{len(self.state)}"
            self.state[name] = self.array(shape, dtype)
            return g.parameter(name, shape) if dtype == "float32" else g.state(name, shape, dtype)
        name, first = f"x{len(self.inputs)}", shape.index(g.BATCH)
        row = with_rows(shape[:first] + shape[first + 1 :], 1)
        self.inputs[name] = self.array((self.rows, *row), dtype)
        x = g.batch_input(name, row, dtype)
        if first:
            x = g.transpose(x, [*range(1, first + 1), 0, *range(first + 1, len(shape))])
        return g.broadcast(x, shape)

    def array(self, shape, dtype):
        if dtype == "float32":
            return self.rng.uniform(-2, 2, shape).astype(dtype)
        low, high = {"int32": (-4, 20), "uint8": (0, 256), "bool": (0, 2)}[dtype]
        return self.rng.integers(low, high, shape).astype(dtype)

    def fits(self, shape):
        return len(shape) <= 4 and prod(with_rows(shape, self.batch_size)) <= MOST_ELEMENTS

    def size_beside(self, shape):
        """A size for one more axis, within the limit on elements."""
        room = MOST_ELEMENTS // prod(with_rows(shape, self.batch_size))
        return self.pick([size for size in SIZES if size <= max(room, 1)])

    def like(self, shape, dtype="float32"):
        """An earlier value or a new array."""
        earlier = [x for x in self.values if (x.shape, x.dtype) == (tuple(shape), dtype)]
        return self.pick(earlier) if earlier and self.rng.random() < 0.6 else self.leaf(shape, dtype)

    def partner(self, x, dtype=None):
        """A value that broadcasts to the shape of `x`."""
        thinned = [self.pick([size, size, 1]) for size in x.shape][self.pick([0, 0, 1]) :]
        return self.like(self.pick([x.shape, thinned]), dtype or x.dtype)

    def either_way(self, x):
        return self.pick([(x, self.partner(x)), (self.partner(x), x)])

    def tamed(self, x):
        """Keep numbers so small that no later move overflows or saturates, and the largest off any kink."""
        batch = {name: rows[: self.batch_size] for name, rows in self.inputs.items()}
        largest = np.abs(evaluate([x], self.state | batch)[0].astype(float)).max()
        if x.dtype == "int32" and largest > 1000:
            return g.maximum(-1000, g.minimum(x, 1000))
        return x * float(1.913 / largest) if x.dtype == "float32" and largest > 5 else x

    def real(self, x):
        return x if x.dtype == "float32" else self.tamed(g.cast(x, "float32"))

    def shared_moves(self):
        moves = [self.reshape, self.transpose, self.broadcast, self.slice, self.pad, self.concat, self.select]
        return moves + [self.merge, self.merge, self.split] * self.sequences

    def number_moves(self):
        return [self.arithmetic, self.arithmetic, self.compare, self.reduce, self.reduce, self.argmax]

    def real_moves(self):
        own = [self.function, self.activation, self.product] * 3
        own += [
            self.cast,
            self.divide,
            self.gather,
            self.gather_in_rows,
            self.scatter,
            self.row_loss,
            self.batch_norm,
        ]
        own += [self.pool, self.pool, self.windows, self.convolve, self.convolve]
        own += [self.broadcast_product] * 5 * self.sequences
        return own + self.number_moves() + self.shared_moves()

    def discrete_moves(self, x):
        own = {
            "int32": [self.look_up, self.look_up, self.one_hot, self.bits, *self.number_moves()],
            "uint8": [self.real],
            "bool": [self.logic, self.logic, self.logic, self.choose, self.choose],
        }
        return [self.real, self.real, self.cast, self.gather, *own[x.dtype], self.pick(self.shared_moves())]

    def function(self, x):
        name = self.pick(
            ["negate", "abs", "exp", "log", "sqrt", "tanh", "sin", "cos", "floor", "stop_gradient"]
        )
        if name == "stop_gradient":
            return x * g.stop_gradient(x)
        if name == "floor":  # whole numbers are common, and have no slope
            return g.floor(x + 0.3)
        return apply(name, x * x + 0.25 if name in ("log", "sqrt") else x)

    def bits(self, x):
        return apply("shift_right", apply("xor", *self.either_way(x)), self.pick([29, 30]))

    def activation(self, x):
        name = self.pick([name for name in _ACTIVATIONS if x.shape or name != "softmax"])
        # The root's slope has no bound near zero.
        return _ACTIVATIONS[name](g.select(x > 0, x + 0.25, x) if name == "sqrt" else x)

    def arithmetic(self, x):
        name = self.pick(["add", "subtract", "multiply", "maximum", "minimum"])
        return apply(name, *self.pick([self.either_way(x), self.either_way(x), (-x, 1)]))

    def divide(self, x):
        top, bottom = self.either_way(x)
        return top / (bottom * bottom + 0.5)

    def compare(self, x):
        return apply(self.pick(["less", "less_equal", "equal"]), *self.either_way(x))

    def logic(self, x):
        a, b = self.either_way(x)
        return self.pick([a & b, a | b, ~a & b, ~a | b])

    def select(self, x):
        return g.select(self.partner(x, "bool"), *self.either_way(x))

    def choose(self, x):
        dtype = self.pick(DTYPES)
        return g.select(x, self.partner(x, dtype), self.pick([self.partner(x, dtype), 1]))

    def cast(self, x):
        dtype = self.pick([dtype for dtype in DTYPES if dtype != x.dtype])
        if x.dtype == "float32":
            x = {"int32": x * 3, "uint8": x * x * x * x * x * 9, "bool": g.relu(x)}[dtype]
        return g.cast(x, dtype)

    def reshape(self, x):
        shape, cuts = [], [-1, *_batch_axes(x), len(x.shape)]
        for before, after in pairwise(cuts):
            run = x.shape[before + 1 : after]
            total = prod(run)
            factor = self.pick([size for size in range(1, total + 1) if total % size == 0])
            shape += [*self.pick([[total], [factor, total // factor]] if run else [[]]), *x.shape[after:][:1]]
        return g.reshape(x, shape)

    def merge(self, x):
        axes = [axis for axis in _batch_axes(x) if axis + 1 in _fixed_axes(x)]
        if not axes:
            return x
        axis = self.pick(axes)
        return g.reshape(x, (*x.shape[:axis], prod(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]))

    def split(self, x):
        return g.reshape(x, unmerged(x.shape))

    def transpose(self, x):
        orders = [self.rng.permutation(len(x.shape)).tolist(), range(len(x.shape))[::-1]]
        return g.transpose(x, self.pick(orders))

    def broadcast(self, x):
        axis = self.rng.integers(len(x.shape) + 1)
        size = self.size_beside(x.shape) if _batch_axes(x) else g.BATCH
        shape = (*x.shape[:axis], size, *x.shape[axis:])
        if size == g.BATCH:  # an input brings the batch back, as a bias meets its rows
            return g.select(
                self.leaf(_resized((1,) * len(shape), axis, size), "bool"), self.lifted(x, axis), 1
            )
        return g.broadcast(self.lifted(x, axis), shape) if self.fits(shape) else x

    def lifted(self, x, axis):
        return g.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))

    def with_fixed_axis(self, x):
        x = x if _fixed_axes(x) else self.lifted(x, len(x.shape))
        return x, self.pick(_fixed_axes(x))

    def slice(self, x):
        x, axis = self.with_fixed_axis(x)
        start, stop = sorted(self.rng.choice(x.shape[axis] + 1, 2, replace=False).tolist())
        return g.slice_axis(x, axis, start, stop)

    def pad(self, x):
        x, axis = self.with_fixed_axis(x)
        padded = g.pad(x, axis, self.pick([0, 1, 3, 16]), self.pick([0, 1, 2, 17]))
        return padded if self.fits(padded.shape) else g.pad(x, axis, 1, 0)

    def concat(self, x):
        x, axis = self.with_fixed_axis(x)
        sizes = [x.shape[axis], self.size_beside(_resized(x.shape, axis, 2))][self.pick([0, 1]) :]
        parts = [x, *(self.like(_resized(x.shape, axis, size), x.dtype) for size in sizes)]
        return g.concat([parts[index] for index in self.rng.permutation(len(parts))], axis)

    def some_axes(self, x):
        return [axis for axis in range(len(x.shape)) if self.rng.random() < 0.5] or range(len(x.shape))[-1:]

    def reduce(self, x):
        reducers = [g.reduce_sum, g.reduce_max, g.reduce_min] + [g.reduce_mean] * (x.dtype == "float32")
        reducer, axes = self.pick(reducers), self.some_axes(x)
        return self.pick([reducer(x, axes), x - reducer(x, axes, keepdims=True)])

    def argmax(self, x):
        x, axis = self.with_fixed_axis(x)
        return g.argmax(g.transpose(x, [*(other for other in range(len(x.shape)) if other != axis), axis]))

    def product(self, x):
        while len(x.shape) < 2:
            x = self.lifted(x, len(x.shape))
        *stack, rows, inner = x.shape
        if self.rng.random() < 0.15 and self.fits((*stack, rows, rows)):
            return x @ g.matrix_transpose(x)
        columns = min(self.size_beside((*stack, rows)), self.size_beside((*stack, inner)))
        plain = self.rng.random() < 0.6
        other = self.like((*stack, inner, columns) if plain else (*stack, columns, inner))
        other = other if plain else g.matrix_transpose(other)
        if stack and self.rng.random() < 0.4:  # one matrix for the whole stack
            other = g.broadcast(self.like((inner, columns)), other.shape)
        return self.pick([x @ other, x @ other, g.matrix_transpose(other) @ g.matrix_transpose(x)])

    def broadcast_product(self, x):
        x = self.pick([x, self.split(x)])
        while len(x.shape) < 2:
            x = self.lifted(x, len(x.shape))
        *stack, rows, inner = x.shape
        columns = min(self.size_beside((*stack, rows)), self.size_beside((*stack, inner)))
        stack = self.pick([[], [], [self.pick([size, 1]) for size in stack]])
        if self.rng.random() < 0.25:
            return self.like((*stack, columns, rows)) @ x
        return x @ self.like((*stack, inner, columns))

    def gather(self, x):
        table, axis = self.with_fixed_axis(x)
        table = g.transpose(table, [axis, *(other for other in range(len(table.shape)) if other != axis)])
        shapes = [(), (self.size_beside(table.shape[1:]),), (g.BATCH,), (g.BATCH, 3)]
        shape = self.pick([shape for shape in shapes if not shape or self.fits(shape + table.shape[1:])])
        return g.gather(table, self.like(shape, "int32"))

    def gather_in_rows(self, x):
        x, axis = self.with_fixed_axis(x)
        if axis == 0:
            return self.gather(x)
        tables = g.transpose(x, [0, axis, *(other for other in range(1, len(x.shape)) if other != axis)])
        each = self.pick([(), (self.size_beside(_resized(tables.shape, 1, 1)),)])
        return g.gather_in_rows(tables, self.like((x.shape[0], *each), "int32"))

    def look_up(self, positions):
        row = self.pick([(), (self.size_beside(positions.shape),)])
        return g.gather(self.leaf((self.pick(SIZES), *row)), positions)

    def one_hot(self, positions):
        return g.one_hot(positions, self.size_beside(positions.shape))

    def scatter(self, x):
        rank = self.rng.integers(min(1, len(x.shape)), len(x.shape) + 1)
        return ScatterAdd(self.size_beside(x.shape[rank:]))(x, self.like(x.shape[:rank], "int32"))

    def row_loss(self, x):
        x, _ = self.with_fixed_axis(x)
        return self.pick(LOSSES)(x, g.sigmoid(self.like(x.shape)))

    def slides(self, sizes):
        slides = []
        for size in sizes:
            kernel, dilation = self.pick([1, 2, 3, 5]), self.pick([1, 1, 1, 2])
            overhang, stride = (kernel - 1) * dilation, self.pick([1, 1, 2, 3])
            first = int(self.rng.integers(-overhang, 1 + (size > 2)))
            most = (size - 1 - first) // stride + 1
            count = self.pick([most, max(1, most - overhang // stride)])
            slides.append(g.Slide(kernel, count, stride, first, dilation))
        return slides

    def windowed(self, x):
        """A value with some fixed last axes, and undilated windows on them that each hold a real cell."""
        x = x if len(x.shape) - 1 in _fixed_axes(x) else self.lifted(x, len(x.shape))
        rank = 2 if not batch_axes(x.shape[-2:]) and len(x.shape) > 1 and self.rng.random() < 0.5 else 1
        sizes = x.shape[-rank:]
        kernels = [min(size, self.pick([2, 3])) for size in sizes]
        paddings = [self.pick([0, (kernel - 1) // 2]) for kernel in kernels]
        return x, list(map(g.Slide.over, sizes, kernels, [self.pick([1, 2]) for _ in sizes], paddings))

    def pool(self, x):
        x, slides = self.windowed(x)
        normalise = partial(g.response_norm, alpha=0.5, beta=0.75, offset=1, over_full_kernel=False)
        return self.pick([g.max_pool, g.max_pool, g.mean_pool, normalise])(x, slides)

    def windows(self, x):
        x, _ = self.windowed(x)
        slides = self.slides(x.shape[-1:])
        cells = g.unfold(x, slides)
        return Fold(tuple(slides), x.shape[-1:])(cells * cells) if self.fits(cells.shape) else x

    def convolve(self, x):
        batch = g.BATCH * (2 if self.sequences else 1)
        rows, groups = self.pick([batch, batch, 2]), self.pick([1, 1, 2, 17])
        channels, maps = (self.pick([1, 1, 3] if groups > 2 else [1, 3, 16, 20]) for _ in range(2))
        sizes = self.pick([(9,), (20,), (1, 6), (5, 7), (3, 2, 4)])
        slides = self.slides(sizes)
        images = self.like((rows, groups, channels, *sizes))
        filters = self.like((groups, maps, channels, *(slide.kernel for slide in slides)))
        result = g.convolve_groups(images, filters, slides)
        return self.pick([result, result, *result.op.gradient(result, g.tanh(result))])

    def batch_norm(self, x):
        axes = tuple(_batch_axes(x) or self.some_axes(x))
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return NormaliseByBatch(axes, 0.1)(x, self.like(shape), self.like(shape))


class _RandomLoops(_RandomGraph):
    """One to three loops, each of whose bodies grows by the usual moves from its state and its items."""

    is_in_body = False

    def grow(self, moves):
        self.length = self.pick([1, 2, 3, 5, 9])
        self.stacks = []
        for _ in range(1 + moves // 6):
            super().grow(self.rng.integers(2))
            self.loop(self.rng.integers(moves // 2 + 1))
        super().grow(self.rng.integers(2))

    def tamed(self, x):
        """A body's values can't be looked at, so they are bounded whatever they are."""
        if not self.is_in_body:
            return super().tamed(x)
        if x.dtype == "int32":
            return g.maximum(-20, g.minimum(x, 20))
        grows = isinstance(x.op, MatMul | Reduce | ConvolutionOp) or x.op == Elementwise("exp")
        return g.tanh(x * 0.2) if x.dtype == "float32" and grows else x

    def loop(self, moves):
        # A stack of an earlier loop is often a sequence of this one.
        sequences = [self.sequence() for _ in range(self.pick([0, 1, 1, 1, 2, 3]))]
        initial = [self.initial() for _ in range(self.pick([0, 1, 1, 1, 2, 2, 3]) or not sequences)]
        outside, carried = self.values, self.rng.random() < 0.8

        def step(state, items):
            self.values, self.is_in_body = [*outside, *items, *state], True
            if items and state:
                self.values.append(self.real(state[0]) + self.fitted(items[0], state[0].shape))
            super(_RandomLoops, self).grow(moves)
            inside = self.values[len(outside) :]
            new = [self.next_state(x, inside, carried) for x in state]
            chosen = [
                self.pick([*inside, *new, inside[-1]]) for _ in range(self.pick([0, 1, 1, 2]) or not new)
            ]
            return new, [self.with_rows(y) if mask is not None else _as_output(y) for y in chosen]

        can_mask = all(g.BATCH in x.shape for x in initial) and self.rng.random() < 0.4
        mask = self.leaf((g.BATCH, self.length), "bool") if can_mask else None
        finals, stacks = g.scan(step, initial, sequences, self.pick([False, True]), mask, self.length)
        self.values, self.is_in_body = outside, False
        self.stacks += stacks
        results = [*finals, *stacks]
        # Some results go unused.
        self.values += [x for x in results[:-1] if self.rng.random() < 0.7] + results[-1:]

    def small_shape(self):
        return self.pick([(), *[(size,) for size in SIZES[:9]], (2, 3), (3, 17)])

    def dtype(self):
        return self.pick(["float32"] * 8 + list(DTYPES))

    def sequence(self):
        if self.stacks and self.rng.random() < 0.6:
            return self.pick(self.stacks)
        shape = (*self.pick([(g.BATCH,)] * 5 + [()]), self.length, *self.small_shape())
        return self.pick([self.leaf(shape, self.dtype()), self.fitted(self.values[-1], shape)])

    def initial(self):
        shape, dtype = (*self.pick([(g.BATCH,)] * 5 + [()]), *self.small_shape()), self.dtype()
        zeros = g.broadcast(g.constant(0, dtype), shape)
        return self.pick([zeros, self.like(shape, dtype), self.fitted(self.values[-1], shape, dtype)])

    def next_state(self, old, inside, carried):
        new = self.fitted(self.pick([inside[-1], self.pick(inside)]), old.shape, old.dtype)
        if carried and old.dtype == "float32":
            new = self.pick([g.tanh(new + 0.5 * old), g.sigmoid(new) * old + 0.1, new])
        elif carried and old.dtype == "int32":
            new = self.pick([new, old + 1, g.maximum(old, new)])
        # As it was, another part of the state, an item, or a value from outside.
        return self.like(old.shape, old.dtype) if self.rng.random() < 0.2 else new

    def with_rows(self, x):
        x = _as_output(x)
        return x if _batch_axes(x) else g.broadcast(self.lifted(x, 0), (g.BATCH, *x.shape))

    def fitted(self, x, shape, dtype="float32"):
        """A value of any shape and type that depends on `x`, through a product."""
        x = self.real(_as_output(x))
        if _batch_axes(x) and g.BATCH not in shape:
            x = g.reduce_mean(x, 0)
        rows = g.BATCH if _batch_axes(x) else 1
        x = g.reshape(x, (rows, abs(prod(x.shape))))
        x = g.slice_axis(x, 1, 0, min(x.shape[1], 33))
        y = g.tanh(x @ self.leaf((x.shape[1], abs(prod(shape)))) * (0.5 / x.shape[1] ** 0.5))
        y = g.broadcast(g.reshape(y, [rows if size == g.BATCH else size for size in shape]), shape)
        return y if dtype == "float32" else y > 0 if dtype == "bool" else g.cast(y * 4 + 4.5, dtype)

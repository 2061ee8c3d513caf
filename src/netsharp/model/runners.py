"""Runners for a program whose features may be bytes or a sparse matrix, which back ends don't take."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netsharp import graph as g
from netsharp.backends.devices import runner_on
from netsharp.backends.runner import Runner, joined
from netsharp.data.dataset import FEATURES, Features, is_sparse
from netsharp.graph import Array, Node, Program
from netsharp.graph.elementwise import Elementwise
from netsharp.graph.layout import Broadcast, Reshape
from netsharp.graph.leaves import Input, State
from netsharp.graph.node import rewrite
from netsharp.graph.products import MatMul
from netsharp.options import CPU


def runner_for(
    program: Program,
    state: Mapping[str, Array | float],
    batch_size: int,
    threads: int | None,
    sample: Mapping[str, Features],
    device: str = CPU,
    is_lasting: bool = False,
    is_ragged: bool = False,
) -> Runner:
    """Make a runner for inputs like the sample. Bytes are read as bytes, for a quarter of the traffic.

    See `runner_on` for the last two.
    """
    features = sample.get(FEATURES)
    if features is not None and is_sparse(features):
        first = features[: 1 + DENSE_VALUES // features.shape[1]]

        def spreading(state: Mapping[str, Array | float]) -> Runner:
            some = {FEATURES: first.toarray()}
            runner = runner_on(device, program, state, batch_size, threads, some, False, is_ragged)
            return SpreadingRunner(runner, batch_size)

        if not (product := find_product(program)):
            return spreading(state)
        rest = runner_on(device, product.rest, state, batch_size, threads, {})
        return ProductRunner(product, state, threads, rest, spreading)
    if features is not None and features.dtype == np.uint8:
        program = program.transformed(reading_bytes)
    return runner_on(device, program, state, batch_size, threads, sample, is_lasting, is_ragged)


def reading_bytes(roots: Sequence[Node], names: Container[str] = (FEATURES,)) -> list[Node]:
    """Rebuild the roots so that these float32 inputs are fed as bytes."""
    leaves = [x for x in g.walk(roots) if isinstance(x.op, Input) and g.name_of(x) in names]
    as_bytes = {
        x: g.cast(g.batch_input(g.name_of(x), x.shape[1:], "uint8"), "float32")
        for x in leaves
        if x.dtype == "float32"
    }
    return g.substitute(roots, as_bytes) if as_bytes else list(roots)


DENSE_VALUES = 1 << 21
"""How many values of a sparse matrix are made dense at a time, unless one batch has more."""
_PRODUCT = "sparse/product"


class SpreadingRunner:
    """Spreads a few batches at a time over one block of zeros, which the back end then skips."""

    def __init__(self, runner: Runner, batch_size: int) -> None:
        self._runner, self._batch_size = runner, batch_size

    def read(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        return self._runner.read(names)

    def write(self, values: Mapping[str, Array | float]) -> None:
        self._runner.write(values)

    def run(
        self,
        inputs: Mapping[str, Features],
        order: Array | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> dict[str, Array]:
        matrix = inputs[FEATURES]
        order = np.arange(matrix.shape[0]) if order is None else order
        size = self._batch_size * max(1, DENSE_VALUES // (self._batch_size * matrix.shape[1]))
        block, pieces = np.zeros((min(size, len(order)), matrix.shape[1]), np.float32), []
        for start in range(0, len(order) or 1, size):  # without rows, the outputs still have shapes
            rows = order[start : start + size]
            entries = matrix[rows].tocoo()
            block[entries.coords] = entries.data
            others = {name: array[rows] for name, array in inputs.items() if name != FEATURES}
            pieces.append(self._runner.run({**others, FEATURES: block[: len(rows)]}))
            block[entries.coords] = 0
            if progress:
                progress(start + len(rows))
        return joined(pieces)


@dataclass(frozen=True, eq=False)
class Product:
    """A program that only fills its features' gaps, maybe scales them, and multiplies them by one matrix."""

    weights: str
    factors: str | None
    rest: Program


def find_product(program: Program) -> Product | None:
    products = [
        (node, scaled)
        for node in g.walk(program.roots)
        if isinstance(node.op, MatMul) and isinstance(node.operands[1].op, State)
        if _is_features((scaled := _parted(node.operands[0]))[0])
    ]
    if program.updates or len(products) != 1:
        return None
    ((product, (_, factors)),) = products
    given = g.batch_input(_PRODUCT, product.shape[1:])
    rest = program.transformed(lambda roots: rewrite(roots, lambda node: given if node is product else node))
    return Product(g.name_of(product.operands[1]), factors, rest) if list(rest.inputs) == [_PRODUCT] else None


def _parted(node: Node) -> tuple[Node, str | None]:
    """What a `Scaling` multiplies and the name of its factors, or else the node itself."""
    match node:
        case Node(Elementwise("multiply"), (x, Node(Broadcast(), (Node(Reshape(), (factors,)),)))):
            if isinstance(factors.op, State) and factors.shape == x.shape[1:]:
                return x, factors.op.name
    return node, None


def _is_features(node: Node) -> bool:
    match node:
        case Node(Elementwise("select"), (Node(Elementwise("equal"), (a, b)), kept, _)):
            return a is b is kept and _is_features(kept)
    return isinstance(node.op, Input) and node.op.name == FEATURES


class ProductRunner:
    """Multiplies by the non-zeros alone, so the time doesn't grow with the empty columns."""

    def __init__(
        self,
        product: Product,
        state: Mapping[str, Array | float],
        threads: int | None,
        rest: Runner,
        make_whole: Callable[[Mapping[str, Array | float]], Runner],
    ) -> None:
        """The whole program is needed only for a matrix that has gaps, so it is made when one comes."""
        self._product, self._threads, self._rest, self._make_whole = product, threads, rest, make_whole
        self._state = dict(state)
        self._made: Runner | None = None
        self._multiply = self._multiplier()

    def _multiplier(self) -> Callable[[Features], Array]:
        from netsharp.llvm.routines.sparse_rows import Multiplier

        weights, factors = self._product.weights, self._product.factors
        scales = np.asarray(self._state[factors]) if factors else None
        return Multiplier(np.asarray(self._state[weights]), scales, self._threads)

    @property
    def _whole(self) -> Runner:
        self._made = self._made or self._make_whole(self._state)
        return self._made

    def read(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        return self._whole.read(names)

    def write(self, values: Mapping[str, Array | float]) -> None:
        self._state.update(values)
        self._rest.write(values)
        self._multiply = self._multiplier()
        if self._made:
            self._made.write(values)

    def run(
        self,
        inputs: Mapping[str, Features],
        order: Array | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> dict[str, Array]:
        matrix = inputs[FEATURES] if order is None else inputs[FEATURES][order]
        if np.isnan(matrix.data).any():
            return self._whole.run(inputs, order, progress)
        size, pieces = 1 + DENSE_VALUES // self._product.rest.inputs[_PRODUCT].shape[1], []
        for start in range(0, matrix.shape[0] or 1, size):
            some = matrix if size >= matrix.shape[0] else matrix[start : start + size]
            pieces.append(self._rest.run({_PRODUCT: self._multiply(some)}))
            if progress:
                progress(start + some.shape[0])
        return joined(pieces)

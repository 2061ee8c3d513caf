"""An index of rows, for finding the nearest ones exactly. A sample decides how it compares them.

Wide rows may be projected to a few principal components and the length of the rest, which bound a distance
from below.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from netsharp.backends.native.neighbours.kd_tree import (
    LEAF_ROWS,
    MOST_IN_A_GROUP,
    Originals,
    Queries,
    build_tree,
    find_homes,
    search,
)
from netsharp.graph import Array
from netsharp.graph.neighbours import Metric
from netsharp.llvm.blas import one_blas_thread
from netsharp.llvm.builder import REAL
from netsharp.llvm.routines import Code, Memory, Scratch, Term, aligned, routine
from netsharp.llvm.routines.tiles import TILE_ROWS, Form, strip_width, tile
from netsharp.llvm.sizes import ceil_div, round_up
from netsharp.llvm.target import host

DEPTHS = (16, 32, 48, 64, 96, 128)
_ROWS_A_TASK = 16 * TILE_ROWS
_SHRINKING = 1 - 2**-7
"""Components that are a little short leave a rest that rounding cannot cancel. The bound still holds."""
_POWER_STEPS = 2
_MOST_DIRECT_COLUMNS = 8
_SAMPLED_ROWS, _PROBES = 2048, 48
_CHECKING_COST = 16
"""The cost of a column in one exact distance, which waits for memory, over that of a column in a tile."""
_PAIRS_A_COMPONENT = 300_000
"""With fewer pairs of rows than this, finding a component takes longer than it would save in a search."""
_LARGEST_NORM = 1e30
_GROUP_SIZES = {True: MOST_IN_A_GROUP, False: 32}
"""The queries in a group, by whether rows are wide. Narrow ones share few leaves with other queries."""


def principal_axes(sample: Array, count: int) -> Array:
    """Finds [columns, count] axes, the strongest first. Any orthonormal ones keep the search exact."""
    axes = sample[:count].T
    for _ in range(_POWER_STEPS):
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    components = sample @ axes
    return np.asarray(axes @ np.linalg.eigh(components.T @ components)[1][:, ::-1])


class Projection:
    """Maps rows to `depth` coordinates: their first principal components, and the length of the rest."""

    def __init__(self, centre: Array, axes: Array, depth: int) -> None:
        width = strip_width(host())
        self._centre, self.depth = centre, depth
        padded = np.pad(axes[:, : depth - 1] * _SHRINKING, [(0, 0), (0, round_up(depth, width) - depth + 1)])
        self._strips = aligned((padded.shape[1] // width, len(axes), width))
        self._strips[:] = padded.reshape(len(axes), -1, width).swapaxes(0, 1)

    def __call__(self, rows: Array, threads: int) -> Array:
        count, width = rows.shape
        result, room = aligned((count, self.depth)), Scratch(TILE_ROWS * (width + 2 * DEPTHS[-1]))
        arguments = rows, count, width, self._centre, self._strips, self.depth, result, room
        _project(ceil_div(count, _ROWS_A_TASK), threads, *arguments)
        return result


@routine
def _project(
    code: Code,
    task: Term,
    rows: Memory,
    count: Term,
    width: Term,
    centre: Memory,
    strips: Memory,
    depth: Term,
    result: Memory,
    room: Memory,
) -> None:
    lanes, across = code.lanes, strip_width(code.target)
    stride = (width + lanes - 1) & -lanes
    norms, components = code.local(REAL, TILE_ROWS), code.local(REAL, TILE_ROWS * DEPTHS[-1])
    with code.share(task, _ROWS_A_TASK, count, step=TILE_ROWS) as first:
        live = (count - first).at_most(TILE_ROWS)
        with code.loop(live) as row:
            norm = code.variable(0, REAL, lanes)

            def centre_row(at: Term, read: Callable[[Memory], Term]) -> None:
                room[row * stride + at] = centred = read(rows + (first + row) * width) - read(centre)
                norm.add(centred * centred)

            code.along(width, lanes, centre_row)
            norms[row] = norm.sum()
        with code.loop(depth, step=across) as column:
            centred = [room + stride * row for row in range(TILE_ROWS)]
            sums = tile(
                code, centred, strips + column * width, width, "product", code.constant(0, REAL, across)
            )
            for number, total in enumerate(sums):
                components[column + number * DEPTHS[-1]] = total
        with code.loop(live) as row:
            out, explained = result + (first + row) * depth, code.variable(0, REAL, lanes)
            with code.loop(depth, step=lanes) as column:
                out[column] = values = components.vector(row * DEPTHS[-1] + column, lanes)
                explained.add(values * values)
            out[depth - 1] = (norms[row] - explained.sum()).at_least(0).function("sqrt")


class _Method(NamedTuple):
    form: Form
    centre: Array
    projection: Projection | None = None


class Index:
    """A k-d tree over the points or their principal components. Several threads may search it at once."""

    def __init__(self, points: Array, metric: Metric, threads: int) -> None:
        self.points = points
        with one_blas_thread(points.size):
            self._method = method = _choose_method(points, metric)
        if method.projection:
            coordinates = method.projection(points, threads)
            self._tree = build_tree(coordinates, np.zeros(method.projection.depth, np.float32), threads)
        else:
            self._tree = build_tree(points, method.centre, threads)

    def search(self, given: Array, k: int, threads: int) -> tuple[Array, Array]:
        """The distances and the positions, as `Nearest` defines them."""
        tree, (form, centre, projection), (count, width) = self._tree, self._method, given.shape
        found = np.empty((count, k), np.float32), np.empty((count, k), np.int32)
        if not count:
            return found
        coordinates, norms = given, None
        if form == "product":
            coordinates = projection(given, threads) if projection else given - centre
            norms = np.einsum("ij,ij->i", coordinates, coordinates)
        homes = np.empty(count, np.int32)
        find_homes(1, 1, tree, coordinates, count, homes)
        groups = round_up(ceil_div(count, _GROUP_SIZES[tree.depth > _MOST_DIRECT_COLUMNS]), threads)
        size = ceil_div(count, groups)
        home_level = min((ceil_div(2 * k, LEAF_ROWS) - 1).bit_length(), tree.levels)
        margin = _margin(width, bool(projection))
        queries = Queries(
            count, size, homes.argsort(), homes, home_level, coordinates, norms, margin, k, *found
        )
        search(ceil_div(count, size), threads, tree, queries, form, Originals(self.points, given, width))
        return found


def _margin(width: int, is_projected: bool) -> float:
    """The relative rounding error of a few sums of `width` terms. A projection magnifies it."""
    return (width + 8) * 2.0**-24 * (16 if is_projected else 8)


def _choose_method(points: Array, metric: Metric) -> _Method:
    """Chooses how to compare rows. Products beat differences, but only bound a distance, so need a check."""
    rows, width = points.shape
    direct = _Method(metric, np.zeros(width, np.float32))
    if metric != "euclidean" or width <= _MOST_DIRECT_COLUMNS or rows < _SAMPLED_ROWS // 2:
        return direct
    chosen = np.random.default_rng(0).choice(rows, min(rows, _SAMPLED_ROWS), replace=False)
    sample = points[chosen].astype(np.float32, copy=False)
    largest = float(np.abs(sample).max())
    if largest**2 * width > _LARGEST_NORM:
        return direct
    centre = sample.mean(0, np.float64).astype(np.float32)
    sample -= centre
    norms = np.einsum("ij,ij->i", sample, sample)

    def bounds(coordinates: Array, rest: Array) -> Array:
        products = coordinates[-_PROBES:] @ coordinates[:-_PROBES].T + np.outer(
            rest[-_PROBES:], rest[:-_PROBES]
        )
        return np.asarray(norms[-_PROBES:, None] + norms[:-_PROBES] - 2 * products)

    distances = bounds(sample, 0 * norms)
    nearest = distances.min(1, keepdims=True)

    def cost(depth: int, lower: Array) -> float:
        reach = nearest + _margin(width, depth < width) * (nearest + norms[-_PROBES:, None])
        needless = (lower <= reach).mean() - 1 / lower.shape[1]
        return float(depth + needless * (width + 32) * _CHECKING_COST)

    # The costs are by depth, in which 0 stands for comparing by differences.
    costs = {0: 2.0 * width, width: cost(width, distances)}
    if depths := [depth for depth in DEPTHS if depth <= min(width // 2, rows**2 // _PAIRS_A_COMPONENT)]:
        axes = principal_axes(sample[:-_PROBES] / np.sqrt(norms.max() or 1), depths[-1])
        components = sample @ axes
        for depth in depths:
            kept = components[:, : depth - 1]
            rest = np.sqrt(np.maximum(norms - np.einsum("ij,ij->i", kept, kept), 0))
            costs[depth] = cost(depth, bounds(kept, rest))
    depth = min(costs, key=costs.__getitem__)
    if not depth:
        return direct
    return _Method("product", centre, Projection(centre, axes, depth) if depth < width else None)

"""Projecting rows to a few principal components and the length of the rest, which bound a distance below."""

from collections.abc import Callable

import numpy as np

from netsharp.graph import Array
from netsharp.llvm.builder import REAL
from netsharp.llvm.routines import Code, Memory, Scratch, Term, aligned, routine
from netsharp.llvm.routines.tiles import TILE_ROWS, strip_width, tile
from netsharp.llvm.target import ceil_div, host, round_up

DEPTHS = (16, 32, 48, 64, 96, 128)
_ROWS_A_TASK = 16 * TILE_ROWS
_SHRINKING = 1 - 2**-7
"""Components that are a little short leave a rest that rounding cannot cancel. The bound still holds."""
_POWER_STEPS = 2


def principal_axes(sample: Array, count: int) -> Array:
    """Finds [columns, count] axes, the strongest first. Any orthonormal ones keep the search exact."""
    axes = sample[:count].T
    for _ in range(_POWER_STEPS):
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    components = sample @ axes
    return np.asarray(axes @ np.linalg.eigh(components.T @ components)[1][:, ::-1])


class Projection:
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

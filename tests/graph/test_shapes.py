"""Shape rules: what each operation gives, and what it refuses."""

import numpy as np
import pytest

from netsharp import graph as g
from netsharp.errors import ShapeError
from netsharp.graph import BATCH
from netsharp.graph.indexing import ScatterAdd
from netsharp.graph.leaves import Input
from netsharp.graph.reductions import Reduce
from netsharp.graph.windows import window_views

ROWS = g.batch_input("rows", (6,))
IMAGES = g.batch_input("images", (2, 3))
CODES = g.batch_input("codes", (), "int32")
PIXELS = g.batch_input("pixels", (6,), "uint8")
WEIGHT = g.parameter("weight", (6, 4))
SCALAR = g.state("scalar")
STEPS = g.reshape(IMAGES, (BATCH * 2, 3))


@pytest.mark.parametrize(
    ("node", "shape", "dtype"),
    [
        (ROWS + g.state("bias", (6,)), (BATCH, 6), "float32"),
        (g.state("column", (3, 1)) * g.state("row", (5,)), (3, 5), "float32"),
        (np.float32(2) * ROWS, (BATCH, 6), "float32"),
        (CODES + 1, (BATCH,), "int32"),
        (ROWS > 0, (BATCH, 6), "bool"),
        (g.select(ROWS > 0, PIXELS, 255), (BATCH, 6), "uint8"),
        (g.cast(PIXELS, "float32"), (BATCH, 6), "float32"),
        (g.reshape(IMAGES, (BATCH, 3, 1, 2)), (BATCH, 3, 1, 2), "float32"),
        (g.transpose(IMAGES, (2, 0, 1)), (3, BATCH, 2), "float32"),
        (g.broadcast(SCALAR, (BATCH, 2)), (BATCH, 2), "float32"),
        (g.slice_axis(ROWS, -1, 1, 4), (BATCH, 3), "float32"),
        (g.pad(IMAGES, 1, 2, 1), (BATCH, 5, 3), "float32"),
        (g.concat([PIXELS, PIXELS], -1), (BATCH, 12), "uint8"),
        (g.reduce_sum(IMAGES), (), "float32"),
        (g.reduce_max(IMAGES, (0, -1)), (2,), "float32"),
        (g.reduce_mean(IMAGES, 0, keepdims=True), (1, 2, 3), "float32"),
        (g.argmax(IMAGES), (BATCH, 2), "int32"),
        (ROWS @ WEIGHT, (BATCH, 4), "float32"),
        (g.matrix_transpose(ROWS) @ ROWS, (6, 6), "float32"),
        (ROWS @ g.matrix_transpose(ROWS), (BATCH, BATCH), "float32"),
        (IMAGES @ g.matrix_transpose(IMAGES), (BATCH, 2, 2), "float32"),
        (IMAGES @ g.state("shared", (3, 5)), (BATCH, 2, 5), "float32"),
        (g.state("mixer", (7, 1, 4, 2)) @ IMAGES, (7, BATCH, 4, 3), "float32"),
        (g.reshape(STEPS, (BATCH * 6,)), (BATCH * 6,), "float32"),
        (g.reshape(STEPS, (BATCH, 6)), (BATCH, 6), "float32"),
        (g.gather(WEIGHT, CODES), (BATCH, 4), "float32"),
        (ScatterAdd(9)(ROWS, CODES), (9, 6), "float32"),
        (g.one_hot(CODES, 5), (BATCH, 5), "float32"),
        (g.softmax_cross_entropy(ROWS, ROWS), (BATCH,), "float32"),
    ],
    ids=str,
)
def test_result_has_the_expected_shape_and_type(node, shape, dtype):
    assert (node.shape, node.dtype) == (shape, dtype)


REFUSALS = [
    (lambda: ROWS + g.state("short", (5,)), r"cannot broadcast \[1, 5\] to \[batch, 6\]"),
    (lambda: ROWS + g.state("square", (6, 6)), "cannot broadcast"),
    (lambda: ROWS + PIXELS, r"add cannot take float32\[batch, 6\], uint8\[batch, 6\]"),
    (lambda: g.exp(CODES), "exp cannot take int32"),
    (lambda: ROWS & ROWS, "and cannot take float32"),
    (lambda: g.select(ROWS, 1, 0), "select cannot take"),
    (lambda: CODES * 0.5, "0.5 is not a value of int32"),
    (lambda: g.constant(256, "uint8"), "not a value of uint8"),
    (lambda: g.state("empty", (3, 0)), "empty shape"),
    (lambda: g.state("per row", (BATCH, 2)), "cannot have a batch axis"),
    (lambda: Input("late", (2, BATCH))(), "batch as its first axis"),
    (lambda: g.reshape(ROWS, (BATCH, 5)), r"cannot reshape \[batch, 6\] to \[batch, 5\]"),
    (lambda: g.reshape(ROWS, (2, BATCH, 3)), "cannot reshape"),
    (lambda: Reduce("add", ())(ROWS), r"cannot reduce float32\[batch, 6\] over \(\)"),
    (lambda: g.reshape(ROWS, (BATCH, -2, -3)), r"to \[batch, batch\*2, batch\*3\]"),
    (lambda: g.reshape(g.transpose(IMAGES, (1, 0, 2)), (BATCH * 2, 3)), "cannot reshape"),
    (lambda: g.slice_axis(STEPS, 0, 0, 1), "no axis 0 of fixed size"),
    (lambda: g.gather(STEPS, CODES), "fixed number of rows"),
    (lambda: g.state("per step", (BATCH * 2, 2)), "cannot have a batch axis"),
    (lambda: g.batch_input("x", (BATCH * 2,)), "batch as its first axis"),
    (lambda: g.iota(BATCH * 2), "cannot count"),
    (lambda: g.Program({"y": STEPS}), "not be merged"),
    (lambda: g.state("wide", (), "float64"), "one of float32, int32, uint8, bool, not 'float64'"),
    (lambda: g.transpose(IMAGES, (0, 1, 1)), "not an order of the axes"),
    (lambda: g.broadcast(WEIGHT, (4,)), "cannot broadcast"),
    (lambda: g.slice_axis(ROWS, 1, 2, 7), "2:7 is outside axis 1"),
    (lambda: g.slice_axis(ROWS, 1, 2, 2), "2:2 is outside axis 1"),
    (lambda: g.slice_axis(ROWS, 0, 0, 1), "no axis 0 of fixed size"),
    (lambda: g.slice_axis(ROWS, 2, 0, 1), "no axis 2"),
    (lambda: g.pad(ROWS, 0, 1, 0), "no axis 0 of fixed size"),
    (lambda: g.pad(ROWS, 1, -1, 2), "cannot be negative"),
    (lambda: g.concat([ROWS, ROWS], 0), "no axis 0 of fixed size"),
    (lambda: g.concat([ROWS, IMAGES], 1), "cannot join"),
    (lambda: g.concat([ROWS, PIXELS], 1), "cannot join"),
    (lambda: g.concat([], 0), "nothing to join"),
    (lambda: g.reduce_sum(ROWS, 2), "no axis 2"),
    (lambda: g.reduce_sum(ROWS, (1, -1)), "cannot reduce"),
    (lambda: g.reduce_sum(PIXELS, 1), "cannot reduce uint8"),
    (lambda: g.argmax(CODES), "cannot run over the batch axis"),
    (lambda: g.argmax(SCALAR), "no axis -1"),
    (lambda: WEIGHT @ WEIGHT, r"cannot multiply \[6, 4\] by \[6, 4\]"),
    (lambda: IMAGES @ g.state("stack", (5, 3, 2)), "cannot multiply"),
    (lambda: PIXELS @ WEIGHT, "takes float32"),
    (lambda: g.gather(ROWS, CODES), "fixed number of rows"),
    (lambda: g.gather(WEIGHT, ROWS), "must be int32"),
    (lambda: ScatterAdd(3)(WEIGHT, CODES), "each row needs one position"),
    (lambda: g.sigmoid(ROWS, ROWS), "wrong number of operands"),
    (lambda: g.softmax_cross_entropy(ROWS, g.state("prior", (6,))), "operands of one shape"),
    (lambda: g.squared_error(g.batch_input("y", (1,)), g.batch_input("t", ())), "operands of one shape"),
    (lambda: g.Program({"y": g.matrix_transpose(ROWS)}), "first axis of the output 'y'"),
    (lambda: g.Program(updates={WEIGHT: SCALAR}), "cannot be updated"),
    (lambda: g.Program(updates={ROWS: ROWS}), "cannot be updated"),
    (lambda: g.Program(updates={SCALAR: SCALAR + 1, g.state("scalar"): SCALAR}), "updated twice"),
    (lambda: g.parameters([WEIGHT + g.parameter("weight", (4,))]), "two different arrays are named"),
]


@pytest.mark.parametrize(("build", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_misfit_is_refused_with_a_reason(build, message):
    with pytest.raises(ShapeError, match=message):
        build()


def test_a_type_is_its_name_and_knows_its_size():
    for name in ("float32", "int32", "uint8", "bool"):
        dtype = g.state("x", (), name).dtype
        assert (dtype, np.dtype(dtype), dtype.size) == (name, name, np.dtype(name).itemsize)


def test_a_node_has_no_truth_value():
    with pytest.raises(TypeError, match="use select"):
        bool(ROWS > 0)


def test_a_deep_graph_needs_no_recursion():
    y = SCALAR
    for _ in range(3000):
        y = -y
    (slope,) = g.gradients(y, [SCALAR])
    assert len(g.walk([slope])) == 3001


def test_windows_are_views_only_while_nothing_needs_them_whole():
    cells = g.unfold(g.batch_input("x", (8,)), [g.Slide.over(8, 3)])
    squares = cells * cells
    assert window_views([g.reduce_sum(squares, [2])]) == {cells, squares}
    assert window_views([squares]) == {cells}
    assert not window_views([cells @ g.transpose(cells, [0, 2, 1])])

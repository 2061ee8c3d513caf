"""A loop gives the values and gradients of its steps written out."""

import numpy as np
import pytest

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.errors import ShapeError
from netsharp.graph.loops import Loop, in_order
from netsharp.graph.node import with_rows
from netsharp.graph.products import MatMul

STEPS, ROWS = 5, 3
X, MASK = g.batch_input("x", (STEPS, 2)), g.batch_input("mask", (STEPS,), "bool")
START = g.batch_input("start", (3,))
W, U, BIAS = g.parameter("w", (2, 6)), g.parameter("u", (6, 3)), g.parameter("b", (6,))


def cell(state, items):
    (h, count), (x,) = state, items
    z = g.tanh(x * 2) @ W + h @ g.matrix_transpose(U) + BIAS
    gate = g.sigmoid(g.slice_axis(z, 1, 0, 3))
    h = gate * h + (1 - gate) * g.tanh(g.slice_axis(z, 1, 3, 6)) * START
    return [h, count + 1], [h * g.cast(count, "float32"), z]


def unrolled(step, state, sequences, reverse, mask):
    def item(x, time):
        return g.reshape(g.slice_axis(x, 1, time, time + 1), (g.BATCH, *x.shape[2:]))

    outputs = {}
    for time in range(STEPS)[:: -1 if reverse else 1]:
        new, ys = step(state, [item(x, time) for x in sequences])
        if mask is not None:
            is_real = g.slice_axis(mask, 1, time, time + 1)
            new = [g.select(is_real, a, b) for a, b in zip(new, state, strict=True)]
            ys = [g.select(is_real, y, 0) for y in ys]
        state, outputs[time] = new, [g.reshape(y, (g.BATCH, 1, *y.shape[1:])) for y in ys]
    return state, [g.concat(ys, 1) for ys in zip(*(outputs[time] for time in range(STEPS)), strict=True)]


def roots_with(loop, reverse=False, mask=None):
    count = g.broadcast(g.constant(0, "int32"), (g.BATCH, 1))
    finals, stacks = loop(cell, [START, count], [X], reverse, mask)
    loss = sum(g.reduce_sum(g.sin(y)) for y in (finals[0], *stacks))
    first = g.gradients(loss, [W, U, BIAS, X, START])
    return [*finals, *stacks, *first, *g.gradients(g.reduce_sum(first[1] * first[1]), [W, U])]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("mask", [None, MASK])
def test_values_and_gradients_of_two_orders_match_the_unrolled_loop(reverse, mask):
    rng = np.random.default_rng(0)
    arrays = {g.name_of(x): rng.normal(size=with_rows(x.shape, ROWS)) for x in (X, START, W, U, BIAS)}
    arrays["mask"] = rng.random((ROWS, STEPS)) < 0.7
    looped = g.graph_from_json(g.graph_to_json(roots_with(g.scan, reverse, mask)))
    expected = evaluate(roots_with(unrolled, reverse, mask), arrays, np.float64)
    for ours, theirs in zip(evaluate(looped, arrays, np.float64), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


def test_only_the_states_product_stays_in_each_loop():
    loops = [unit for unit in in_order(roots_with(g.scan)[:-2]) if isinstance(unit, Loop)]
    assert [sum(isinstance(node.op, MatMul) for node in loop.body) for loop in loops] == [1, 1]


def test_a_loop_needs_no_sequence_and_no_batch():
    _, (powers,) = g.scan(lambda state, _: ([state[0] * 2], state), [g.constant(1)], length=4)
    assert evaluate([powers], {})[0].tolist() == [1, 2, 4, 8]


def nested(state, items):
    return g.scan(lambda inner, _: ([inner[0] + state[0]], []), [START], length=2)


@pytest.mark.parametrize(
    ("step", "sequences", "message"),
    [
        (nested, [X], "inside another"),
        (lambda state, items: (items, []), [X], r"from float32\[batch, 3\] to float32\[batch, 2\]"),
        (lambda state, items: (state, []), [X, START], "one number of steps"),
    ],
)
def test_a_wrong_loop_is_refused(step, sequences, message):
    with pytest.raises(ShapeError, match=message):
        g.scan(step, [START], sequences)


def test_a_steps_value_cannot_leave_its_loop():
    leaked = []
    g.scan(lambda state, items: (leaked.extend(items) or state, []), [START], [X])
    with pytest.raises(ShapeError, match="outside its loop"):
        evaluate(leaked, {"x": np.zeros((1, STEPS, 2))})

"""Products of stacks, and batch and time as one axis, in every back end."""

from collections import Counter

import numpy as np
import pytest
from exports.test_onnx_graphs import assert_runtime_matches_reference, random_outputs
from random_graphs import KINDS, assert_same_arrays, random_case, results
from random_networks import dense

from netsharp import graph as g
from netsharp.backends.devices import runner_on
from netsharp.backends.reference import ReferenceRunner, evaluate
from netsharp.errors import ShapeError
from netsharp.graph import BATCH
from netsharp.graph.data_parallel import as_mean, cut_at_sums
from netsharp.graph.node import with_rows
from netsharp.graph.products import MatMul


def tagger(time, width, hidden):
    """A step of descent on a loss for each of the batch's `time` steps, with its state and 23 rows."""
    rng, state = np.random.default_rng(0), {}
    values = g.tanh(dense(g.batch_input("x", (time, width)), "first", hidden, state, rng))
    logits = dense(g.reshape(values, (BATCH * time, hidden)), "last", 3, state, rng)
    tags = g.reshape(g.batch_input("tags", (time,), "int32"), (BATCH * time,))
    loss = g.reduce_mean(g.softmax_cross_entropy(logits, g.one_hot(tags, 3)))
    weights = g.parameters([loss])
    updates = {
        w: w - 0.5 * as_mean(slope) for w, slope in zip(weights, g.gradients(loss, weights), strict=True)
    }
    outputs = {"loss": loss, "y": g.reshape(g.softmax(logits), (BATCH, time, 3))}
    rows = rng.normal(size=(23, time, width)).astype(np.float32)
    return (
        g.Program(outputs, updates),
        state,
        {"x": rows, "tags": rng.integers(3, size=(23, time), dtype="i4")},
    )


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((BATCH, 5, 3), (3, 2)),
        ((5, BATCH, 2, 3), (1, 1, 1, 3, 2)),
        ((2, 3), (BATCH, 3, 5)),
        ((BATCH, 1, 2, 3), (6, 3, 5)),
        ((2, 5, 3), (3, 2)),
        ((1, 1, 1, 4, 3), (5, BATCH, 3, 2)),
    ],
)
def test_a_product_broadcasts_as_numpy_does(left, right):
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=with_rows(shape, 4)) for name, shape in (("a", left), ("b", right))}

    def leaf(name, shape):
        if BATCH not in shape:
            return g.state(name, shape)
        axis = shape.index(BATCH)
        arrays[name] = arrays[name].swapaxes(0, axis)
        order = [{0: axis, axis: 0}.get(other, other) for other in range(len(shape))]
        return g.transpose(g.batch_input(name, arrays[name].shape[1:]), order)

    expected = arrays["a"] @ arrays["b"]
    (found,) = evaluate([leaf("a", left) @ leaf("b", right)], arrays, np.float64)
    np.testing.assert_allclose(found, expected, strict=True)


def test_a_shared_matrix_has_one_product_as_its_gradient():
    weights = g.parameter("weights", (3, 2))
    (slope,) = g.gradients(g.batch_input("x", (5, 3)) @ weights, [weights])
    assert slope.op == MatMul()
    assert [x.shape for x in slope.operands] == [(3, BATCH * 5), (BATCH * 5, 2)]


@pytest.mark.parametrize("columns", [1, 2])
def test_so_has_one_that_multiplies_a_few_columns_from_the_left(columns):
    weights, rng = g.parameter("weights", (7, 3)), np.random.default_rng(0)
    y = weights @ g.batch_input("x", (3, columns))
    arrays = {"weights": rng.normal(size=(7, 3)), "x": rng.normal(size=(4, 3, columns))}
    np.testing.assert_allclose(evaluate([y], arrays, np.float64)[0], arrays["weights"] @ arrays["x"])
    products = [x.shape for x in g.walk(g.gradients(y, [weights])) if x.op == MatMul()]
    assert products == [(3, 7)]


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
@pytest.mark.parametrize(("sizes", "batch_size"), [((7, 5, 17), 1), ((17, 33, 65), 16), ((2, 1, 3), 7)])
def test_training_matches_the_reference_with_a_short_last_batch(device, sizes, batch_size):
    program, state, inputs = tagger(*sizes)
    expected = results(ReferenceRunner(program, state, batch_size), inputs)
    assert_same_arrays(results(runner_on(device, program, state, batch_size, None, {}), inputs), expected)


def test_onnx_matches_the_reference():
    program, state, inputs = tagger(7, 5, 17)
    assert assert_runtime_matches_reference(program.outputs, state, inputs).count("Gemm") == 1


def test_ranks_with_uneven_parts_of_a_batch_make_the_same_step():
    program, state, inputs = tagger(7, 5, 17)
    halves, sums = cut_at_sums(g.Program(updates=program.updates)), Counter()
    summing = runner_on("cpu", halves.summing, state, 16, None, {})
    for part in np.split(np.arange(23), [16]):
        summing.run(inputs, part)
        sums.update(summing.read(map(g.name_of, halves.summing.updates)))
    updating = ReferenceRunner(halves.updating, state | dict(sums), 1)
    updating.run({"any": np.zeros(1)})
    whole = ReferenceRunner(program, state, 23)
    whole.run(inputs)
    assert_same_arrays(updating.read(state), whole.read(state))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_random_graphs_match_in_native_code_and_pytorch_after_a_trip_through_json(kind, seed):
    program, state, inputs, batch_size, order = random_case(seed, kind, sequences=True)
    restored = program.transformed(lambda roots: g.graph_from_json(g.graph_to_json(roots)))
    expected = results(ReferenceRunner(program, state, batch_size), inputs, order)
    for device in ("cpu", "torch-cpu"):
        runner = runner_on(device, restored, state, batch_size, None, {})
        assert_same_arrays(results(runner, inputs, order), expected)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_match_in_onnx(seed):
    outputs, state, inputs = random_outputs(seed, sequences=True)
    if outputs:
        assert_runtime_matches_reference(outputs, state, inputs)


def test_merging_time_with_a_batch_that_follows_it_says_what_to_do():
    time_first = g.transpose(g.batch_input("x", (6, 4)), (1, 0, 2))
    with pytest.raises(ShapeError, match=r"\[6, batch, 4\] to \[batch\*6, 4\]; only a transposition can"):
        g.reshape(time_first, (BATCH * 6, 4))
    with pytest.raises(ShapeError, match=r"to \[batch\*5, 4\]$"):
        g.reshape(time_first, (BATCH * 5, 4))

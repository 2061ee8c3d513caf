"""The passes give a training step the structure that its speed depends on."""

import numpy as np
import pytest
from random_graphs import assert_native_matches_reference
from random_networks import dense, row_losses

from netsharp import graph as g
from netsharp.backends.native.compile import generate, plan_stages
from netsharp.backends.native.request import Request
from netsharp.llvm.target import host
from netsharp.nn.update_rules import SGD, AdamW
from netsharp.training.step import training_step


def planned(optimiser, batch_size, sparse=(), shift=0, widths=(784, 100, 10)):
    values = g.batch_input("x", widths[:1]) * g.state("scale", widths[:1])
    values = values - shift if shift else values
    for number, width in enumerate(widths[1:]):
        values = dense(
            g.sigmoid(values) if number else values, str(number), width, {}, np.random.default_rng(0)
        )
    program = training_step(row_losses(g.softmax_cross_entropy, values), optimiser, g.state("rate"))
    return plan_stages(Request(program, batch_size, 2, sparse, host()))


def stages(schedule):
    return schedule.stages


def first_layer_update(schedule):
    (stage,) = [s for s in stages(schedule) if "0/weight" in [p.buffer.name for p in s.nest.writes()]]
    return stage


def test_the_optimiser_runs_in_place_inside_the_product_that_gives_the_gradient():
    update = first_layer_update(planned(AdamW(), 32))
    assert update.nest.reduction
    assert {p.buffer.name for p in update.nest.writes()} == {"0/weight", "0/weight/mean", "0/weight/square"}


@pytest.mark.parametrize("batch_size", [1, 32])
def test_zeros_are_skipped_forwards_and_in_the_update(batch_size):
    schedule = planned(SGD(), batch_size, sparse=("x",))
    assert first_layer_update(schedule).skip
    assert sum(bool(stage.skip) for stage in stages(schedule)) == 2


def test_nothing_is_skipped_once_scaling_has_moved_the_zeros():
    assert not any(stage.skip for stage in stages(planned(SGD(), 32, sparse=("x",), shift=1)))


def test_filling_gaps_keeps_zeros_skipped_and_vanishes_for_bytes():
    def predicting(dtype):
        x = g.fill_gaps(g.cast(g.batch_input("x", (784,), dtype), "float32"), g.state("fills", (784,)))
        return Request(g.Program({"y": x @ g.state("weights", (784, 100))}), 32, 1, ("x",), host())

    assert any(stage.skip for stage in stages(plan_stages(predicting("float32"))))
    assert "fills" not in generate(predicting("uint8"))[0].slots


def test_a_narrow_layer_has_its_vectors_along_the_batch():
    products = [s for s in stages(planned(SGD(), 64, widths=(300, 2))) if s.nest.reduction and s.row_axis]
    assert products and all(stage.vector_axis.extent > 2 for stage in products)


def test_few_maps_have_their_vectors_along_the_batch():
    x, filters = g.batch_input("x", (3, 9, 9)), g.parameter("filters", (2, 3, 3, 3))
    maps = g.convolve(x, filters, [g.Slide.over(9, 3, 2, 1)] * 2)
    program = training_step(g.reduce_mean(maps * maps, (1, 2, 3)), SGD(), g.constant(0.1))
    sums = [
        s for s in stages(plan_stages(Request(program, 64, 1, (), host()))) if s.row_axis and s.nest.reduction
    ]
    assert sums and all((stage.horizontal_axis or stage.vector_axis).is_batch for stage in sums)
    rng = np.random.default_rng(0)
    state, inputs = {"filters": rng.normal(size=filters.shape)}, {"x": rng.normal(size=(150, 3, 9, 9))}
    assert_native_matches_reference(program, state, inputs, 64)


@pytest.mark.parametrize("batch_size", [1, 32])
def test_weights_that_are_held_transposed_give_the_same_code(batch_size):
    def code(weights):
        hidden = g.relu(g.batch_input("x", (70,)) @ weights("first", 70, 100))
        logits = g.relu(hidden @ weights("second", 100, 50)) @ weights("last", 50, 2)
        program = training_step(row_losses(g.softmax_cross_entropy, logits), AdamW(), g.state("rate"))
        return generate(Request(program, batch_size, 2, (), host()))[1]

    plain = code(lambda name, inputs, outputs: g.parameter(name, (inputs, outputs)))
    turned = code(lambda name, inputs, outputs: g.matrix_transpose(g.parameter(name, (outputs, inputs))))
    assert turned.splitlines() == plain.splitlines()


def test_weights_whose_vectors_are_gathered_take_no_more_room():
    weights = g.broadcast(g.state("w", (1, 5000, 10)), (g.BATCH, 5000, 10))
    narrow = g.batch_input("x", (200,)) @ g.state("v", (200, 10))  # which lies with its rows last
    columns = g.reshape(narrow, (g.BATCH, 10, 1))
    manifest, _ = generate(Request(g.Program({"y": weights @ columns}), 32, 1, (), host()))
    assert manifest.state_bytes < 400_000


def test_threads_follow_the_size_of_the_work():
    assert planned(SGD(), 32).parts == 2
    assert planned(SGD(), 4, widths=(4, 8, 3)).parts == 1


def test_a_very_long_chain_compiles():
    values = g.batch_input("x", (5,))
    for _ in range(1500):
        values = 1 - values
    assert_native_matches_reference(g.Program({"y": values}), {}, {"x": np.ones((3, 5), np.float32)}, 2)


def test_large_rows_pass_through_convolutions_a_few_at_a_time():
    maps = g.convolve(
        g.batch_input("x", (1, 40, 40)), g.state("filters", (32, 1, 3, 3)), [g.Slide(3, 38)] * 2
    )
    program = g.Program({"y": g.max_pool(maps, [g.Slide(2, 19, 2)] * 2)})
    few, many = (generate(Request(program, rows, 1, (), host()))[0].scratch_bytes for rows in (3, 48))
    assert many < 16 * few / 2


def wide_convolutions(rng):
    """Wide enough for Winograd's method, and for weights that rows share piece by piece."""
    x, state = g.batch_input("x", (64, 9, 9)), {}
    values = x
    for name in "ab":
        state[name] = rng.normal(0, 1 / 24, (64, 64, 3, 3))
        values = g.tanh(
            g.convolve(values, g.parameter(name, state[name].shape), [g.Slide.over(9, 3, 1, 1)] * 2)
        )
    return values + x, state, {"x": rng.normal(size=(11, 64, 9, 9))}


def test_wide_convolutions_train_by_winograds_method():
    y, state, inputs = wide_convolutions(np.random.default_rng(0))
    program = training_step(g.reduce_mean(y * y, (1, 2, 3)), SGD(momentum=0.9), g.constant(1))
    sums = [stage.nest.reduction for stage in stages(plan_stages(Request(program, 8, 2, (), host())))]
    assert not any(len(each.axes) > 2 and each.axes[0].extent == 3 for each in sums if each)
    assert_native_matches_reference(program, state, inputs, 8)


@pytest.mark.parametrize("rows", [1, 11])
def test_fixed_filters_are_transformed_ahead_and_one_row_is_shared_between_threads(rows):
    y, state, inputs = wide_convolutions(np.random.default_rng(0))
    manifest, _ = generate(Request(g.Program({"y": y}), rows, 2, (), host(), prepares=True))
    assert manifest.prepared_from == ["a", "b"]
    assert (manifest.parts, manifest.independent_rows) == ((2, False) if rows == 1 else (1, True))
    assert_native_matches_reference(g.Program({"y": y}), state, {"x": inputs["x"][:rows]}, 16)


def test_winograds_method_stores_no_more_results_than_an_axis_has():
    rng, filters = np.random.default_rng(0), g.state("filters", (64, 64, 7, 3))
    y = g.convolve(g.batch_input("x", (64, 7, 18)), filters, [g.Slide(7, 1), g.Slide(3, 16)])
    state, inputs = {"filters": rng.normal(size=filters.shape)}, {"x": rng.normal(size=(9, 64, 7, 18))}
    assert_native_matches_reference(g.Program({"y": y}), state, inputs, 32)


@pytest.mark.parametrize(("time", "tiled_along_batch"), [(2, True), (5, True), (6, False), (40, False)])
def test_a_product_of_short_sequences_has_tiles_along_the_batch(time, tiled_along_batch):
    rng = np.random.default_rng(0)
    program = g.Program({"y": g.relu(g.batch_input("x", (time, 24)) @ g.state("weights", (24, 40)))})
    (product,) = [s for s in stages(plan_stages(Request(program, 32, 1, (), host()))) if s.nest.reduction]
    assert product.row_axis.is_batch == tiled_along_batch
    state, inputs = {"weights": rng.normal(size=(24, 40))}, {"x": rng.normal(size=(45, time, 24))}
    assert_native_matches_reference(program, state, inputs, 32)

"""Values that the graph defines in its own way, worked out by hand."""

import numpy as np

from netsharp import graph as g
from netsharp.backends.reference import ReferenceRunner, evaluate
from netsharp.graph.indexing import ScatterAdd

NUMBERS = g.batch_input("numbers", ())
CODES = g.batch_input("codes", (), "int32")


def value(node, **arrays):
    return evaluate([node], {name: np.array(array) for name, array in arrays.items()})[0].tolist()


def test_a_cast_truncates_and_saturates():
    numbers = [-1.9, 1.9, 300, 1e20, -np.inf, np.nan]
    assert value(g.cast(NUMBERS, "int32"), numbers=numbers) == [-1, 1, 300, 2**31 - 1, -(2**31), 0]
    assert value(g.cast(NUMBERS, "uint8"), numbers=numbers) == [0, 1, 255, 255, 0, 0]


def test_argmax_takes_the_first_of_equals():
    assert value(g.argmax(g.batch_input("x", (4,))), x=[[1, 7, 7, 0], [2, 2, 2, 2], [0, 1, 2, 3]]) == [
        1,
        0,
        3,
    ]


def test_positions_past_either_end_are_clamped():
    codes = [-5, 0, 1, 9]
    assert value(g.gather(g.state("table", (3,)), CODES), table=[10, 20, 30], codes=codes) == [10, 10, 20, 30]
    assert value(ScatterAdd(3)(NUMBERS, CODES), numbers=[1, 2, 4, 8], codes=codes) == [3, 4, 8]


def test_one_hot_of_an_unknown_code_is_all_zeros():
    assert value(g.one_hot(CODES, 2), codes=[1, -1, 2]) == [[0, 1], [0, 0], [0, 0]]


def test_batch_moments_see_only_the_rows_of_a_short_batch():
    mean, variance = g.batch_moments(NUMBERS)
    runner = ReferenceRunner(g.Program({"mean": mean, "variance": variance}), {}, batch_size=4)
    last = runner.run({"numbers": np.array([9, 9, 9, 9, 1, 5], np.float32)})
    assert (last["mean"], last["variance"]) == (3, 4)


def test_updates_all_read_the_old_state():
    a, b = g.state("a"), g.state("b")
    runner = ReferenceRunner(g.Program(updates={a: b, b: a + g.reduce_sum(NUMBERS)}), {"a": 1, "b": 2}, 1)
    runner.run({"numbers": np.array([10], np.float32)})
    assert runner.read() == {"a": 2, "b": 11}

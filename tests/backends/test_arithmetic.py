"""The scalar functions that the native back end writes out itself, at their edges."""

import numpy as np
import pytest

from netsharp import graph as g
from netsharp.backends.native import NativeRunner
from netsharp.backends.reference import ReferenceRunner
from netsharp.graph import random
from netsharp.graph.elementwise import apply


def native(function, *columns):
    inputs = {str(number): column for number, column in enumerate(columns)}
    operands = [g.batch_input(name, (), str(column.dtype)) for name, column in inputs.items()]
    return NativeRunner(g.Program({"y": apply(function, *operands)}), {}, 64).run(inputs)["y"]


@pytest.mark.parametrize("function", ["sin", "cos"])
@pytest.mark.parametrize(("reach", "error"), [(10, 3e-7), (1e4, 1e-6), (1e5, 1e-5)])
def test_waves_are_accurate(function, reach, error):
    x = np.linspace(-reach, reach, 100_001, dtype=np.float32)
    assert np.abs(native(function, x) - getattr(np, function)(x.astype(float))).max() < error


@pytest.mark.parametrize("function", ["sin", "cos"])
def test_waves_stay_bounded_and_pass_nan(function):
    huge = np.geomspace(1e5, 3e38, 2000, dtype=np.float32)
    assert np.abs(native(function, np.concatenate([huge, -huge]))).max() <= 1 + 1e-6
    assert np.isnan(native(function, np.float32([np.nan, np.inf, -np.inf]))).all()


def test_floor_is_exact():
    whole = np.float32([1, 2, 255, 2**22, 2**23, 2**24, 2**31, 3e38])
    x = np.concatenate([whole, np.nextafter(whole, 0), np.float32([0, 1e-30, 0.5, np.inf, np.nan])])
    x = np.concatenate([x, -x])
    np.testing.assert_array_equal(native("floor", x), np.floor(x))


def test_shifts_bring_in_zeros_and_use_five_bits_of_the_count():
    x, places = np.int32([-1, -1, -(2**31), 12, 12]), np.int32([0, 1, 31, 34, -30])
    assert native("shift_right", x, places).tolist() == [-1, 2**31 - 1, 1, 3, 3]


def test_random_numbers_have_the_same_bits_in_both_back_ends_and_any_batch():
    program = g.Program({"u": g.uniform((3, 7), 5)})
    state = {random.SEED: -(2**31), random.STEP: 2**31 - 1}
    inputs = {random.ROW_NUMBERS: np.arange(0, 2**31 - 1, 2**24, dtype=np.int32)}
    expected = ReferenceRunner(program, state, 50).run(inputs)["u"]
    assert np.array_equal(NativeRunner(program, state, 17).run(inputs)["u"], expected)

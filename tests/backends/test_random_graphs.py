"""The native back end computes what the reference does, on any graph."""

import numpy as np
import pytest
from random_graphs import DTYPES, KINDS, assert_native_matches_reference, random_case

from netsharp import graph as g
from netsharp.graph.composite import DEFINITIONS, Composite
from netsharp.graph.elementwise import FUNCTIONS, Elementwise
from netsharp.graph.node import OPERATIONS

SEEDS = range(32)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_native_matches_reference(kind, seed):
    assert_native_matches_reference(*random_case(seed, kind))


@pytest.mark.slow
def test_the_graphs_cover_every_operation():
    """A new primitive or composite fails here until the generator has a move for it."""
    cases = [random_case(seed, kind) for kind in KINDS for seed in SEEDS]
    cases.append(random_case(0, "gradients", loops=True))
    nodes = [node for case in cases for node in g.walk(case.program.roots)]
    ops = {node.op for node in nodes}
    assert {type(op).__name__ for op in ops} == OPERATIONS.keys() - {
        "WhenTraining",
        "Tracking",
        "Nearest",
        "SquaredDistances",
    }
    assert {op.function for op in ops if isinstance(op, Elementwise)} == FUNCTIONS.keys()
    assert {op.name for op in ops if isinstance(op, Composite)} == DEFINITIONS.keys()
    assert {node.dtype for node in nodes if node.operands} == set(DTYPES)


def test_ties_are_settled_alike():
    """Random graphs keep away from ties. Small whole numbers are full of them, and nothing rounds."""
    rows = np.random.default_rng(0).integers(-1, 3, (40, 2, 17)).astype(np.float32)
    a, b = g.batch_input("a", (17,)), g.batch_input("b", (17,))
    kinked = {name: g.ACTIVATIONS[name](a) for name in ("rlinear", "brlinear", "abs", "sqrt")}
    kinked |= {"maximum": g.maximum(a, b), "minimum": g.minimum(a, b)}
    kinked |= {"row maximum": g.reduce_max(a, 1), "batch minimum": g.reduce_min(a, 0)}
    slopes = {f"d {name}": g.gradients(y, [a])[0] for name, y in kinked.items()}
    tests = {"argmax": g.argmax(a), "less": a < b, "at most": a <= b, "equal": g.equal(a, b)}
    program = g.Program(kinked | slopes | tests)
    assert_native_matches_reference(program, {}, {"a": rows[:, 0].copy(), "b": rows[:, 1].copy()}, 16)


def test_casts_between_all_types_match():
    edges = {
        "float32": [np.nan, np.inf, -np.inf, 3e9, -3e9, 256, 255.9, 1.5, 0.9, 0, -0.9, -1.5],
        "int32": [2**31 - 1, -(2**31), 2**24 + 1, 511, 256, 255, 128, 2, 1, 0, -1, -256],
        "uint8": [255, 254, 200, 129, 128, 127, 64, 16, 3, 2, 1, 0],
        "bool": [True, False] * 6,
    }
    inputs = {dtype: np.array([row, row[::-1], row], dtype) for dtype, row in edges.items()}
    casts = {
        f"{old} to {new}": g.cast(g.batch_input(old, (12,), old), new) for old in DTYPES for new in DTYPES
    }
    assert_native_matches_reference(g.Program(casts), {}, inputs, 2)


def test_activations_match_at_extreme_values():
    values = np.array([[np.nan, -1e15, -200, -88, -20, -1e-3, 0, 1e-3, 20, 88, 200, 1e15]], np.float32)
    x = g.batch_input("x", values.shape[1:])
    outputs = {name: activation(x) for name, activation in g.ACTIVATIONS.items()}
    outputs["softmax without NaN"] = g.softmax(g.slice_axis(x, 1, 1, values.size))
    # Squashed, so that the huge results don't set the tolerance for the small ones.
    squashed = {name: y / (1 + abs(y)) for name, y in outputs.items()}
    assert_native_matches_reference(g.Program(squashed), {}, {"x": values}, 1)


def test_cells_that_no_window_reaches_get_no_gradient():
    x, rng = g.batch_input("x", (3, 4, 4)), np.random.default_rng(0)
    maps = g.convolve(x, g.state("filters", (5, 3, 3, 3)), [g.Slide.over(4, 3, 2)] * 2)
    program = g.Program({"slope": g.gradients(maps * maps, [x])[0]})
    state, inputs = {"filters": rng.normal(size=(5, 3, 3, 3))}, {"x": rng.normal(size=(3, 3, 4, 4))}
    assert not assert_native_matches_reference(program, state, inputs, 2)["slope"][..., -1].any()


def test_integers_stay_exact_in_long_sums_and_among_zeros():
    x, rng = g.batch_input("x", (64,), "int32"), np.random.default_rng(0)
    products = g.reshape(x * x, (g.BATCH, 64, 1)) * g.state("table", (64, 48), "int32")
    program = g.Program({"total": g.reduce_sum(x + 2**20 + 1), "products": g.reduce_sum(products, 1)})
    inputs = {"x": (rng.integers(1, 9, (8, 64)) * (rng.random((8, 64)) < 0.1)).astype(np.int32)}
    assert_native_matches_reference(
        program, {"table": rng.integers(9, size=(64, 48))}, inputs, 8, sample=inputs
    )

"""ONNX Runtime computes what the reference does, on any graph that can predict."""

import numpy as np
import pytest
from netsharp_language.test_native import EXAMPLES, FILTERS, MIXED, random_script
from onnx_running import session_for
from random_graphs import DTYPES, assert_same_arrays, random_case

from netsharp import NetsharpError
from netsharp import graph as g
from netsharp.backends.onnx import lower, model_proto
from netsharp.backends.onnx.values import input_value
from netsharp.backends.reference import evaluate
from netsharp.frontends.netsharp import parse_script
from netsharp.graph.composite import DEFINITIONS, Composite
from netsharp.graph.elementwise import FUNCTIONS, Elementwise, apply
from netsharp.graph.indexing import ScatterAdd
from netsharp.graph.node import OPERATIONS
from netsharp.training.recipes.initialisation import initial_state

SEEDS = range(200)
FOR_TRAINING = {"ScatterAdd", "Fold", "FilterGradient", "NormaliseByBatch", "WhenTraining", "Tracking"}
FOR_TRAINING |= {"xor", "shift_right"}


def name_of(op):
    if isinstance(op, Elementwise):
        return op.function
    return op.name if isinstance(op, Composite) else type(op).__name__


def exported(outputs, state, inputs):
    values = {name: input_value(name, (g.BATCH, *x.shape[1:]), x.dtype) for name, x in inputs.items()}
    roots = lower(list(outputs.values()), values, state)
    return model_proto(list(values.values()), dict(zip(outputs, roots, strict=True)))


def assert_runtime_matches_reference(outputs, state, inputs):
    """Gives the operators that were used."""
    model = exported(outputs, state, inputs)
    actual = session_for(model).run(None, inputs)
    expected = evaluate(list(outputs.values()), state | inputs, rows=len(next(iter(inputs.values()))))
    assert_same_arrays(dict(zip(outputs, actual, strict=True)), dict(zip(outputs, expected, strict=True)))
    return [node.op_type for node in model.graph.node]


def random_outputs(seed, sequences=False):
    return outputs_of(random_case(seed, "values", sequences))


def outputs_of(case):
    program, state, inputs, batch_size, order = case
    # The last batch, which is the one that sums over the batch axis were tried on.
    order = np.arange(len(next(iter(inputs.values())))) if order is None else order
    rows = order[(len(order) - 1) // batch_size * batch_size :]
    outputs = {
        name: y
        for name, y in program.outputs.items()
        if FOR_TRAINING.isdisjoint(name_of(x.op) for x in g.walk([y]))
    }
    return outputs, state, {name: array[rows] for name, array in inputs.items()}


@pytest.mark.slow
def test_random_graphs_match_and_cover_every_operation():
    seen = set()
    for seed in SEEDS:
        outputs, state, inputs = random_outputs(seed)
        if outputs:
            try:
                assert_runtime_matches_reference(outputs, state, inputs)
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
            seen |= {name_of(node.op) for node in g.walk(outputs.values())}
    everything = {*OPERATIONS, *FUNCTIONS, *DEFINITIONS} - {"Elementwise", "Composite"}
    elsewhere = {"Nearest", "SquaredDistances", "Step", "Carry", "Final", "Stack"}
    assert everything - FOR_TRAINING - seen == elsewhere  # in test_classic.py and test_loops.py


def test_what_only_training_needs_is_refused_by_name():
    x = g.batch_input("x", (), "int32")
    for name, y in {"xor": apply("xor", x, x), "ScatterAdd": ScatterAdd(3)(g.cast(x, "float32"), x)}.items():
        with pytest.raises(NetsharpError, match=f"the operation {name}, which cannot be exported"):
            exported({"y": y}, {}, {"x": np.zeros(2, np.int32)})


def test_gaps_and_ties_take_the_same_way():
    a, b = g.batch_input("a", (37,)), g.batch_input("b", (37,))
    rows = np.random.default_rng(0).choice(np.float32([np.nan, -1, 0, 1, 2, np.inf, -np.inf]), (2, 9, 37))
    outputs = {"larger": g.maximum(a, b), "smaller": g.minimum(a, b), "filled": g.fill_gaps(a, b)}
    outputs |= {"ramp": g.minimum(1, g.maximum(0, a)), "low": g.maximum(0, a), "high": g.minimum(1, a)}
    outputs |= {"crossed": g.minimum(0, g.maximum(1, a)), "floor": g.maximum(a, 0), "at most": a <= b}
    outputs["argmax"] = g.argmax(g.fill_gaps(a, 0))
    assert_runtime_matches_reference(outputs, {}, {"a": rows[0], "b": rows[1]})


def test_casts_between_all_types_match():
    edges = {
        "float32": [np.nan, np.inf, -np.inf, 3e9, -3e9, 256, 255.9, 0.9, 0, -1.5],
        "int32": [2**31 - 1, -(2**31), 2**24 + 1, 511, 256, 255, 1, 0, -1, -256],
        "uint8": [255, 254, 200, 129, 128, 127, 64, 2, 1, 0],
        "bool": [True, False] * 5,
    }
    inputs = {dtype: np.array([row], dtype) for dtype, row in edges.items()}
    casts = {
        f"{old} to {new}": g.cast(g.batch_input(old, (10,), old), new) for old in DTYPES for new in DTYPES
    }
    assert_runtime_matches_reference(casts, {}, inputs)


def test_the_logarithm_of_a_tiny_sigmoid_keeps_its_digits():
    x = g.batch_input("x", (5,))
    rows = np.float32([[-60, -25, -17, 0, 30]])
    assert_runtime_matches_reference({"y": g.log(0.5 * g.sigmoid(x))}, {}, {"x": rows})


@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize("sign", [1, -1])
def test_layers_come_out_as_the_operators_that_runtimes_know(groups, sign):
    rng, state = np.random.default_rng(0), {}

    def weights(*shape, low=-1.0):
        name = f"w{len(state)}"
        state[name] = rng.uniform(low, 1, shape).astype(np.float32)
        return g.parameter(name, shape)

    x = g.reshape(g.batch_input("x", (groups, 2, 8, 8)), (g.BATCH, groups, 2, 8, 8))
    x = g.convolve_groups(x, weights(groups, 4, 2, 3, 3), [g.Slide.over(8, 3, 1, 1)] * 2)
    x = g.max_pool(x + weights(groups, 4, 1, 1), [g.Slide.over(8, 2, 2)] * 2)
    mean, variance, scale, shift = (weights(groups, 4, 1, 1, low=0.1) for _ in range(4))
    x = g.mean_pool(g.relu(g.normalise(x, mean, variance, sign * scale, shift)), [g.Slide.over(4, 2)] * 2)
    x = g.reduce_mean(g.reshape(x, (g.BATCH, groups * 4, 3, 3)), (2, 3))
    y = g.softmax(x @ weights(groups * 4, 5) + weights(5))
    inputs = {"x": rng.normal(size=(3, groups, 2, 8, 8)).astype(np.float32)}
    operators = assert_runtime_matches_reference({"y": y, "best": g.argmax(y)}, state, inputs)
    # A negative scale turns the largest into the smallest, so it can't go before the pooling.
    unfolded = ["Mul", "Add"] if sign < 0 else []
    assert [name for name in operators if name not in ("Reshape", "Cast")] == [
        *["Conv", "MaxPool", *unfolded, "Relu", "AveragePool", "GlobalAveragePool"],
        *["Gemm", "Softmax", "ArgMax"],
    ]


def test_a_layer_that_is_read_twice_is_computed_once():
    state = {"w": np.float32([[1, 2], [3, 4]]), "b": np.float32([5, 6])}
    y = g.batch_input("x", (2,)) @ g.state("w", (2, 2))
    outputs = {"y": (y + g.state("b", (2,))) * g.tanh(y)}
    operators = assert_runtime_matches_reference(outputs, state, {"x": np.float32([[0.1, -0.2]])})
    assert sorted(operators) == ["Add", "MatMul", "Mul", "Tanh"]


def assert_script_matches(text):
    network, rng = parse_script(text).lower(), np.random.default_rng(0)
    state = initial_state(network, rng)
    state |= {
        name: rng.normal(0, 0.2, state[name].shape).astype(np.float32) for name in state if "biases" in name
    }
    rows = rng.normal(size=(3, network.features.shape[1])).astype(np.float32)
    return assert_runtime_matches_reference({"y": network.logits}, state, {"features": rows})


@pytest.mark.parametrize("text", [FILTERS, MIXED], ids=["filters", "mixed"])
def test_bundles(text):
    assert_script_matches(text)


def test_random_windows():
    for seed in range(150):
        assert_script_matches(random_script(seed))


@pytest.mark.parametrize("name", ["guide", "guide-depthwise", "digits-conv", "lenet"])
def test_an_example_needs_only_the_usual_operators(name):
    operators = set(assert_script_matches((EXAMPLES / f"{name}.nn").read_text()))
    assert "Conv" in operators
    assert operators <= {"Conv", "MaxPool", "Gemm", "Relu", "Sigmoid", "Tanh", "Reshape", "Transpose"}

"""Graphs survive JSON, and damaged ones are refused."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_graphs import KINDS, random_case

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.errors import ShapeError


def as_json(roots):
    return json.loads(json.dumps(g.graph_to_json(roots)))


def small_graph():
    x = g.cast(g.batch_input("x", (4,), "uint8"), "float32")
    net = g.pad(g.slice_axis(x, 1, 1, 3), 1, 1, 0) @ g.parameter("weight", (3, 2)) + 1
    return as_json([g.reduce_max(g.transpose(g.softmax(net).labelled("Out"), (1, 0)), 1)])


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("kind", KINDS)
def test_a_graph_comes_back_the_same(kind, seed):
    case = random_case(seed, kind)
    roots = case.program.roots
    restored = g.graph_from_json(as_json(roots))

    assert [node.op for node in g.walk(restored)] == [node.op for node in g.walk(roots)]
    arrays = case.state | {name: rows[: case.batch_size] for name, rows in case.inputs.items()}
    np.testing.assert_equal(evaluate(restored, arrays), evaluate(roots, arrays))


def test_labels_and_composites_are_kept():
    labelled = {node.label: node.op for node in g.walk(g.graph_from_json(small_graph())) if node.label}
    assert labelled == {"Out": g.softmax}


@pytest.mark.parametrize(
    ("op", "damage"),
    [
        ("MatMul", {"op": "Eval"}),
        ("MatMul", {"op": "_Named"}),
        ("MatMul", {"operands": [0]}),
        ("MatMul", {"operands": [0, 99]}),
        ("MatMul", {"operands": [-1, -2]}),
        ("MatMul", {"operands": None}),
        ("MatMul", {"attributes": {"fast": True}}),
        ("MatMul", {"label": 3}),
        ("Slice", {"attributes": {"axis": 1, "start": 3, "stop": 5}}),
        ("Slice", {"attributes": {"axis": 1, "start": -1, "stop": 1}}),
        ("Slice", {"attributes": {"axis": 1, "start": 1.0, "stop": 3.0}}),
        ("Slice", {"attributes": {"axis": 1}}),
        ("State", {"attributes": {"name": "weight", "shape": [4, 2]}}),
        ("State", {"attributes": {"name": "weight", "shape": [3, 0]}}),
        ("State", {"attributes": {"name": "weight", "shape": [3, 2], "dtype": "float64"}}),
        ("Composite", {"attributes": {"name": "swish"}}),
        ("Elementwise", {"attributes": {"function": "power"}}),
        ("Reduce", {"attributes": {"reducer": "multiply", "axes": [1]}}),
        ("Reduce", {"attributes": {"reducer": "add", "axes": [2]}}),
    ],
    ids=str,
)
def test_a_damaged_node_is_refused(op, damage):
    graph = small_graph()
    next(node for node in graph["nodes"] if node["op"] == op).update(damage)
    with pytest.raises(ShapeError):
        g.graph_from_json(graph)


@pytest.mark.parametrize(
    "graph", [None, [], "graph", {}, {"nodes": []}, {"nodes": [], "roots": [0]}], ids=str
)
def test_other_json_is_refused(graph):
    with pytest.raises(ShapeError, match="malformed"):
        g.graph_from_json(graph)


def places(value):
    """Every container in a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


SCALARS = st.sampled_from([None, True, 0.5, "", "Pad", "int32", {}]) | st.integers(-2, 12)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.data(), SCALARS | st.lists(SCALARS, max_size=3))
def test_any_changed_value_is_refused_or_leaves_a_graph_that_runs(data, junk):
    graph = small_graph()
    everywhere = list(places(graph))
    container, key = everywhere[data.draw(st.integers(0, len(everywhere) - 1))]
    container[key] = junk
    try:
        roots = g.graph_from_json(graph)
    except ShapeError:
        return
    leaves = [node for node in g.walk(roots) if hasattr(node.op, "name") and not node.operands]
    arrays = {g.name_of(leaf): np.ones([abs(size) for size in leaf.shape], leaf.dtype) for leaf in leaves}
    assert [value.dtype for value in evaluate(roots, arrays)] == [root.dtype for root in roots]

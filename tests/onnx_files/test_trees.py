import numpy as np
import pytest
from onnx_files.writing import assert_same, in_runtime, model_of

import netsharp as ns
from netsharp import graph as g
from netsharp.graph import BATCH

VALUES = [np.nan, -1, 0, 0.5, 1, 2, 3]
ROWS = {"x": np.float32([[a, b] for a in VALUES for b in VALUES])}
NODES = """nodes_treeids = [4, 4, 4, 4, 4, 4, 9, 9, 9], nodes_nodeids = [0, 1, 2, 3, 4, 5, 0, 1, 2],
    nodes_modes = ["BRANCH_EQ", "BRANCH_EQ", "BRANCH_MODE", "LEAF", "LEAF", "LEAF",
        "BRANCH_MODE", "LEAF", "LEAF"],
    nodes_featureids = [0, 0, 1, 0, 0, 0, 0, 0, 0],
    nodes_values = [3.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.5, 0.0, 0.0],
    nodes_truenodeids = [2, 2, 4, 0, 0, 0, 1, 0, 0], nodes_falsenodeids = [1, 3, 5, 0, 0, 0, 2, 0, 0],
    nodes_missing_value_tracks_true = [0, 0, 1, 0, 0, 0, 0, 0, 0],
    KIND_treeids = [4, 4, 4, 9, 9], KIND_nodeids = [3, 4, 5, 1, 2]"""


def regressor(mode="LEQ"):
    return f"""(float[N,2] x) => (float[N,2] y) {{
        y = ai.onnx.ml.TreeEnsembleRegressor<{NODES.replace("KIND", "target").replace("MODE", mode)},
        target_ids = [0, 0, 0, 1, 1], target_weights = [1.0, 2.0, 4.0, 8.0, 16.0], n_targets = 2,
        aggregate_function = "AVERAGE", base_values = [0.5, 0.25]>(x) }}"""


def classifier(labels, ids, first, transform):
    return f"""(float[N,2] x) => (int64[N] label, float[N,{len(labels)}] y) {{
        label, y = ai.onnx.ml.TreeEnsembleClassifier<{NODES.replace("KIND", "class").replace("MODE", "LT")},
        class_ids = {ids}, class_weights = [{first}, 0.2, 0.45, 0.0, 0.125], classlabels_int64s = {labels},
        post_transform = "{transform}">(x) }}"""


@pytest.mark.parametrize(
    "text",
    [
        *map(regressor, ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]),
        classifier([5, 8], [0] * 5, 0.1, "NONE"),
        classifier([5, 8], [0] * 5, -0.1, "NONE"),
        classifier([5, 8], [0] * 5, -0.1, "LOGISTIC"),
        classifier([5, 8, 2], [2, 0, 2, 1, 1], 0.1, "SOFTMAX"),
    ],
    ids=range(10),
)
def test_trees_answer_as_in_onnx_runtime(file, uncompiled, text):
    path = file(text)
    assert_same(ns.load(path).run(ROWS), in_runtime(path, ROWS))


def test_the_newer_operator_with_a_set(tmp_path, uncompiled):
    model = model_of("""(float[N,2] x) => (float[N,2] y) {
        y = ai.onnx.ml.TreeEnsemble<tree_roots = [0, 2], n_targets = 2, nodes_modes = uint8[3] {6, 1, 3},
        nodes_featureids = [0, 1, 1], nodes_splits = float[3] {0, 0, 1},
        membership_values = float[3] {3, 0.5, nan},
        nodes_truenodeids = [1, 1, 3], nodes_trueleafs = [0, 1, 1], nodes_falsenodeids = [0, 2, 4],
        nodes_falseleafs = [1, 1, 1], nodes_missing_value_tracks_true = [0, 1, 0],
        leaf_targetids = [0, 0, 0, 1, 1], leaf_weights = float[5] {1, 2, 4, 8, 16}>(x) }""")
    model.opset_import[1].version = 5
    (path := tmp_path / "trees.onnx").write_bytes(model.SerializeToString())
    assert_same(ns.load(path).run(ROWS), in_runtime(path, ROWS))


def test_a_batch_is_swept_with_its_rows_last(file):
    path = file(regressor())
    model = ns.load(path)
    assert any(x.shape == (2, BATCH) and x.dtype == "int32" for x in g.walk(model.predictor.program.roots))
    assert_same(model.run(ROWS), in_runtime(path, ROWS))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[2, 2, 4,", "[2, 2, 0,", "leads back to itself"),
        ("[2, 2, 4,", "[2, 2, 7,", "a node that it doesn't have"),
        ("featureids = [0", "featureids = [2", "beyond the 2"),
        ("AVERAGE", "MAX", "must be SUM or AVERAGE"),
        ("n_targets", "fancy", '"fancy" is not supported'),
    ],
)
def test_refusals(file, old, new, message):
    with pytest.raises(ns.NetsharpError, match=message):
        ns.load(file(regressor().replace(old, new)))

import random
from math import nan

import numpy as np
import pytest
from trees.files import LIGHTGBM, XGBOOST, damaged, opens

import netsharp as ns
from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.frontends.ensembles.booster import joined, one_tree
from netsharp.frontends.ensembles.trees import LEAF, Ensemble, at_most


@pytest.fixture
def file(tmp_path):
    def written(text):
        (path := tmp_path / "model.any").write_text(text, newline="")
        return path

    return written


def test_lightgbm_with_ties_gaps_zeros_and_categories_through_a_model_file(file, tmp_path):
    ns.load(file(LIGHTGBM.replace("\n", "\r\n")), labels="no,yes").save(tmp_path / "model.netsharp")
    (rows := tmp_path / "rows.csv").write_text(
        "town,Unit price,debt\nRome,0.2,1\nRome,,0\nOslo,1,\n,1,-1.5\n"
    )
    model, sums = ns.load(tmp_path / "model.netsharp"), np.array([-1, 2.25, 0.75, 0.75]) - 0.125
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1], 1 / (1 + np.exp(-2 * sums)), 1e-6)
    assert model.predict(rows).tolist() == ["no", "yes", "yes", "yes"]


def test_xgboost_sends_a_tie_at_zero_right_and_stops_at_its_best_iteration(file):
    rows = [{"debt": 0.0, "town": "Oslo"}, {"debt": -1e-30, "town": "Bern"}, {"debt": nan, "town": None}]
    assert ns.load(file(XGBOOST)).predict(rows).tolist() == [22.5, 11.5, 11.5]


def test_unnamed_classes_are_explained(file):
    assert "netsharp import OLD --labels" in ns.load(file(LIGHTGBM)).notes[0]


def test_trees_are_no_network_to_train(file):
    with pytest.raises(ns.NetsharpError, match="holds trees"):
        ns.train(np.eye(4), [0, 1, 0, 1], net=file(LIGHTGBM))


def test_no_threshold_is_denormal():
    tiny = np.finfo(np.float32).tiny
    assert at_most(np.array([0, 1e-42, -1e-42, tiny]), True).tolist() == [-tiny, 0, -tiny, 0]


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (LIGHTGBM, "end of trees", "", "cut short"),
        (LIGHTGBM, "pandas_categorical", "", "cut short"),
        (LIGHTGBM, "tree_sizes=1", "tree_sizes=1 1", "trees are missing"),
        (LIGHTGBM, "-1 2 0.5", "-1 2", "in Tree=0, leaf_value has 2 numbers, and needs 3"),
        (LIGHTGBM, "right_child=1", "right_child=0", "in Tree=0, its nodes don't form a tree"),
        (LIGHTGBM, "split_feature=2", "split_feature=3", "in Tree=1, split_feature has a column"),
        (LIGHTGBM, "0.25 0", "nan 0", "is not a number"),
        (LIGHTGBM, "num_cat=1", "is_linear=1", "linear trees"),
        (LIGHTGBM, "binary", "other", 'objective "other" is not supported'),
        (LIGHTGBM, '"Bern"', '"Oslo "', 'two of its categories read as "Oslo"'),
        (LIGHTGBM, "[0.1:5] -1:0:2:1", "[0:1] [0:2]", "doesn't say which columns"),
        (XGBOOST, '"gbtree"', '"gblinear"', 'its booster is "gblinear"'),
        (XGBOOST, "]}", "", "it is damaged"),
        (XGBOOST, '"tree_info": [0', '"tree_info": [1', "an output that it doesn't have"),
        (XGBOOST, "[66,", "[-61,", "outside ASCII"),
        ("{L\0\0\0\0\0\0\0\7learner{", "", "", r'save_model\("model.json"\)'),
        ('{"name": "tree"}', "", "", r'save_model\("model.txt"\)'),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_refusals(file, text, old, new, message):
    with pytest.raises(ns.NetsharpError, match=f"model.any: .*{message}"):
        ns.load(file(text.replace(old, new)))


def test_damage_raises_only_our_own_error(tmp_path):
    rng = random.Random(0)
    opened = [opens(damaged(text, rng), tmp_path / "model") for text in [LIGHTGBM, XGBOOST] * 60]
    assert 0 < sum(opened) < len(opened)


def test_one_large_tree_does_not_pad_the_small_ones():
    def staircase(splits, group):
        nodes = np.arange(2 * splits + 1)
        children = np.where(
            ((nodes % 2 == 0) & (nodes < 2 * splits))[:, None], np.c_[nodes + 1, nodes + 2], LEAF
        )
        return one_tree(children, 0 * nodes, nodes / 2, nodes < 0, nodes[:, None] // 2 * 1.0, {}, group)

    trees = joined([*[staircase(1, 0)] * 500, staircase(300, 1), staircase(70, 0), staircase(2, 1)])
    sums, arrays = Ensemble(trees, 1, 2).sums(g.batch_input("x", (1,)))
    assert sum(x.size for x in arrays.values()) < 30_000
    (found,) = evaluate([sums], {**arrays, "x": np.float32([[0], [99.5], [999]])})
    assert found.tolist() == [[0, 0], [570, 102], [570, 302]]

import numpy as np
import pytest
from trees.forests import plain_sums, random_forest

from netsharp import graph as g
from netsharp.model.predictor import Predictor, features_input


@pytest.mark.parametrize(
    ("trees", "splits", "groups", "width"), [(1, 1, 1, 1), (7, 13, 3, 1), (3, 5, 2, 3), (19, 300, 2, 1)]
)
def test_the_graph_finds_the_leaves_that_a_walk_does(trees, splits, groups, width):
    rng = np.random.default_rng(splits)
    forest = random_forest(rng, trees, splits, 5, groups, width)
    X = np.where(rng.random((53, 5)) < 0.2, np.nan, rng.integers(-4, 5, (53, 5))).astype(np.float32)
    sums, arrays = forest.sums(features_input(5))
    predictor, wanted = Predictor({"sums": sums}, arrays), plain_sums(forest, X)
    assert sums.shape == (g.BATCH, groups * width)
    for rows in (1, 53):
        np.testing.assert_allclose(predictor.run(X[:rows])["sums"], wanted[:rows], atol=1e-5)

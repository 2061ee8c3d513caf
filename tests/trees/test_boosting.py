"""The solver, beside a plain search of every split."""

from dataclasses import replace

import numpy as np
import pytest

from netsharp.llvm.pool import Pool
from netsharp.solvers.boosting import rounds
from netsharp.solvers.boosting.bins import Binning
from netsharp.solvers.boosting.rounds import Booster, Recipe

EXACT = Recipe(rate=0.5, leaves=7, depth=4, least_rows=5, penalty=1.5, row_share=1, column_share=1, seed=0)


def table(rng, rows, columns):
    X = rng.normal(size=(rows, columns)).astype(np.float32)
    X[:, 1::3] = X[:, 1::3].round()
    signal = X[:, 0] * X[:, -1] + np.abs(X[:, 1]) + rng.normal(size=rows) / 3
    X[:, ::2][rng.random(X[:, ::2].shape) < 0.1] = np.nan
    return X, signal + np.isnan(X[:, 0])


def labels(signal, loss):
    if loss == "squared":
        return np.stack([signal, -(signal**2) / 4], 1), np.zeros(2)
    classes = np.digitize(signal, [0.5] if loss == "logistic" else [0.5, 1.5])
    return classes, np.zeros(1 if loss == "logistic" else 3)


def slopes(scores, targets, loss):
    if loss == "squared":
        return scores - targets, np.ones_like(scores)
    if loss == "logistic":
        chances, wanted = 1 / (1 + np.exp(-scores)), targets[:, None]
    else:
        chances, wanted = np.exp(scores) / np.exp(scores).sum(1, keepdims=True), np.eye(3)[targets]
    return chances - wanted, chances * (1 - chances)


def plain_tree(bins, gradients, hessians, recipe):
    """Each row's step. It tries every leaf, column, bin and side for the gaps."""
    least = recipe.least_rows * hessians.mean() * 0.999

    def merit(sides):
        return (sides @ gradients) ** 2 / (sides @ hessians + recipe.penalty)

    leaves, depths = [np.ones(len(gradients), bool)], [0]
    cuts = [(x <= cut) & ((x > 0) | side) for x in bins for cut in np.unique(x) for side in (False, True)]
    while len(leaves) < recipe.leaves:
        lefts, rights = (np.array(leaves)[:, None] & side for side in (np.array(cuts), ~np.array(cuts)))
        allowed = (np.minimum(lefts @ hessians, rights @ hessians) >= least) & (np.c_[depths] < recipe.depth)
        gains = allowed * (merit(lefts) + merit(rights) - merit(np.array(leaves))[:, None])
        leaf, cut = np.unravel_index(gains.argmax(), gains.shape)
        leaves[leaf], depths[leaf] = lefts[leaf, cut], depths[leaf] + 1
        leaves, depths = [*leaves, rights[leaf, cut]], [*depths, depths[leaf]]
    return sum(
        rows * -recipe.rate * (rows @ gradients) / (rows @ hessians + recipe.penalty) for rows in leaves
    )


def grown(X, targets, start, loss, weights, recipe, threads, count):
    bins = Binning(X, 20).binned([X], len(X), threads)
    booster = Booster(bins, loss, targets, start, weights, 0 * weights, recipe, threads)
    booster.grow(count)
    return bins, booster


@pytest.mark.parametrize(
    ("loss", "rows", "columns"), [("squared", 131, 3), ("logistic", 300, 21), ("softmax", 257, 10)]
)
def test_the_trees_are_those_of_a_plain_search(loss, rows, columns):
    rng = np.random.default_rng(0)
    (X, signal), weights = table(rng, rows, columns), rng.uniform(0.5, 1.5, rows)
    targets, start = labels(signal, loss)
    bins, booster = grown(X, targets, start, loss, weights, EXACT, 1, 2)
    scores = np.zeros((rows, len(start)))
    for _ in range(2):
        pairs = zip(*(weights * x.T for x in slopes(scores, targets, loss)), strict=True)
        scores = scores + np.stack([plain_tree(bins.by_column[:, :rows], *pair, EXACT) for pair in pairs], 1)
    np.testing.assert_allclose(booster._rows.scores[:, :rows].T, scores, atol=1e-4)


@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
def test_any_team_grows_the_same_trees(loss, monkeypatch):
    X, signal = table(np.random.default_rng(1), 1500, 37)
    monkeypatch.setattr(rounds, "_VALUES_FOR_A_THREAD", 1)
    recipe = replace(EXACT, leaves=20, depth=9, row_share=0.5, column_share=0.5)

    def trees(threads):
        return grown(X, *labels(signal, loss), loss, np.ones(len(X)), recipe, threads, 3)[1].trees(3)

    alone = trees(1)
    for threads in (2, 3, 7):
        np.testing.assert_equal(trees(threads), alone)
    monkeypatch.setattr(Pool, "team", lambda self, wanted: min(wanted, 2))
    np.testing.assert_equal(trees(3), alone)


def test_a_sample_of_the_rows_gives_about_the_same_leaves():
    rng = np.random.default_rng(2)
    X = rng.integers(2, size=(40_000, 1)).astype(np.float32)
    y = 3 * X + rng.exponential(size=X.shape) ** 2
    recipe = replace(EXACT, rate=1, leaves=2, row_share=0.2)
    _, values = grown(X, y, np.zeros(1), "squared", np.ones(len(X)), recipe, 1, 1)[1].trees(1)
    assert values[0] == pytest.approx([y[X == 0].mean(), y[X == 1].mean()], abs=0.15)


def test_a_bin_follows_from_its_edges():
    rng = np.random.default_rng(3)
    common = np.where(rng.random(3000) < 0.9, 0, rng.normal(size=3000))
    near = 1 + rng.integers(3, size=3000) * np.spacing(np.float32(1))
    X = np.stack([np.ones(3000), near, common, rng.choice([-3e38, 3e38, np.nan], 3000)], 1).astype(np.float32)
    binning = Binning(X, 255)
    bins = binning.binned([X[:1024], X[1024:]], len(X), 2)
    assert binning.sources.tolist() == [2, 1, 3]
    for found, x, edges in zip(bins.by_column[:, :3000], X.T[binning.sources], binning.edges, strict=True):
        assert found.tolist() == np.where(np.isnan(x), 0, 1 + edges.searchsorted(x)).tolist()
    assert [len(np.unique(x[:3000])) for x in bins.by_column[1:]] == [3, 3]
    assert len(np.unique(bins.by_column[0])) > 140  # the zeros take up only one
    np.testing.assert_equal(bins.by_row[:, :3].T, bins.by_column)

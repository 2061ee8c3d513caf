"""The index against the plain definition of `Nearest`."""

import numpy as np
import pytest
from guard_pages import guarded

from netsharp import graph as g
from netsharp.backends.native.neighbours.index import Index
from netsharp.backends.reference import evaluate


def plain(queries, points, k, metric):
    found = g.nearest(
        g.batch_input("q", queries.shape[1:]), g.state("p", points.shape, points.dtype.name), k, metric
    )
    return evaluate(found, {"q": queries, "p": points})


def draw(kind, rows, width, rng):
    noise = rng.normal(size=(rows, width))
    return {
        "normal": lambda: noise,
        "grid": lambda: rng.integers(3, size=noise.shape),
        "far": lambda: noise + 3e4,
        "far clusters": lambda: noise + 1e4 * rng.integers(-1, 2, (rows, 1)),
        "flat": lambda: noise[:, :6] @ np.random.default_rng(0).normal(size=(6, width)) + 0.05 * noise + 500,
        "outliers": lambda: noise * np.where(rng.random((rows, 1)) < 0.002, 1e12, 1),
    }[kind]().astype(np.float32)


CASES = [
    ("normal", 1, 1, 1, "euclidean"),
    ("normal", 63, 2, 63, "euclidean"),
    ("normal", 65, 17, 3, "manhattan"),
    ("normal", 4097, 3, 150, "euclidean"),
    ("normal", 1500, 33, 7, "euclidean"),
    ("grid", 3000, 2, 20, "manhattan"),
    ("grid", 2100, 13, 9, "euclidean"),
    ("far", 1300, 21, 5, "euclidean"),
    ("far clusters", 1300, 21, 5, "euclidean"),
    ("flat", 2500, 131, 4, "euclidean"),
    ("outliers", 5000, 12, 2, "euclidean"),
]


@pytest.mark.parametrize(("kind", "rows", "width", "k", "metric"), CASES)
@pytest.mark.slow
def test_the_index_finds_exactly_the_nearest(kind, rows, width, k, metric, any_processor):
    rng = np.random.default_rng(rows)
    points = draw(kind, rows, width, rng)
    queries = np.vstack([draw(kind, 203, width, rng), points[:7]])
    index, (distances, positions) = Index(guarded(points), metric, 2), plain(queries, points, k, metric)
    for some, threads in ((slice(None), 2), (slice(5, 6), 1)):
        found = index.search(guarded(queries[some]), k, threads)
        np.testing.assert_array_equal(found[1], positions[some])
        np.testing.assert_allclose(found[0], distances[some], rtol=2e-7)


@pytest.mark.parametrize(
    ("kind", "width", "form", "is_projected"),
    [
        ("normal", 3, "euclidean", False),
        ("normal", 64, "product", False),
        ("flat", 131, "product", True),
        ("far clusters", 21, "euclidean", False),
    ],
)
def test_the_method_suits_the_data(kind, width, form, is_projected):
    method = Index(draw(kind, 2500, width, np.random.default_rng(0)), "euclidean", 1)._method
    assert (method.form, bool(method.projection)) == (form, is_projected)


def test_points_may_be_bytes(any_processor):
    rng = np.random.default_rng(0)
    points = np.clip(draw("flat", 1500, 70, rng) * 20 - 9900, 0, 255).astype(np.uint8)
    queries = points[:50] + rng.normal(0, 9, (50, 70)).astype(np.float32)
    found = Index(guarded(points), "euclidean", 2).search(queries, 5, 2)
    np.testing.assert_array_equal(found[1], plain(queries, points, 5, "euclidean")[1])

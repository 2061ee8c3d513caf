"""Least squares in float64. Of all the best fits, it gives the one with the shortest weights."""

from dataclasses import dataclass

import numpy as np

from netsharp.data.dataset import Features, dense_rows, is_sparse
from netsharp.graph import Array
from netsharp.solvers.moments import second_moments

_SAMPLED_ROWS = 32
_DENSE_VALUES = 1 << 22
_MOST_SPARSE_COLUMNS = 2048
"""A wider sparse matrix is solved by iteration."""
_LEAST_STRENGTH = 4 * np.finfo(np.float32).eps
"""Columns are collinear if a mix of them is within float32's rounding of zero. A model couldn't use it."""
_ITERATION_TOLERANCE = 1e-10
_OUT_OF_ITERATIONS = 7


@dataclass(frozen=True)
class LeastSquares:
    weights: Array
    """[targets, columns]"""
    intercepts: Array
    rank: int | None
    """Of the centred columns, if it was found."""
    converged: bool = True


def solve_least_squares(
    features: Features, targets: Array, row_weights: Array | None, has_intercept: bool, threads: int
) -> LeastSquares:
    """`targets` is [rows, targets]."""
    rows, width = features.shape
    if is_sparse(features) and width > _MOST_SPARSE_COLUMNS:
        return _by_iteration(
            features, targets, np.ones(rows) if row_weights is None else row_weights, has_intercept
        )
    roots = None if row_weights is None else np.sqrt(row_weights)
    if rows > width:
        means, products = _centred_products(features, targets, roots, has_intercept, threads)
        sizes = _sizes(products.diagonal()[:width], means[:width], features, roots)
        squares, directions = np.linalg.eigh(products[:width, :width] / np.outer(sizes, sizes))
        right, pulls = directions.T, directions.T @ (products[:width, width:] / sizes[:, None])
    else:
        table = np.hstack([dense_rows(features, np.arange(rows)), targets])
        means = (table[0] + np.average(table - table[0], 0, row_weights)) * has_intercept
        table = (table - means) * (1 if roots is None else roots[:, None])
        sizes = _sizes(np.square(table[:, :width]).sum(0), means[:width], features, roots)
        left, strengths, right = np.linalg.svd(table[:, :width] / sizes, full_matrices=False)
        squares, pulls = strengths**2, strengths[:, None] * (left.T @ table[:, width:])
    kept = squares > _LEAST_STRENGTH**2 * max(1, squares.max())
    weights = _shortest(right[kept], sizes, pulls[kept] / squares[kept, None])
    return LeastSquares(weights.T, means[width:] - means[:width] @ weights, int(kept.sum()))


def _centred_products(
    features: Features, targets: Array, roots: Array | None, has_intercept: bool, threads: int
) -> tuple[Array, Array]:
    """The means of the features and the targets, and the sums of their products. It takes one pass."""
    rows, width = features.shape
    some = np.arange(0, rows, 1 + rows // _SAMPLED_ROWS)
    rough = np.median(np.hstack([dense_rows(features, some), targets[some]]), 0) * has_intercept
    others, centre = np.column_stack([targets, np.ones(rows)]), np.append(rough, 0)
    products, size = np.zeros((len(centre),) * 2), _DENSE_VALUES // width if is_sparse(features) else rows
    for part in (slice(start, start + size) for start in range(0, rows, size)):
        block = features[part].toarray() if is_sparse(features) else np.ascontiguousarray(features)
        products += second_moments(
            block, others[part], centre, None if roots is None else roots[part], threads
        )
    rest = products[-1, :-1] / products[-1, -1] * has_intercept
    return rough + rest, products[:-1, :-1] - np.outer(rest, rest) * products[-1, -1]


def _sizes(squares: Array, means: Array, features: Features, roots: Array | None) -> Array:
    """Units in which all columns have been rounded by as much."""
    total = features.shape[0] if roots is None else np.square(roots).sum()
    sizes = np.sqrt(
        np.maximum(squares, 0) + np.square(means * (1 if features.dtype == np.float32 else 1e-8)) * total
    )
    return np.where(sizes > 0, sizes, 1)


def _shortest(right: Array, sizes: Array, wanted: Array) -> Array:
    """The weights for which `right @ (sizes * weights)` is as wanted. The rows of `right` are orthonormal."""
    if len(right) == len(sizes):
        return np.asarray(right.T @ wanted / sizes[:, None])
    # They are a mix of the equations' rows. With the largest entries first, those factor accurately.
    order, weights = np.argsort(-sizes), np.zeros((len(sizes), wanted.shape[1]))
    basis, mixing = np.linalg.qr((right * sizes).T[order])
    weights[order] = basis @ np.linalg.solve(mixing.T, wanted)
    return weights


def _by_iteration(
    features: Features, targets: Array, row_weights: Array, has_intercept: bool
) -> LeastSquares:
    from scipy.sparse.linalg import LinearOperator, lsqr

    features, shares, roots = (
        features.astype(np.float64),
        row_weights / row_weights.sum() * has_intercept,
        np.sqrt(row_weights),
    )
    centre, means = features.T @ shares, shares @ targets
    centred = LinearOperator(
        features.shape,
        lambda w: (features @ w - centre @ w) * roots,
        lambda r: features.T @ (r * roots) - centre * (r @ roots),
    )
    found = [
        lsqr(centred, column * roots, atol=_ITERATION_TOLERANCE, btol=_ITERATION_TOLERANCE, conlim=0)
        for column in (targets - means).T
    ]
    weights = np.stack([result[0] for result in found])
    return LeastSquares(
        weights, means - weights @ centre, None, all(result[1] != _OUT_OF_ITERATIONS for result in found)
    )

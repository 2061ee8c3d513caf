"""Least squares in float64. Of all the best fits, it gives the one with the shortest weights."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from netsharp.backends.native.blas import one_blas_thread
from netsharp.data.dataset import Features, dense_rows, is_sparse
from netsharp.graph import Array
from netsharp.solvers.moments import second_moments

_SAMPLED_ROWS = 32
_DENSE_VALUES, _BLOCK_VALUES = 1 << 22, 1 << 18
_COLUMNS_WORTH_BLAS_THREADS = 256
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
    if rows <= width:
        return _by_rows(features, targets, roots, has_intercept)
    with one_blas_thread(rows * width) if width < _COLUMNS_WORTH_BLAS_THREADS else nullcontext():
        return _by_columns(features, targets, roots, has_intercept, threads)


def _by_columns(
    features: Features, targets: Array, roots: Array | None, has_intercept: bool, threads: int
) -> LeastSquares:
    width = features.shape[1]
    means, products = _centred_products(features, targets, roots, has_intercept, threads)
    sizes = _sizes(products.diagonal()[:width], means[:width], features, roots)
    squares, directions = _strong_directions(products[:width, :width] / np.outer(sizes, sizes))
    wanted = directions.T @ (products[:width, width:] / sizes[:, None]) / squares[:, None]
    if len(squares) == width:
        weights = directions @ wanted / sizes[:, None]
    else:
        order = np.argsort(-sizes)
        weights = _shortest((directions * sizes[:, None])[order], order, wanted)
    return LeastSquares(weights.T, means[width:] - means[:width] @ weights, len(squares))


def _by_rows(features: Features, targets: Array, roots: Array | None, has_intercept: bool) -> LeastSquares:
    """From the rows' products with each other, which are fewer than the columns'."""
    (rows, width), step = features.shape, 1 + _BLOCK_VALUES // features.shape[0]
    parts = [slice(start, start + step) for start in range(0, width, step)]
    table = features.tocsc() if is_sparse(features) else features
    factors = np.ones(rows) if roots is None else roots

    def centred(block: Features) -> tuple[Array, Array]:
        block = (block.toarray() if is_sparse(block) else block).astype(np.float64)
        means = (block[0] + np.average(block - block[0], 0, factors**2)) * has_intercept
        return (block - means) * factors[:, None], means

    products, means, sizes = np.zeros((rows, rows)), np.empty(width), np.empty(width)
    for part in parts:
        block, means[part] = centred(table[:, part])
        sizes[part] = _sizes(np.square(block).sum(0), means[part], features, roots)
        block /= sizes[part]
        products += block @ block.T
    (squares, mixes), order = _strong_directions(products), np.argsort(-sizes)
    equations = np.empty((width, len(squares)), order="F")
    for part in parts:
        equations[part] = centred(table[:, order[part]])[0].T @ mixes
    wanted, levels = centred(targets)
    weights = _shortest(equations, order, mixes.T @ wanted)
    return LeastSquares(weights.T, levels - means @ weights, len(squares))


def _strong_directions(products: Array) -> tuple[Array, Array]:
    """The eigenvalues that are more than rounding, and their vectors as columns."""
    squares, directions = np.linalg.eigh(products)
    kept = squares > _LEAST_STRENGTH**2 * max(1, squares.max())
    return squares[kept], directions[:, kept]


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


def _shortest(equations: Array, order: Array, wanted: Array) -> Array:
    """The weights for which `equations.T @ weights[order]` is as wanted. It overwrites the equations.

    They are a mix of the equations, which factor accurately if the order has the largest entries first.
    """
    from scipy.linalg import qr

    weights = np.zeros((len(order), wanted.shape[1]))
    if len(wanted):
        basis, mixing = qr(equations, overwrite_a=True, mode="economic", check_finite=False)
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

"""Least squares in float64. Of all the best fits, it gives the one with the shortest weights."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from netsharp.data.dataset import Features, dense_rows, is_sparse
from netsharp.graph import Array
from netsharp.llvm.blas import one_blas_thread
from netsharp.solvers.moments import second_moments

_SAMPLED_ROWS = 32
_DENSE_VALUES, _BLOCK_VALUES = 1 << 22, 1 << 18
_SIDE_WORTH_BLAS_THREADS = 512
_MOST_SPARSE_COLUMNS = 2048
"""A wider sparse matrix is solved by iteration. A narrower one gets as long as elimination would take."""
_STEP_OVERHEAD, _WORK_A_VALUE = 1_000_000, 50
"""The costs of an iteration's step and of each value in it, in a matrix product's multiply-adds."""
_FEWEST_STEPS, _MOST_SIZE_RATIO = 40, 1e4
_SAFE_EIGENVALUE = 1e-9
"""If every eigenvalue exceeds this share of the trace, elimination is accurate and the rank is full."""
_LEAST_SINGULAR_VALUE = 4 * np.finfo(np.float32).eps
"""Columns are collinear if a mix of them is within float32's rounding of zero. A model couldn't use it."""
_ITERATION_TOLERANCE = 1e-10
_OUT_OF_ITERATIONS = 7
_MOST_REWEIGHTINGS, _LEAST_FALL, _SMALL_ERROR = 60, 1e-5, 1e-3


@dataclass(frozen=True)
class LeastSquares:
    weights: Array
    """The weights, as [targets, columns]."""
    intercepts: Array
    rank: int | None
    """The rank of the centred columns, if it was found."""
    converged: bool = True


def solve_least_squares(
    features: Features, targets: Array, row_weights: Array | None, has_intercept: bool, threads: int
) -> LeastSquares:
    """Fits `targets`, which is [rows, targets], by the method that suits the features' shape."""
    rows, width = features.shape
    side = min(rows, width)
    if is_sparse(features):
        weights = np.ones(rows) if row_weights is None else row_weights
        if width > _MOST_SPARSE_COLUMNS:
            return _by_iteration(features, targets, weights, has_intercept, None)
        step_work = (_STEP_OVERHEAD + _WORK_A_VALUE * features.nnz) * targets.shape[1]
        steps = side**2 * (max(rows, width) + 2 * side) // step_work
        if steps >= _FEWEST_STEPS and _are_alike(features):
            found = _by_iteration(features, targets, weights, has_intercept, steps)
            if found.converged:
                return found
    roots = None if row_weights is None else np.sqrt(row_weights)
    with one_blas_thread(rows * width) if side < _SIDE_WORTH_BLAS_THREADS else nullcontext():
        if rows <= width:
            return _by_rows(features, targets, roots, has_intercept)
        return _by_columns(features, targets, roots, has_intercept, threads)


def _are_alike(features: Features) -> bool:
    """Whether the values are of about one size. Iteration would stop before it has seen to a tiny column."""
    sizes = np.bincount(features.indices, np.abs(features.data))
    return bool(sizes.any() and sizes.max() <= _MOST_SIZE_RATIO * sizes[sizes > 0].min())


def _by_columns(
    features: Features, targets: Array, roots: Array | None, has_intercept: bool, threads: int
) -> LeastSquares:
    """Solves the normal equations, which have a row for each column."""
    width = features.shape[1]
    means, products = _centred_products(features, targets, roots, has_intercept, threads)
    sizes = _sizes(products.diagonal()[:width], means[:width], features, roots)
    scaled = products[:width, :width] / np.outer(sizes, sizes)
    pulls = products[:width, width:] / sizes[:, None]
    if _is_well_conditioned(scaled, width):
        weights, rank = np.linalg.solve(scaled, pulls) / sizes[:, None], width
    else:
        (squares, directions), order = _significant_eigenpairs(scaled), np.argsort(-sizes)
        wanted, rank = directions.T @ pulls / squares[:, None], len(squares)
        weights = _shortest((directions * sizes[:, None])[order], order, wanted)
    return LeastSquares(weights.T, means[width:] - means[:width] @ weights, rank)


def _by_rows(features: Features, targets: Array, roots: Array | None, has_intercept: bool) -> LeastSquares:
    """Solves by the rows' products with each other, which are fewer than the columns'."""
    (rows, width), step = features.shape, 1 + _BLOCK_VALUES // features.shape[0]
    parts = [slice(start, start + step) for start in range(0, width, step)]
    table = features.tocsc() if is_sparse(features) else features
    factors = np.ones(rows) if roots is None else roots
    shares = factors**2 / (factors @ factors) * has_intercept

    def centred(block: Features) -> tuple[Array, Array]:
        block = (block.toarray() if is_sparse(block) else block).astype(np.float64)
        first = block[0] * has_intercept  # taken out first, it leaves a constant column exactly zero
        block -= first
        rest = shares @ block
        block -= rest
        return block if roots is None else block * roots[:, None], first + rest

    products, means, sizes = np.zeros((rows, rows)), np.empty(width), np.empty(width)
    for part in parts:
        block, means[part] = centred(table[:, part])
        sizes[part] = _sizes(np.einsum("ij,ij->j", block, block), means[part], features, roots)
        products += block @ block.T
    (wanted, levels), trace = centred(targets), float(sizes @ sizes)
    # Centring leaves one direction with an eigenvalue of zero, in which nothing is wanted either.
    products += np.outer(factors, factors * (has_intercept * trace / rows / (factors @ factors)))
    if _is_well_conditioned(products, trace):
        mix, rank = np.linalg.solve(products, wanted), rows - has_intercept
        weights = np.concatenate([centred(table[:, part])[0].T @ mix for part in parts])
    else:
        products[:] = 0
        for part in parts:
            block = centred(table[:, part])[0] / sizes[part]
            products += block @ block.T
        mixes, order = _significant_eigenpairs(products)[1], np.argsort(-sizes)
        equations, rank = np.empty((width, mixes.shape[1]), order="F"), mixes.shape[1]
        for part in parts:
            equations[part] = centred(table[:, order[part]])[0].T @ mixes
        weights = _shortest(equations, order, mixes.T @ wanted)
    return LeastSquares(weights.T, levels - means @ weights, rank)


def _is_well_conditioned(products: Array, trace: float) -> bool:
    """Whether the matrix is well conditioned. Cholesky tells in a tenth of the time that eigenvalues take."""
    try:
        np.linalg.cholesky(products - _SAFE_EIGENVALUE * trace * np.eye(len(products)))
    except np.linalg.LinAlgError:
        return False
    return True


def _significant_eigenpairs(products: Array) -> tuple[Array, Array]:
    """The eigenvalues that are more than rounding, and their vectors as columns."""
    squares, directions = np.linalg.eigh(products)
    kept = squares > _LEAST_SINGULAR_VALUE**2 * max(1, squares.max())
    return squares[kept], directions[:, kept]


def _centred_products(
    features: Features, targets: Array, roots: Array | None, has_intercept: bool, threads: int
) -> tuple[Array, Array]:
    """The means of the features and the targets, and the sums of their products. It takes one pass."""
    rows, width = features.shape
    some = np.arange(0, rows, 1 + rows // _SAMPLED_ROWS)
    rough = np.median(np.hstack([dense_rows(features, some), targets[some]]), 0) * has_intercept
    others, centre = np.ones((rows, targets.shape[1] + 1)), np.append(rough, 0)
    others[:, :-1] = targets  # stacking would keep the order of a frame, which goes by columns
    products, size = np.zeros((len(centre),) * 2), _DENSE_VALUES // width if is_sparse(features) else rows
    for part in (slice(start, start + size) for start in range(0, rows, size)):
        block = features[part].toarray() if is_sparse(features) else np.ascontiguousarray(features)
        products += second_moments(
            block, others[part], centre, None if roots is None else roots[part], threads
        )
    rest = products[-1, :-1] / products[-1, -1] * has_intercept
    return rough + rest, products[:-1, :-1] - np.outer(rest, rest) * products[-1, -1]


def _sizes(squares: Array, means: Array, features: Features, roots: Array | None) -> Array:
    """A unit for each column, in which all columns have been rounded by as much."""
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
    features: Features, targets: Array, row_weights: Array, has_intercept: bool, most_steps: int | None
) -> LeastSquares:
    """Solves by LSQR. Centring is part of the operator, so the matrix stays sparse."""
    from scipy.sparse.linalg import LinearOperator, lsqr

    features = features.astype(np.float64)
    shares = row_weights / row_weights.sum() * has_intercept
    roots = np.sqrt(row_weights)
    transposed = features.T
    centre, means = transposed @ shares, shares @ targets
    centred = LinearOperator(
        features.shape,
        lambda w: (features @ w - centre @ w) * roots,
        lambda r: transposed @ (r * roots) - centre * (r @ roots),
        dtype=np.float64,
    )
    limits = {"atol": _ITERATION_TOLERANCE, "btol": _ITERATION_TOLERANCE, "conlim": 0, "iter_lim": most_steps}
    found = [lsqr(centred, column * roots, **limits) for column in (targets - means).T]
    weights = np.stack([result[0] for result in found])
    converged = all(result[1] != _OUT_OF_ITERATIONS for result in found)
    return LeastSquares(weights, means - weights @ centre, None, converged)


def solve_least_absolute(
    features: Features, targets: Array, row_weights: Array | None, has_intercept: bool, threads: int
) -> LeastSquares:
    """Minimises the errors' sizes, by least squares in which each row counts for one over its last error."""
    given, found = np.ones(len(targets)) if row_weights is None else row_weights, []
    for target in np.hsplit(targets, targets.shape[1]):
        weights, least = given, np.inf
        for _ in range(_MOST_REWEIGHTINGS):
            fit = solve_least_squares(features, target, weights, has_intercept, threads)
            errors = np.abs(features @ fit.weights[0] + fit.intercepts - target[:, 0])
            if not 0 < (loss := float(np.average(errors, weights=given))) < least * (1 - _LEAST_FALL):
                break
            weights, least = given * loss / np.maximum(errors, _SMALL_ERROR * loss), loss
        found.append(fit)
    return replace(
        fit,
        weights=np.vstack([x.weights for x in found]),
        intercepts=np.hstack([x.intercepts for x in found]),
    )

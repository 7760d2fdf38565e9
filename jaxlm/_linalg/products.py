"""The quick way for well-conditioned data: one matrix of cross-products, in NumPy or JAX.

Cross-products square the condition number. So the columns are first moved to about their
means, which cures years and timestamps, and a check on the result says which datasets are
*hard*: those that a stable method must do again.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm._linalg import rank
from jaxlm._linalg.scaled import Scaled
from jaxlm._linalg.small import cholesky, dots, matmul, matvec, nonzero, row_sum
from jaxlm._linalg.solution import Solution
from jaxlm._linalg.tolerances import growth_limit, inflation_limit
from jaxlm._linalg.triangle import Data, Triangle
from jaxlm._runtime.namespace import namespace

# The origin is the mean of this many rows.
_SAMPLE = 8
# Rounding error grows with the length of a sum, so rows are summed in runs of this many.
_RUN = 1024
# Up to this many columns, one loop that sums every product beats a matrix product.
_FUSED = 5


class _Moments(NamedTuple):
    """Of the columns of `[X, Y]`.

    Attributes:
        triangle: All but its `factor`. The grade is the coarsest that the data could have.
        covariance: Of each column with those of the design.
        square: Each column's mean square about the origin; rounding is relative to it.
        usable: Whether no sum has left the range of floats.
    """

    triangle: Triangle
    covariance: Any
    square: Any
    usable: Any


def solve(data: Data, drop: bool, intercept: bool = True) -> tuple[Solution, Any]:
    """The solutions, and which datasets are hard. No axis is empty."""
    xp, p, moments = namespace(data), data.X.shape[-1], _moments(data, drop)
    scaled = Scaled.of(moments.triangle, p, intercept)
    mean, inverse, constant = scaled.mean, scaled.inverse, scaled.constant
    # Without a constant column to take up the means, they stay in the columns.
    uncentred = xp.where(constant.any(-1, keepdims=True), 0, mean)
    gram = moments.covariance * inverse[..., None] * inverse[..., None, :p]
    gram = gram + uncentred[..., None] * uncentred[..., None, :p]
    total = scaled.sizes.spread**2 + uncentred**2
    square = moments.square * inverse * inverse + uncentred**2
    _, basis, effects, coef, rss, accurate = _regress(gram, total, square, constant)

    # The constant column takes the mean out of each combination of the others.
    share = xp.where(constant, 1 / mean[..., :p], 0)[..., None, :]
    own = constant.astype(mean.dtype)
    basis = basis * (1 - own)[..., None, :]
    basis = basis + (own - matvec(basis, mean[..., :p]))[..., None] * share
    coef = coef + (mean[..., p:] - matvec(coef, mean[..., :p]))[..., None] * share

    spare = moments.triangle.nobs[..., None] - p
    one = xp.ones((), mean.dtype)
    clear = rank.is_independent(mean.dtype, one, scaled.terms(basis), spare).all(-1)
    kept = xp.ones(constant.shape, bool)
    solution = scaled.solution(basis, kept, coef, rss, row_sum(effects * effects))
    easy = moments.usable & accurate & clear & (constant.sum(-1) <= 1)
    return solution, ~easy & ~xp.isnan(moments.square[..., :p]).any(-1)


def reduce(data: Data, drop: bool) -> tuple[Triangle, Any]:
    """The triangles, and which datasets are hard. No axis is empty."""
    xp, p = namespace(data), data.X.shape[-1]
    T, covariance, square, usable = _moments(data, drop)
    constant = T.spread[..., :p] == 0
    lower, _, effects, _, rss, accurate = _regress(
        covariance, T.spread**2, square, constant
    )
    columns = xp.concatenate([xp.where(constant[..., None], 0, lower), effects], -2)
    last = xp.concatenate([xp.zeros_like(T.spread[..., :p]), xp.sqrt(rss)], -1)
    factor = xp.concatenate([columns, last[..., None]], -1).mT
    # If the grade could decide the rank, it has to be read from the values.
    sizes = Scaled.of(T, p, True).sizes
    clear = (sizes.spread == 0) | (sizes.spread > inflation_limit(rss.dtype) * sizes.noise)
    easy = usable & accurate & clear.all(-1) & xp.isfinite(square).all(-1)
    return T._replace(factor=factor), ~easy


def _regress(gram: Any, total: Any, square: Any, skipped: Any) -> tuple[Any, ...]:
    """Regress each response on the columns that are not `skipped`, which are zero.

    Returns:
        Cholesky's factor and its inverse; the effects, coefficients and residual sums of
        squares; and whether all these are accurate.
    """
    xp, p, dtype = namespace(gram), gram.shape[-1], gram.dtype
    ones = xp.eye(p, dtype=dtype) * skipped[..., None]
    lower, inverse = cholesky(gram[..., :p, :] + ones)
    effects = matmul(gram[..., p:, :], inverse.mT)
    coef, rss = matmul(effects, inverse), total[..., p:] - row_sum(effects * effects)
    inflation = square[..., :p] * row_sum((inverse * inverse).mT)
    cancelled = square[..., p:] + matvec(coef * coef, square[..., :p])
    # A response that holds NaN has no digits to lose.
    sound = (cancelled <= growth_limit(dtype) * rss) | xp.isnan(square[..., p:])
    accurate = (inflation <= inflation_limit(dtype)).all(-1) & sound.all(-1)
    return lower, inverse, effects, coef, rss, accurate


def _moments(data: Data, drop: bool) -> _Moments:
    xp, dtype, (n, p) = namespace(data), data.X.dtype, data.X.shape[-2:]
    batch, weights = data.batch, data.row_weights(drop)
    data, unit = Data(*data[:2], weights).spread_out(), xp.ones(batch, dtype)
    nobs, log_weight = xp.full(batch, n), xp.zeros(batch, dtype)
    if data.weights is not None:
        nobs = (data.weights != 0).sum((-2, -1))
        log_weight = xp.log(nonzero(data.weights)).sum((-2, -1))
        roots = xp.sqrt(data.weights)
        inverse, unit = rank.unit_scale(xp, dtype, roots.max((-2, -1)))
        data = data._replace(weights=roots * inverse[..., None, None])
    origins = [_origin(a, data.weights) for a in data[:2]]
    cross, square, first, weight = _sums_in_runs(data, origins)

    origin = xp.concatenate(origins, -1)[..., 0, :]
    share = 1 / weight[..., None]
    shift, square = first * share, square * share
    covariance = cross * share[..., None] - shift[..., None] * shift[..., None, :p]
    spread = xp.sqrt(square - shift * shift)
    # A square of 0 shows a constant only if no difference could have underflowed.
    least = rank.smallest_square(dtype) / float(np.finfo(dtype).eps) ** 2
    too_small = xp.where(square == 0, origin * origin, square) < least
    usable = ~(too_small | (square == np.inf)).any(-1)
    grade = xp.full(square.shape, rank.SINGLE, dtype)
    offset = origin + shift
    facts = offset, (origin - offset) + shift, spread, grade, xp.sqrt(weight) * unit
    # Without any weight the moments are NaN, but the data are not at fault.
    square = xp.where(nobs[..., None] == 0, 0, square)
    return _Moments(Triangle(None, *facts, log_weight, nobs), covariance, square, usable)


def _origin(values: Any, roots: Any) -> Any:
    """About the mean of each column, from a few rows. It is exact for a constant one."""
    xp, n = namespace(values), values.shape[-2]
    places = xp.arange(_SAMPLE) * ((n - 1) // (_SAMPLE - 1)) + (n - 1) % (_SAMPLE - 1) // 2
    sample = values[..., places, :]
    if roots is None:
        return sample[..., :1, :] + (sample - sample[..., :1, :]).mean(-2, keepdims=True)
    heaviest = xp.take_along_axis(values, roots.argmax(-2, keepdims=True), -2)
    shares = roots[..., places, :] ** 2
    moved = xp.where(shares != 0, (sample - heaviest) * shares, 0)
    return heaviest + moved.sum(-2, keepdims=True) / (1 + shares.sum(-2, keepdims=True))


def _sums_in_runs(data: Data, origins: list[Any]) -> tuple[Any, ...]:
    """`_sums` of all the rows. NumPy takes one run at a time, which stays in its cache."""
    n, p = data.X.shape[-2:]
    if not isinstance(n, int) or n <= 2 * (run := max(_RUN, 4 * p)):
        return _sums(data, origins)
    add = functools.partial(jax.tree.map, lambda a, b: a + b)
    if namespace(data) is np:
        half = n // 2
        halves = data.rows(slice(half)), data.rows(slice(half, n))
        return add(*(_sums_in_runs(part, origins) for part in halves))
    # A length that divides the rows spares a copy of them.
    run = next((size for size in range(run, run // 2, -1) if n % size == 0), run)
    whole, axis = n - n % run, len(data.batch)
    runs = jax.tree.map(
        lambda a: a.reshape(*a.shape[:axis], -1, run, a.shape[-1]), data.rows(slice(whole))
    )
    sums = _sums(runs, [a[..., None, :, :] for a in origins])
    sums = jax.tree.map(lambda a: a.sum(axis), sums)
    return sums if whole == n else add(sums, _sums(data.rows(slice(whole, n)), origins))


def _sums(data: Data, origins: list[Any]) -> tuple[Any, ...]:
    """Weighted sums of the products with the design, the squares, the values and 1."""
    xp, (X, Y, roots) = namespace(data), data
    p, q = X.shape[-1], Y.shape[-1]
    X, Y = X - origins[0], Y - origins[1]
    if roots is None:
        roots = xp.ones((*X.shape[:-1], 1), X.dtype)
    else:
        X, Y = (xp.where(roots != 0, a * roots, 0) for a in (X, Y))
    weight = (roots * roots).sum((-2, -1))
    if xp is np or q > p:
        design = matmul(X.mT, X)
        cross = xp.concatenate([design, matmul(Y.mT, X)], -2)
        square = xp.concatenate([design.diagonal(0, -2, -1), row_sum((Y * Y).mT)], -1)
        first = xp.concatenate([matmul(roots.mT, a)[..., 0, :] for a in (X, Y)], -1)
        return cross, square, first, weight
    if p + q <= _FUSED:
        columns = [a[..., j] for a in (X, Y, roots) for j in range(a.shape[-1])]
        rows, others = np.triu_indices(len(columns))
        sums = dots([(columns[i], columns[j]) for i, j in zip(rows, others, strict=True)])
        places = np.zeros((len(columns),) * 2, int)
        places[rows, others] = places[others, rows] = np.arange(len(sums))
        gram = jnp.stack([sums[k] for k in places.flat], -1)
        gram = gram.reshape(*weight.shape, *places.shape)
    else:
        Z = jnp.concatenate([X, Y, roots], -1)
        gram = matmul(Z.mT, Z)
    return (
        gram[..., :-1, :p],
        gram.diagonal(0, -2, -1)[..., :-1],
        gram[..., -1, :-1],
        weight,
    )

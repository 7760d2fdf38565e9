"""The quick way for well-conditioned data: one matrix of cross-products, in NumPy or JAX.

Cross-products square the condition number. So the columns are first moved to about their
means, which cures years and timestamps, and a check on the result says which datasets are
*hard*: those that a stable method must do again.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlm._linalg import rank
from jaxlm._linalg.scaled import Scaled
from jaxlm._linalg.small import (
    cholesky,
    dots,
    every,
    matmul,
    matvec,
    nonzero,
    row_sum,
    some,
)
from jaxlm._linalg.solution import Solution
from jaxlm._linalg.tolerances import growth_limit, inflation_limit
from jaxlm._linalg.triangle import Data, Triangle, two_sum
from jaxlm._runtime.namespace import namespace

# The origin is the mean of this many rows.
_SAMPLE = 8
# Rounding error grows with the length of a sum, so rows are summed in runs of this many.
_RUN = 1024
# Up to this many columns, one loop that sums every product beats a matrix product.
_FUSED = 9


# Gives results, and which datasets are hard. If its argument is true, the residuals are
# first computed from the rows, which a nearly perfect fit needs.
type Attempt[T] = Callable[[bool], tuple[T, Any]]


class _Moments(NamedTuple):
    """Of the columns of `[X, Y]`.

    Attributes:
        triangle: All but its `factor`. The grade is the coarsest that the data could have.
        covariance: Of each column with those of the design.
        square: Each column's mean square about the origin; rounding is relative to it.
        usable: Whether no sum has left the range of floats.
        of_residuals: From coefficients to the covariance and variance of their residuals.
    """

    triangle: Triangle
    covariance: Any
    square: Any
    usable: Any
    of_residuals: Callable[[Any], tuple[Any, Any]]


class _Regression(NamedTuple):
    """Of each response on the design, in scaled units.

    Attributes:
        lower: Cholesky's factor of the design.
        inverse: Its inverse.
        effects: The coefficients of the orthonormal columns.
        coef: Those of the design's columns.
        rss: The mean square of the residuals.
        accurate: Whether the design passes the check.
        resolved: Whether the responses do.
    """

    lower: Any
    inverse: Any
    effects: Any
    coef: Any
    rss: Any
    accurate: Any
    resolved: Any


def solve(data: Data, drop: bool, intercept: bool = True) -> Attempt[Solution]:
    """No axis of the `data` is empty."""
    xp, p, moments = namespace(data), data.X.shape[-1], _moments(data, drop)
    scaled = Scaled.of(moments.triangle, p, intercept)
    mean, constant = scaled.mean, scaled.constant
    # Without a constant column to take up the means, they stay in the columns.
    uncentred = xp.where(some(constant)[..., None], 0, mean)
    first = _regress(moments, scaled, uncentred, constant)

    # The constant column takes the mean out of each combination of the others.
    share = xp.where(constant, 1 / mean[..., :p], 0)[..., None, :]
    own = constant.astype(mean.dtype)
    basis = first.inverse * (1 - own)[..., None, :]
    basis = basis + (own - matvec(basis, mean[..., :p]))[..., None] * share
    one, spare = xp.ones((), mean.dtype), moments.triangle.nobs[..., None] - p + 1
    clear = every(rank.is_independent(mean.dtype, one, scaled.terms(basis), spare))
    easy = moments.usable & first.accurate & clear & (row_sum(own) <= 1)
    failed = some(xp.isnan(moments.square[..., :p]))

    def attempt(thorough: bool) -> tuple[Solution, Any]:
        fit = _refined(first, moments, scaled, uncentred) if thorough else first
        coef = (
            fit.coef + (mean[..., p:] - matvec(fit.coef, mean[..., :p]))[..., None] * share
        )
        kept, explained = xp.ones(constant.shape, bool), row_sum(fit.effects**2)
        solution = scaled.solution(basis, kept, coef, fit.rss, explained)
        return solution, ~(easy & fit.resolved) & ~failed

    return attempt


def reduce(data: Data, drop: bool) -> Attempt[Triangle]:
    """No axis of the `data` is empty."""
    xp, p, moments = namespace(data), data.X.shape[-1], _moments(data, drop)
    T = moments.triangle
    scaled, constant, none = Scaled.of(T, p, True), T.spread[..., :p] == 0, 0 * T.spread
    first = _regress(moments, scaled, none, constant)
    # If the grade could decide the rank, it has to be read from the values.
    _, spread, noise = scaled.own(slice(p))
    clear = constant | (spread > p * inflation_limit(spread.dtype) ** 0.5 * noise)
    easy = moments.usable & first.accurate & every(clear)
    easy = easy & every(xp.isfinite(moments.square))

    def attempt(thorough: bool) -> tuple[Triangle, Any]:
        fit = _refined(first, moments, scaled, none) if thorough else first
        design = xp.where(constant[..., None], 0, fit.lower)
        last = xp.concatenate([none[..., :p], xp.sqrt(fit.rss)], -1)[..., None]
        columns = xp.concatenate([xp.concatenate([design, fit.effects], -2), last], -1)
        return T._replace(factor=(columns * scaled.unit[..., None]).mT), ~(
            easy & fit.resolved
        )

    return attempt


def _regress(moments: _Moments, scaled: Scaled, means: Any, skipped: Any) -> _Regression:
    """On the columns that are not `skipped`, which are zero. These `means` are put back."""
    xp, p, dtype, shrink = namespace(means), scaled.p, means.dtype, scaled.inverse
    gram = moments.covariance * shrink[..., None] * shrink[..., None, :p]
    gram = gram + means[..., None] * means[..., None, :p]
    square = moments.square * shrink * shrink + means**2
    lower, inverse = cholesky(
        gram[..., :p, :] + xp.eye(p, dtype=dtype) * skipped[..., None]
    )
    effects = matmul(gram[..., p:, :], inverse.mT)
    coef = matmul(effects, inverse)
    rss = (scaled.sizes.spread**2 + means**2)[..., p:] - row_sum(effects * effects)
    inflation = square[..., :p] * row_sum((inverse * inverse).mT)
    cancelled = square[..., p:] + matvec(coef * coef, square[..., :p])
    # A response that holds NaN has no digits to lose.
    resolved = (cancelled <= growth_limit(dtype) * rss) | xp.isnan(square[..., p:])
    accurate = every(inflation <= inflation_limit(dtype))
    return _Regression(lower, inverse, effects, coef, rss, accurate, every(resolved))


def _refined(
    fit: _Regression, moments: _Moments, scaled: Scaled, means: Any
) -> _Regression:
    """After a fit of its own residuals, in which nothing large cancels."""
    xp, p = namespace(means), scaled.p
    of_design, of_responses = scaled.inverse[..., None, :p], scaled.inverse[..., p:]
    cross, total = moments.of_residuals(fit.coef * scaled.unit[..., p:, None] * of_design)
    mean = means[..., p:] - matvec(fit.coef, means[..., :p])
    cross = (
        cross * of_responses[..., None] * of_design + mean[..., None] * means[..., None, :p]
    )
    change = matmul(cross, fit.inverse.mT)
    rss = total * of_responses * of_responses + mean * mean - row_sum(change * change)
    return fit._replace(
        effects=fit.effects + change,
        coef=fit.coef + matmul(change, fit.inverse),
        rss=xp.maximum(rss, 0),
        resolved=xp.ones_like(fit.resolved),
    )


def _moments(data: Data, drop: bool) -> _Moments:
    xp, dtype, (n, p) = namespace(data), data.X.dtype, data.X.shape[-2:]
    batch, weights = data.batch, data.row_weights(drop)
    data, unit = Data(data.X, data.Y, weights).broadcast(), xp.ones(batch, dtype)
    nobs, log_weight = xp.full(batch, n), xp.zeros(batch, dtype)
    if data.weights is not None:
        nobs = (data.weights != 0).sum((-2, -1))
        log_weight = xp.log(nonzero(data.weights)).sum((-2, -1))
        roots = xp.sqrt(data.weights)
        inverse, unit = rank.unit_scale(xp, dtype, roots.max((-2, -1)))
        data = data._replace(weights=roots * inverse[..., None, None])
    origins = [_origin(a, data.weights) for a in (data.X, data.Y)]
    cross, square, first, weight = _unpacked(
        _in_runs(_sums, data, *origins), p, data.Y.shape[-1]
    )

    origin, share = xp.concatenate(origins, -1)[..., 0, :], 1 / weight[..., None]
    shift, square = first * share, square * share

    def centred(cross: Any, means: Any) -> Any:
        return cross * share[..., None] - means[..., None] * shift[..., None, :p]

    def of_residuals(coef: Any) -> tuple[Any, Any]:
        cross, square, first = _in_runs(_residual_sums, data, *origins, coef)
        return centred(cross, first * share), square * share - (first * share) ** 2

    # A square of 0 shows a constant only if no difference could have underflowed.
    least = rank.smallest_square(dtype) / float(np.finfo(dtype).eps) ** 2
    too_small = xp.where(square == 0, origin * origin, square) < least
    usable = ~some(too_small | (square == np.inf))
    grade = xp.full(square.shape, rank.SINGLE, dtype)
    spread = xp.sqrt(square - shift * shift)
    facts = *two_sum(origin, shift), spread, grade, xp.sqrt(weight) * unit, log_weight, nobs
    # Without any weight the moments are NaN, but the data are not at fault.
    square = xp.where(nobs[..., None] == 0, 0, square)
    return _Moments(
        Triangle(None, *facts), centred(cross, shift), square, usable, of_residuals
    )


def _origin(values: Any, roots: Any) -> Any:
    """About the mean of each column, from a few rows. It is exact for a constant one."""
    xp, n = namespace(values), values.shape[-2]
    places = [i * (n - 1) // (_SAMPLE - 1) for i in range(_SAMPLE)]
    rows = [_row(values, i) for i in places]
    if roots is None:
        return rows[0] + sum(row - rows[0] for row in rows[1:]) / _SAMPLE
    heaviest = xp.take_along_axis(values, roots.argmax(-2, keepdims=True), -2)
    shares = [_row(roots, i) ** 2 for i in places]
    moved = (
        xp.where(a != 0, (row - heaviest) * a, 0)
        for a, row in zip(shares, rows, strict=True)
    )
    return heaviest + sum(moved) / (1 + sum(shares))


def _row(values: Any, i: Any) -> Any:
    """`i` is symbolic in a program that is exported for any number of rows."""
    return (
        values[..., i, None, :]
        if isinstance(i, int)
        else lax.dynamic_slice_in_dim(values, i, 1, -2)
    )


def _in_runs(sums: Callable[..., Any], data: Data, *matrices: Any) -> Any:
    """`sums(data, *matrices)`. NumPy takes one run at a time, which stays in its cache."""
    n, p = data.X.shape[-2:]
    if not isinstance(n, int) or n <= 2 * (run := max(_RUN, 4 * p)):
        return sums(data, *matrices)
    add = functools.partial(jax.tree.map, lambda a, b: a + b)
    if namespace(data) is np:
        halves = data.rows(slice(n // 2)), data.rows(slice(n // 2, n))
        return add(*(_in_runs(sums, half, *matrices) for half in halves))
    # A length that divides the rows spares a copy of them.
    run = next((size for size in range(run, run // 2, -1) if n % size == 0), run)
    whole, axis = n - n % run, len(data.batch)
    runs = jax.tree.map(
        lambda a: a.reshape(*a.shape[:axis], whole // run, run, a.shape[-1]),
        data.rows(slice(whole)),
    )
    each = sums(runs, *(a[..., None, :, :] for a in matrices))
    total = jax.tree.map(lambda a: a.sum(axis), each)
    return total if whole == n else add(total, sums(data.rows(slice(whole, n)), *matrices))


def _weighted(data: Data, origins: tuple[Any, ...]) -> tuple[Any, Any, Any]:
    """The moved and weighted `X` and `Y`, and the roots of the weights."""
    xp, roots = namespace(data), data.weights
    X, Y = data.X - origins[0], data.Y - origins[1]
    if roots is None:
        return X, Y, xp.ones((*X.shape[:-1], 1), X.dtype)
    return xp.where(roots != 0, X * roots, 0), xp.where(roots != 0, Y * roots, 0), roots


def _residual_sums(data: Data, *origins_and_coef: Any) -> tuple[Any, ...]:
    """Weighted sums of their products with the design, their squares and their values."""
    X, Y, roots = _weighted(data, origins_and_coef)
    residuals = (Y - matmul(X, origins_and_coef[-1].mT)).mT
    return matmul(residuals, X), row_sum(residuals**2), matmul(residuals, roots)[..., 0]


def _sums(data: Data, *origins: Any) -> Any:
    """The same for every column, and the sum of the weights."""
    xp, p, q = namespace(data), data.X.shape[-1], data.Y.shape[-1]
    if xp is np or q > p:
        X, Y, roots = _weighted(data, origins)
        design = matmul(X.mT, X)
        cross = xp.concatenate([design, matmul(Y.mT, X)], -2)
        square = xp.concatenate([design.diagonal(0, -2, -1), row_sum((Y * Y).mT)], -1)
        first = xp.concatenate([matmul(roots.mT, a)[..., 0, :] for a in (X, Y)], -1)
        return cross, square, first, (roots * roots).sum((-2, -1))
    parts = _weighted(data, origins)
    if p + q > _FUSED:
        Z = jnp.concatenate(parts, -1)
        return matmul(Z.mT, Z)
    columns = [column for part in parts for column in jnp.unstack(part, axis=-1)]
    return jnp.stack(dots([*itertools.combinations_with_replacement(columns, 2)]), -1)


def _unpacked(sums: Any, p: int, q: int) -> tuple[Any, ...]:
    """The four parts of `_sums`, which may come as one array, to be added at once."""
    if isinstance(sums, tuple):
        return sums
    gram, m = sums, p + q + 1
    if p + q <= _FUSED:
        places, upper = np.zeros((m, m), int), np.triu_indices(m)
        places[upper] = places.T[upper] = np.arange(len(upper[0]))
        gram = gram[..., places]
    return (
        gram[..., :-1, :p],
        gram.diagonal(0, -2, -1)[..., :-1],
        gram[..., -1, :-1],
        gram[..., -1, -1],
    )

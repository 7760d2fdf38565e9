"""Joint hypotheses `A @ coef = b`: their tests and their confidence regions."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jax import Array

from jaxlm._distributions import quantiles, snedecor
from jaxlm._linalg.blocks import blockwise
from jaxlm._linalg.orthogonal import Orthonormal, diagonalise, orthonormalise
from jaxlm._linalg.small import matmul, matvec, nonzero, replace, row_sum
from jaxlm._linalg.tolerances import estimable_tolerance
from jaxlm._model import contrasts
from jaxlm._model.estimates import (
    Estimates,
    Sandwich,
    broadcast_all,
    is_positive,
    nan_where,
    sqrt,
    with_rank,
)
from jaxlm._model.outcomes import FTest, Region
from jaxlm._runtime.namespace import namespace, nowhere, stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class Hypothesis(NamedTuple):
    """The rows of `A`, made independent.

    Attributes:
        fit: The estimates, with stand-ins for NaN.
        A: The rows.
        directions: The same, in the coordinates in which the design is orthonormal.
        axes: Those made orthonormal.
        undefined: Whether the fit failed, or cannot estimate some row.
    """

    fit: Estimates
    A: Float[Array, "*batch k p"]
    directions: Float[Array, "*batch k p"]
    axes: Orthonormal
    undefined: Bool[Array, "*batch"]

    @classmethod
    def of(cls, fit: Estimates, A: Float[Array, "k p"] | None) -> "Hypothesis":
        """Without `A`, the hypothesis that the mean is constant, or else zero."""
        fit, undefined = fit.with_stand_ins()
        xp, given = fit.xp, A is not None
        if A is None:
            A = _overall(fit)
        else:
            A = with_rank(fit.cast(A), 2)
            outside = contrasts.inestimable(fit.design, A) | ~xp.isfinite(row_sum(A * 0))
            undefined = undefined if nowhere(outside) else undefined | outside.any(-1)
        directions = matmul(A, fit.root)
        axes = orthonormalise(directions, matvec(abs(A), fit.root_sizes))
        if not (fit.constraint or nowhere(~axes.kept)):
            # The rows may differ, but by less than the fit can resolve.
            slopes = fit.slopes
            independent = own_axes(A).kept.sum() if given else slopes
            undefined = undefined | (axes.kept.sum(-1) < independent)
        return cls(fit, A, directions, axes, undefined)

    @property
    def df(self) -> Float[Array, "*batch"]:
        return row_sum(self.fit.cast(self.axes.kept))

    def rounding(self, b: Array | float) -> Float[Array, "*batch k"]:
        """How far rounding alone could move each transformed row of `A @ coef - b`."""
        response = self.fit.response
        terms = matvec(abs(self.A), abs(response.coef)) + abs(b)
        tolerance = estimable_tolerance(terms.dtype)
        # A combination that vanishes does so to within the tolerance.
        moved = response.rounding[..., None]
        moved = self.fit.xp.where(self.axes.kept, moved, moved * tolerance)
        return tolerance * matvec(abs(self.axes.transform), terms) + moved

    def discrepancy(self, b: Array | float) -> tuple[Array, Array, Array]:
        """`A @ coef - b` along the axes; where undefined; where only rounding is left."""
        parts = matvec(self.axes.transform, matvec(self.A, self.fit.response.coef) - b)
        xp, kept = self.fit.xp, self.axes.kept
        if nowhere(~kept) and nowhere(self.fit.exact):
            return parts, self.undefined, self.fit.exact
        along = xp.where(kept, parts, 0)
        slack = estimable_tolerance(parts.dtype) * row_sum(abs(along))[..., None]
        large = ~(abs(parts) <= self.rounding(b) + xp.where(kept, 0, slack))
        null = self.fit.exact & ~large.any(-1)
        return along, self.undefined | (large & ~kept).any(-1), null

    def whitener(self) -> tuple[Float[Array, "*batch k k"] | None, Bool[Array, "*batch"]]:
        """What whitens `discrepancy` under a robust covariance; whether nothing can."""
        fit = self.fit
        unknown = fit.no_sigma | (self.df == 0)
        if not fit.sandwich:
            return None, unknown
        whitener, singular = _whiten(fit.sandwich, self.axes)
        return whitener, unknown | (~fit.exact & (singular | (self.df > fit.sandwich.df)))


def joint_test(
    fit: Estimates,
    A: Array | None,
    b: Array | None,
    sigma: Array | None,
    *,
    likelihood_ratio: bool = False,
) -> FTest:
    """The F test, or the chi-squared test if `sigma` is known. No `b` stands for 0."""
    batch = fit.response.rss.shape
    b = None if b is None else with_rank(b, len(batch) + 1)
    sigma = None if sigma is None else with_rank(sigma, len(batch))
    test = partial(_joint_test, A=A, likelihood_ratio=likelihood_ratio)
    return blockwise(test, (fit, b, sigma), batch, cost(fit))


def _joint_test(
    fit: Estimates,
    b: Array | None,
    sigma: Array | None,
    A: Array | None,
    likelihood_ratio: bool,
) -> FTest:
    xp = fit.xp
    if A is None and b is None and not (fit.sandwich or fit.constraint):
        fit, undefined = fit.with_stand_ins()
        df = fit.cast(xp.maximum(fit.slopes, 0))
        squares, null = fit.response.explained, fit.response.explained == 0
        undefined = undefined | (fit.no_sigma | (df == 0))
    else:
        hypothesis = Hypothesis.of(fit, A)
        fit, df = hypothesis.fit, hypothesis.df
        along, undefined, null = hypothesis.discrepancy(0.0 if b is None else fit.cast(b))
        whitener, unknown = hypothesis.whitener()
        along = along / fit.response.scale[..., None]
        along = along if whitener is None else matvec(whitener, along)
        squares, undefined = row_sum(along * along), undefined | unknown

    if sigma is None:
        exact, df_den = fit.exact, fit.df_test
        variance = 1 if fit.sandwich else nonzero(fit.response.rss) / fit.df_resid
        if fit.posterior:
            exact, variance = False, (fit.sigma / fit.response.scale) ** 2
        statistic = f = squares / variance / nonzero(df)
    else:
        exact, df_den = False, xp.full_like(df, np.inf)
        statistic = squares * (fit.response.scale / fit.cast(sigma)) ** 2
        f, undefined = statistic / nonzero(df), undefined | ~is_positive(sigma)
    if likelihood_ratio:
        statistic = fit.cast(fit.design.nobs) * xp.log1p(
            squares / nonzero(fit.response.rss)
        )
    undefined = undefined | (exact & null)
    log_pvalue = replace(exact, -np.inf, snedecor.log_tail(f, nonzero(df), df_den))
    columns = broadcast_all(
        log_pvalue.shape,
        nan_where(undefined, replace(exact, np.inf, statistic)),
        df.astype(int),
        fit.df_reported if sigma is None else df_den,
        nan_where(undefined, xp.exp(log_pvalue)),
        nan_where(undefined, log_pvalue),
    )
    return FTest(*columns)


def region(fit: Estimates, A: Float[Array, "k p"], log_alpha: Array) -> Region:
    """The values of `A @ coef` that the F test does not reject."""
    each = partial(_region, A=A, log_alpha=log_alpha)
    return blockwise(each, (fit,), fit.response.rss.shape, cost(fit))


def _region(fit: Estimates, A: Array, log_alpha: Array) -> Region:
    xp, hypothesis = fit.xp, Hypothesis.of(fit, A)
    fit, axes, df = hypothesis.fit, hypothesis.axes, nonzero(hypothesis.df)
    whitener, unknown = hypothesis.whitener()
    radius = xp.sqrt(df * quantiles.critical_value(fit.cast(log_alpha), df, fit.df_test))
    spread = xp.where(fit.exact, 0, fit.response.scale) if fit.sandwich else fit.sigma
    radius = (radius * spread)[..., None]
    transform, outward = axes.transform, axes.rows
    if fit.sandwich and whitener is not None:
        transform = matmul(whitener, transform)
        outward = matmul(matmul(whitener, outward), fit.sandwich.meat)
    # Across a redundant row, or for an exact fit, the region is as thin as rounding.
    width = xp.where(axes.kept & (radius > 0), radius, hypothesis.rounding(0.0))
    width = xp.maximum(width, np.finfo(width.dtype).tiny ** 0.8)
    undefined = (hypothesis.undefined | unknown)[..., None, None]
    return Region(
        nan_where(hypothesis.undefined[..., None], matvec(hypothesis.A, fit.response.coef)),
        nan_where(undefined, transform / width[..., None]),
        nan_where(undefined, matmul(hypothesis.directions, outward.mT) * radius[..., None]),
    )


def own_axes(A: Float[Array, "k p"]) -> Orthonormal:
    """The rows made orthonormal, whatever the design and the units of its columns."""
    A = stop_gradient(A / nonzero(abs(A).max(0, initial=0)))
    return orthonormalise(A, row_sum(abs(A)))


def cost(fit: Estimates) -> int:
    """Bytes of temporaries for each response. A shared design is better taken once."""
    *_, p = fit.response.coef.shape
    shared = fit.design.nobs.shape != fit.response.rss.shape and not fit.sandwich
    return 0 if shared else 2 * p * p * fit.response.coef.dtype.itemsize


def _overall(fit: Estimates) -> Float[Array, "*batch p p"]:
    """Rows that vanish where the kept coefficients give a constant mean, or else none."""
    xp, design = fit.xp, fit.design
    kept = ~design.aliased
    index = xp.arange(kept.shape[-1])
    eye = fit.cast(index[:, None] == index)
    first = design.constant & (xp.cumsum(design.constant, -1) == 1)
    # If the constant column is aliased, its null vector says which others sum to it.
    through = matvec(design.basis, fit.cast(first & design.aliased))
    ones = xp.where(kept, fit.cast(first) + through, 0)
    weight = stop_gradient(abs(ones) / nonzero(fit.root_sizes))
    pivot = weight == weight.max(-1, keepdims=True, initial=0)
    pivot = pivot & (xp.cumsum(pivot, -1) == 1)
    ratio = ones / nonzero(row_sum(xp.where(pivot, ones, 0)))[..., None]
    return xp.where(kept[..., None], eye - ratio[..., None] * pivot[..., None, :], 0)


def _whiten(sandwich: Sandwich, axes: Orthonormal) -> tuple[Array, Array]:
    """`inv(L)`, where `L @ L.T` is the covariance on the `axes`; whether that fails."""
    covariance = matmul(matmul(axes.rows, sandwich.meat), axes.rows.mT)
    xp, (*batch, k, _) = namespace(covariance), covariance.shape
    if k == 0:
        return covariance, xp.zeros(batch, bool)
    covariance = covariance + xp.eye(k, dtype=covariance.dtype) * ~axes.kept[..., None]
    steps, pivots = diagonalise(covariance)
    directions = matmul(steps, axes.rows)
    squares = nonzero(row_sum(directions * directions))
    unusable = sandwich.unusable(directions / sqrt(squares)[..., None], pivots / squares)
    whitener = steps / xp.sqrt(replace(unusable, 1, pivots))[..., None]
    return whitener, (unusable & axes.kept).any(-1)

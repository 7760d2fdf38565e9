"""Joint hypotheses `A @ coef = b`: their tests and their confidence regions."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._distributions import quantiles, snedecor
from jaxlm._linalg import small
from jaxlm._linalg.blocks import blockwise
from jaxlm._linalg.orthogonal import Orthonormal, orthonormalise
from jaxlm._linalg.small import matmul, matvec, nonzero, row_sum
from jaxlm._linalg.tolerances import estimable_tolerance
from jaxlm._model import contrasts
from jaxlm._model.estimates import (
    Estimates,
    Sandwich,
    is_positive,
    nan_where,
    sqrt,
)
from jaxlm._model.outcomes import FTest, Region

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
        fit, undefined = fit.harmless()
        if A is None:
            A, independent = _overall(fit), fit.rank - fit.design.has_constant
        else:
            A = jnp.atleast_2d(fit.cast(A))
            independent = own_axes(A).kept.sum()
            undefined |= (
                contrasts.inestimable(fit.design, A).any(-1) | ~jnp.isfinite(A).all()
            )
        directions = matmul(A, fit.design.root)
        axes = orthonormalise(directions, matvec(jnp.abs(A), fit.root_sizes))
        if not fit.constraint:
            # The rows differ, but by less than the fit can resolve.
            undefined |= axes.kept.sum(-1) < independent
        return cls(fit, A, directions, axes, undefined)

    @property
    def df(self) -> Float[Array, "*batch"]:
        return row_sum(self.fit.cast(self.axes.kept))

    def rounding(self, b: Array | float) -> Float[Array, "*batch k"]:
        """How far rounding alone could move each transformed row of `A @ coef - b`."""
        response = self.fit.response
        terms = matvec(jnp.abs(self.A), jnp.abs(response.coef)) + jnp.abs(b)
        tolerance = estimable_tolerance(terms.dtype)
        # A combination that vanishes does so to within the tolerance.
        moved = response.rounding[..., None] * jnp.where(self.axes.kept, 1, tolerance)
        return tolerance * matvec(jnp.abs(self.axes.transform), terms) + moved

    def discrepancy(self, b: Array | float) -> tuple[Array, Array, Array]:
        """`A @ coef - b` along the axes; whether it is undefined, or only rounding."""
        parts = matvec(self.axes.transform, matvec(self.A, self.fit.response.coef) - b)
        along, kept = jnp.where(self.axes.kept, parts, 0), self.axes.kept
        slack = estimable_tolerance(parts.dtype) * row_sum(jnp.abs(along))[..., None]
        large = ~(jnp.abs(parts) <= self.rounding(b) + jnp.where(kept, 0, slack))
        return along, self.undefined | (large & ~kept).any(-1), ~large.any(-1)

    def whitener(self) -> tuple[Float[Array, "*batch k k"] | None, Bool[Array, "*batch"]]:
        """What whitens `discrepancy` under a robust covariance; whether nothing can."""
        fit = self.fit
        unknown = fit.no_sigma | (self.df == 0)
        if not fit.sandwich:
            return None, unknown
        whitener, singular = _whiten(fit.sandwich, self.axes)
        return whitener, unknown | (~fit.exact & (singular | (self.df > fit.sandwich.df)))


@partial(jax.jit, static_argnames="likelihood_ratio")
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
    b = None if b is None else lax.broadcast_to_rank(b, len(batch) + 1)
    sigma = None if sigma is None else lax.broadcast_to_rank(sigma, len(batch))
    test = partial(_joint_test, A=A, likelihood_ratio=likelihood_ratio)
    return blockwise(test, (fit, b, sigma), batch, cost(fit))


def _joint_test(
    fit: Estimates,
    b: Array | None,
    sigma: Array | None,
    A: Array | None,
    likelihood_ratio: bool,
) -> FTest:
    if A is None and b is None and not (fit.sandwich or fit.constraint):
        fit, undefined = fit.harmless()
        df = fit.cast(jnp.maximum(fit.rank - fit.design.has_constant, 0))
        squares, null = fit.response.explained, fit.response.explained == 0
        undefined |= fit.no_sigma | (df == 0)
    else:
        hypothesis = Hypothesis.of(fit, A)
        fit, df = hypothesis.fit, hypothesis.df
        along, undefined, null = hypothesis.discrepancy(0 if b is None else fit.cast(b))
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
        exact, df_den = False, jnp.full_like(df, jnp.inf)
        statistic = squares * (fit.response.scale / fit.cast(sigma)) ** 2
        f, undefined = statistic / nonzero(df), undefined | ~is_positive(sigma)
    if likelihood_ratio:
        statistic = fit.design.nobs * jnp.log1p(squares / nonzero(fit.response.rss))
    undefined |= exact & null
    log_pvalue = jnp.where(exact, -jnp.inf, snedecor.log_tail(f, nonzero(df), df_den))
    return FTest(
        *jnp.broadcast_arrays(
            nan_where(undefined, jnp.where(exact, jnp.inf, statistic)),
            df.astype(int),
            fit.cast(fit.df_reported) if sigma is None else df_den,
            nan_where(undefined, jnp.exp(log_pvalue)),
            nan_where(undefined, log_pvalue),
        )
    )


@jax.jit
def region(fit: Estimates, A: Float[Array, "k p"], log_alpha: Array) -> Region:
    """The values of `A @ coef` that the F test does not reject."""
    each = partial(_region, A=A, log_alpha=log_alpha)
    return blockwise(each, (fit,), fit.response.rss.shape, cost(fit))


def _region(fit: Estimates, A: Array, log_alpha: Array) -> Region:
    hypothesis = Hypothesis.of(fit, A)
    fit, axes, df = hypothesis.fit, hypothesis.axes, nonzero(hypothesis.df)
    whitener, unknown = hypothesis.whitener()
    radius = jnp.sqrt(df * quantiles.critical_value(fit.cast(log_alpha), df, fit.df_test))
    spread = jnp.where(fit.exact, 0, fit.response.scale) if fit.sandwich else fit.sigma
    radius = (radius * spread)[..., None]
    transform, outward = axes.transform, axes.rows
    if fit.sandwich and whitener is not None:
        transform = matmul(whitener, transform)
        outward = matmul(matmul(whitener, outward), fit.sandwich.meat)
    # Across a redundant row, or for an exact fit, the region is as thin as rounding.
    width = jnp.where(axes.kept & (radius > 0), radius, hypothesis.rounding(0))
    width = jnp.maximum(width, jnp.finfo(width.dtype).tiny ** 0.8)
    undefined = (hypothesis.undefined | unknown)[..., None, None]
    return Region(
        nan_where(hypothesis.undefined[..., None], matvec(hypothesis.A, fit.response.coef)),
        nan_where(undefined, transform / width[..., None]),
        nan_where(undefined, matmul(hypothesis.directions, outward.mT) * radius[..., None]),
    )


def own_axes(A: Float[Array, "k p"]) -> Orthonormal:
    """The rows made orthonormal, whatever the design and the units of its columns."""
    A = lax.stop_gradient(A / nonzero(jnp.abs(A).max(0, initial=0)))
    return orthonormalise(A, row_sum(jnp.abs(A)))


def cost(fit: Estimates) -> int:
    """Bytes of temporaries for each response. A shared design is better taken once."""
    *_, p = fit.response.coef.shape
    shared = fit.design.nobs.shape != fit.response.rss.shape and not fit.sandwich
    return 0 if shared else 2 * p * p * fit.response.coef.dtype.itemsize


def _overall(fit: Estimates) -> Float[Array, "*batch p p"]:
    """Rows that vanish where the kept coefficients give a constant mean, or else none."""
    design = fit.design
    kept = ~design.aliased
    index = jnp.arange(kept.shape[-1])
    eye = fit.cast(index[:, None] == index)
    first = design.constant & (jnp.cumsum(design.constant, -1) == 1)
    # If the constant column is aliased, its null vector says which others sum to it.
    through = matvec(design.basis, fit.cast(first & design.aliased))
    ones = jnp.where(kept, first + through, 0)
    weight = lax.stop_gradient(jnp.abs(ones) / nonzero(fit.root_sizes))
    pivot = weight == weight.max(-1, keepdims=True, initial=0)
    pivot &= jnp.cumsum(pivot, -1) == 1
    ratio = ones / nonzero(row_sum(jnp.where(pivot, ones, 0)))[..., None]
    return jnp.where(kept[..., None], eye - ratio[..., None] * pivot[..., None, :], 0)


def _whiten(sandwich: Sandwich, axes: Orthonormal) -> tuple[Array, Array]:
    """`inv(L)`, where `L @ L.T` is the covariance on the `axes`; whether that fails."""
    covariance = matmul(matmul(axes.rows, sandwich.meat), axes.rows.mT)
    *batch, k, _ = covariance.shape
    if k == 0:
        return covariance, jnp.zeros(batch, bool)
    covariance += jnp.eye(k, dtype=covariance.dtype) * ~axes.kept[..., None]
    flat = small.batch_last(covariance.reshape(-1, k, k))
    matrix, _ = small.eliminate(flat, k, lambda j, column, pivot: pivot > 0)
    steps = small.unit_upper(matrix).T.reshape(covariance.shape)
    pivots = small.diagonal(matrix).T.reshape(*batch, k)
    directions = matmul(steps, axes.rows)
    squares = nonzero(row_sum(directions * directions))
    unusable = sandwich.unusable(directions / sqrt(squares)[..., None], pivots / squares)
    whitener = steps / jnp.sqrt(jnp.where(unusable, 1, pivots))[..., None]
    return whitener, (unusable & axes.kept).any(-1)

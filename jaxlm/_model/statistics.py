"""The attributes of a `Fit`, from its estimates."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate

import numpy as np
from jax import Array

from jaxlm._distributions import quantiles
from jaxlm._linalg.orthogonal import orthonormalise
from jaxlm._linalg.small import if_any, matmul, matvec, nonzero, replace
from jaxlm._linalg.solution import pivoted
from jaxlm._linalg.tolerances import estimable_tolerance
from jaxlm._model.contrasts import Contrasts
from jaxlm._model.estimates import Estimates, nan_where
from jaxlm._runtime.namespace import stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

type Statistic[**P] = Callable[Concatenate[Estimates, P], Array]


def _estimate[**P](formula: Statistic[P]) -> Statistic[P]:
    """`formula`, made NaN for the responses that could not be fitted."""

    @functools.wraps(formula)
    def guarded(fit: Estimates, *args: P.args, **kwargs: P.kwargs) -> Array:
        fit, failed = fit.with_stand_ins()
        result = formula(fit, *args, **kwargs)
        return nan_where(failed[(..., *[None] * (result.ndim - failed.ndim))], result)

    return guarded


def coef(fit: Estimates) -> Float[Array, "*batch p"]:
    return fit.response.coef


def aliased(fit: Estimates) -> Bool[Array, "*batch p"]:
    return fit.xp.broadcast_to(fit.design.aliased, fit.response.coef.shape)


def nobs(fit: Estimates) -> Int[Array, "*batch"]:
    # A discounted count is a float.
    count = (
        fit.design.nobs
        if fit.design.nobs.dtype.kind == "f"
        else fit.design.nobs.astype(int)
    )
    return fit.xp.broadcast_to(count, fit.response.rss.shape)


def rank(fit: Estimates) -> Int[Array, "*batch"]:
    return fit.xp.broadcast_to(fit.rank.astype(int), fit.response.rss.shape)


def df_resid(fit: Estimates) -> Int[Array, "*batch"]:
    return (count := nobs(fit)) - rank(fit).astype(count.dtype)


@_estimate
def rss(fit: Estimates) -> Float[Array, "*batch"]:
    return fit.response.rss * fit.response.scale * fit.response.scale


@_estimate
def sigma(fit: Estimates) -> Float[Array, "*batch"]:
    return nan_where(fit.no_sigma, fit.sigma)


@_estimate
def sigma2_mle(fit: Estimates) -> Float[Array, "*batch"]:
    mean = fit.response.rss / fit.cast(nonzero(fit.design.nobs))
    return nan_where(fit.saturated, mean * fit.response.scale * fit.response.scale)


def prior_sigma(fit: Any) -> Float[Array, "*batch"]:
    return fit.posterior.prior_sigma


def prior_df(fit: Any) -> Float[Array, "*batch"]:
    return fit.posterior.prior_df


def stderr(fit: Estimates) -> Float[Array, "*batch p"]:
    table = Contrasts.of(fit)
    return nan_where(table.untestable, table.stderr)


def tvalue(fit: Estimates) -> Float[Array, "*batch p"]:
    return Contrasts.of(fit).tvalue()


def log_pvalue(fit: Estimates) -> Float[Array, "*batch p"]:
    return Contrasts.of(fit).log_pvalue()


def pvalue(fit: Estimates) -> Float[Array, "*batch p"]:
    return Contrasts.of(fit).pvalue()


def conf_int(fit: Estimates, log_alpha: Array) -> Float[Array, "*batch p 2"]:
    table = Contrasts.of(fit)
    return table.bounds(quantiles.critical_t(fit.cast(log_alpha), table.df))


@_estimate
def sigma_conf_int(fit: Estimates, log_alpha: Array) -> Float[Array, "*batch 2"]:
    xp, half = fit.xp, fit.cast(log_alpha) - math.log(2)
    # One tail at a time, so that a batch with equal degrees of freedom is solved only once.
    tails = half, xp.log1p(-xp.exp(half))
    ratios = xp.stack([quantiles.critical_value(a, fit.df_test, np.inf) for a in tails], -1)
    return nan_where(fit.no_sigma[..., None], fit.sigma[..., None] / xp.sqrt(ratios))


def cov_unscaled(fit: Estimates) -> Float[Array, "*batch p p"]:
    root = fit.root
    gram = nan_where(_pairs(fit.design.aliased), matmul(root, root.mT))
    return fit.xp.broadcast_to(gram, (*fit.response.rss.shape, *gram.shape[-2:]))


@_estimate
def cov(fit: Estimates) -> Float[Array, "*batch p p"]:
    # By way of correlations, as `cov_unscaled` alone could leave the range of floats.
    length = fit.design.unit_stderr
    units = fit.root / nonzero(length)[..., None]
    spread, middle = fit.sigma, units
    if fit.sandwich:
        spread = replace(fit.exact, 0, fit.response.scale)
        middle = matmul(units, fit.sandwich.meat)
    error, inner = spread[..., None] * length, matmul(middle, units.mT)
    covariance = (inner + inner.mT) / 2 * (error[..., None] * error[..., None, :])
    return nan_where(_pairs(Contrasts.of(fit).untestable), covariance)


@_estimate
def min_norm_coef(fit: Estimates) -> Float[Array, "*batch p"]:
    xp, (design, response) = fit.xp, pivoted((fit.design, fit.response))
    coef = response.coef

    def in_row_space() -> Array:
        aliased, basis = design.aliased, design.basis
        sizes = fit.root_sizes if fit.constraint else abs(design.root).max(-1, initial=0)
        # Rounding in a null vector would tie columns of very different scales together.
        noise = abs(basis) <= estimable_tolerance(coef.dtype) * sizes[..., None]
        basis = basis - (stop_gradient(xp.where(noise, basis, 0)))
        own = xp.where(aliased, xp.diagonal(basis, 0, -2, -1), 1)[..., None, :]
        eye = xp.eye(coef.shape[-1], dtype=coef.dtype)
        # Every solution has `rows @ solution = coef`.
        rows = xp.where(
            aliased[..., None], 0, xp.where(aliased[..., None, :], -basis / own, eye)
        )
        axes = orthonormalise(rows, abs(rows).max(-1, initial=0)).repeated()
        lost = (~axes.kept & ~aliased).any(-1, keepdims=True)
        return nan_where(lost, matvec(axes.rows.mT, matvec(axes.transform, coef)))

    return if_any(design.aliased, in_row_space, lambda: coef)


@_estimate
def r_squared(fit: Estimates) -> Float[Array, "*batch"]:
    return nan_where(*_r_squared(fit))


@_estimate
def within_r_squared(fit: Estimates) -> Float[Array, "*batch"]:
    return nan_where(*_r_squared(fit._replace(absorbed=None)))


@_estimate
def adj_r_squared(fit: Estimates) -> Float[Array, "*batch"]:
    undefined, share = _r_squared(fit)
    slopes = fit.cast(fit.rank - (1 if fit.absorbed else fit.design.has_constant))
    return nan_where(undefined | fit.saturated, share - (1 - share) * slopes / fit.df_resid)


@_estimate
def loglik(fit: Estimates) -> Float[Array, "*batch"]:
    xp, design, response = fit.xp, fit.design, fit.response
    n = fit.cast(nonzero(design.nobs))
    log_variance = xp.log(nonzero(response.rss) / n) + 2 * xp.log(response.scale)
    value = (design.log_weight - n * (math.log(2 * math.pi) + 1 + log_variance)) / 2
    return nan_where(fit.saturated, xp.where(fit.exact, np.inf, value))


def aic(fit: Estimates) -> Float[Array, "*batch"]:
    return 2 * fit.cast(fit.rank + 1) - 2 * loglik(fit)


def bic(fit: Estimates) -> Float[Array, "*batch"]:
    return fit.xp.log(fit.cast(fit.design.nobs)) * fit.cast(fit.rank + 1) - 2 * loglik(fit)


def _pairs(flags: Bool[Array, "*batch p"]) -> Bool[Array, "*batch p p"]:
    return flags[..., None] | flags[..., None, :]


def _r_squared(fit: Estimates) -> tuple[Array, Array]:
    """Where R-squared is undefined, and its value elsewhere."""
    design, response = fit.design, fit.response
    explained = response.explained
    total = explained + response.rss
    constant = ~response.varies & (fit.exact | design.has_constant)
    if fit.absorbed:
        total, constant = fit.absorbed.total, False
        explained = total - response.rss
    # Division is approximate on a GPU, where `total / total` may pass 1.
    share = explained / nonzero(total)
    excess = stop_gradient(replace(fit.exact | (share > 1), share - 1, 0 * share))
    return constant | (total == 0), share - excess

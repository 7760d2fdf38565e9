"""The attributes of a `Fit`, from its estimates."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Concatenate

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._distributions import quantiles
from jaxlm._linalg.orthogonal import orthonormalise
from jaxlm._linalg.small import if_any, matmul, matvec, nonzero
from jaxlm._linalg.tolerances import estimable_tolerance
from jaxlm._model.contrasts import Contrasts
from jaxlm._model.estimates import Estimates, nan_where

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

type Statistic[**P] = Callable[Concatenate[Estimates, P], Array]


def _estimate[**P](formula: Statistic[P]) -> Statistic[P]:
    """Compile `formula`, and make it NaN for the responses that could not be fitted."""

    @functools.wraps(formula)
    def guarded(fit: Estimates, *args: P.args, **kwargs: P.kwargs) -> Array:
        fit, failed = fit.harmless()
        result = formula(fit, *args, **kwargs)
        return nan_where(jnp.expand_dims(failed, range(failed.ndim, result.ndim)), result)

    return jax.jit(guarded)


@jax.jit
def aliased(fit: Estimates) -> Bool[Array, "*batch p"]:
    return jnp.broadcast_to(fit.design.aliased, fit.response.coef.shape)


@jax.jit
def nobs(fit: Estimates) -> Int[Array, "*batch"]:
    return jnp.broadcast_to(fit.design.nobs.astype(int), fit.response.rss.shape)


@jax.jit
def rank(fit: Estimates) -> Int[Array, "*batch"]:
    return jnp.broadcast_to(fit.rank.astype(int), fit.response.rss.shape)


@jax.jit
def df_resid(fit: Estimates) -> Int[Array, "*batch"]:
    return nobs(fit) - rank(fit)


@_estimate
def rss(fit: Estimates) -> Float[Array, "*batch"]:
    return fit.response.rss * fit.response.scale * fit.response.scale


@_estimate
def sigma(fit: Estimates) -> Float[Array, "*batch"]:
    return nan_where(fit.no_sigma, fit.sigma)


@_estimate
def sigma2_mle(fit: Estimates) -> Float[Array, "*batch"]:
    mean = fit.response.rss / nonzero(fit.design.nobs)
    return nan_where(fit.saturated, mean * fit.response.scale * fit.response.scale)


@jax.jit
def stderr(fit: Estimates) -> Float[Array, "*batch p"]:
    table = Contrasts.of(fit)
    return nan_where(table.untestable, table.stderr)


@jax.jit
def tvalue(fit: Estimates) -> Float[Array, "*batch p"]:
    return Contrasts.of(fit).tvalue()


@jax.jit
def log_pvalue(fit: Estimates) -> Float[Array, "*batch p"]:
    return Contrasts.of(fit).log_pvalue()


@jax.jit
def pvalue(fit: Estimates) -> Float[Array, "*batch p"]:
    return Contrasts.of(fit).pvalue()


@jax.jit
def conf_int(fit: Estimates, log_alpha: Array) -> Float[Array, "*batch p 2"]:
    return Contrasts.of(fit).bounds(fit.cast(log_alpha))


@_estimate
def sigma_conf_int(fit: Estimates, log_alpha: Array) -> Float[Array, "*batch 2"]:
    half = fit.cast(log_alpha) - math.log(2)
    tails = jnp.stack([half, jnp.log1p(-jnp.exp(half))])
    ratios = quantiles.critical_value(tails, fit.df_test[..., None], jnp.inf)
    return nan_where(fit.no_sigma[..., None], fit.sigma[..., None] / jnp.sqrt(ratios))


@jax.jit
def cov_unscaled(fit: Estimates) -> Float[Array, "*batch p p"]:
    root = fit.design.root
    gram = nan_where(_pairs(fit.design.aliased), matmul(root, root.mT))
    return jnp.broadcast_to(gram, (*fit.response.rss.shape, *gram.shape[-2:]))


@_estimate
def cov(fit: Estimates) -> Float[Array, "*batch p p"]:
    # By way of correlations, as `cov_unscaled` alone could leave the range of floats.
    length = fit.design.unit_stderr
    units = fit.design.root / nonzero(length)[..., None]
    spread, middle = fit.sigma, units
    if fit.sandwich:
        spread = jnp.where(fit.exact, 0, fit.response.scale)
        middle = matmul(units, fit.sandwich.meat)
    error, inner = spread[..., None] * length, matmul(middle, units.mT)
    covariance = (inner + inner.mT) / 2 * (error[..., None] * error[..., None, :])
    return nan_where(_pairs(Contrasts.of(fit).untestable), covariance)


@_estimate
def min_norm_coef(fit: Estimates) -> Float[Array, "*batch p"]:
    coef, design = fit.response.coef, fit.design

    def in_row_space() -> Array:
        aliased, basis = design.aliased, design.basis
        # Rounding in a null vector would tie columns of very different scales together.
        noise = (
            jnp.abs(basis) <= estimable_tolerance(coef.dtype) * fit.root_sizes[..., None]
        )
        basis -= lax.stop_gradient(jnp.where(noise, basis, 0))
        own = jnp.where(aliased, jnp.diagonal(basis, 0, -2, -1), 1)[..., None, :]
        eye = jnp.eye(coef.shape[-1], dtype=coef.dtype)
        # Every solution has `rows @ solution = coef`.
        rows = jnp.where(
            aliased[..., None], 0, jnp.where(aliased[..., None, :], -basis / own, eye)
        )
        axes = orthonormalise(rows, jnp.abs(rows).max(-1, initial=0)).repeated()
        lost = (~axes.kept & ~aliased).any(-1, keepdims=True)
        return nan_where(lost, matvec(axes.rows.mT, matvec(axes.transform, coef)))

    return if_any(design.aliased, in_row_space, lambda: coef)


@_estimate
def r_squared(fit: Estimates) -> Float[Array, "*batch"]:
    return nan_where(*_r_squared(fit))


@_estimate
def adj_r_squared(fit: Estimates) -> Float[Array, "*batch"]:
    undefined, share = _r_squared(fit)
    slopes = fit.rank - fit.design.has_constant
    return nan_where(undefined | fit.saturated, share - (1 - share) * slopes / fit.df_resid)


@_estimate
def loglik(fit: Estimates) -> Float[Array, "*batch"]:
    design, response = fit.design, fit.response
    n = fit.cast(nonzero(design.nobs))
    log_variance = jnp.log(nonzero(response.rss) / n) + 2 * jnp.log(response.scale)
    value = (design.log_weight - n * (math.log(2 * math.pi) + 1 + log_variance)) / 2
    return nan_where(fit.saturated, jnp.where(fit.exact, jnp.inf, value))


@jax.jit
def aic(fit: Estimates) -> Float[Array, "*batch"]:
    return 2 * (fit.rank + 1) - 2 * loglik(fit)


@jax.jit
def bic(fit: Estimates) -> Float[Array, "*batch"]:
    return jnp.log(fit.cast(fit.design.nobs)) * (fit.rank + 1) - 2 * loglik(fit)


def _pairs(flags: Bool[Array, "*batch p"]) -> Bool[Array, "*batch p p"]:
    return flags[..., None] | flags[..., None, :]


def _r_squared(fit: Estimates) -> tuple[Array, Array]:
    """Where R-squared is undefined, and its value elsewhere."""
    design, response = fit.design, fit.response
    explained = response.explained
    total = explained + response.rss
    constant = ~response.varies & (fit.exact | design.has_constant)
    return constant | (total == 0), explained / nonzero(total)

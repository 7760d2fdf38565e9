"""The statistics of a linear model, from the engine's solution.

A design's arrays broadcast against its responses'. Wherever a result is undefined, the
arithmetic runs on harmless numbers, so that it adds nothing to another's gradient.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Concatenate, ParamSpec

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm._numerics import student
from jaxlm._numerics.derivatives import stand_in
from jaxlm._numerics.small import einsum, nonzero
from jaxlm._numerics.solution import DesignSolution as Design
from jaxlm._numerics.solution import ResponseSolution as Response

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

P = ParamSpec("P")
Statistic = Callable[Concatenate[Design, Response, P], Array]


def _estimate(formula: Statistic[P]) -> Statistic[P]:
    """Compile `formula`, and make it NaN for the responses that could not be fitted."""

    @functools.wraps(formula)
    def guarded(
        design: Design, response: Response, *args: P.args, **kwargs: P.kwargs
    ) -> Array:
        failed = jnp.isnan(response.rss)
        design, response = jax.tree.map(
            lambda a: stand_in(a) if a.dtype == response.rss.dtype else a,
            (design, response),
        )
        result = formula(design, response, *args, **kwargs)
        return _nan_where(
            failed.reshape(failed.shape + (1,) * (result.ndim - failed.ndim)), result
        )

    return jax.jit(guarded)


@jax.jit
def aliased(design: Design, response: Response) -> Bool[Array, "*batch p"]:
    return jnp.broadcast_to(design.aliased, response.coef.shape)


@jax.jit
def nobs(design: Design, response: Response) -> Int[Array, "*batch"]:
    return jnp.broadcast_to(design.nobs.astype(int), response.rss.shape)


@jax.jit
def rank(design: Design, response: Response) -> Int[Array, "*batch"]:
    return jnp.broadcast_to(design.rank.astype(int), response.rss.shape)


@jax.jit
def df_resid(design: Design, response: Response) -> Int[Array, "*batch"]:
    return nobs(design, response) - rank(design, response)


@_estimate
def rss(design: Design, response: Response) -> Float[Array, "*batch"]:
    return response.rss * response.scale * response.scale


@_estimate
def sigma(design: Design, response: Response) -> Float[Array, "*batch"]:
    return _nan_where(_saturated(design), _sigma(design, response))


@_estimate
def sigma2_mle(design: Design, response: Response) -> Float[Array, "*batch"]:
    mean = response.rss / nonzero(design.nobs)
    return _nan_where(_saturated(design), mean * response.scale * response.scale)


@_estimate
def stderr(design: Design, response: Response) -> Float[Array, "*batch p"]:
    return _nan_where(_untestable(design), _stderr(design, response))


@_estimate
def tvalue(design: Design, response: Response) -> Float[Array, "*batch p"]:
    t, exact, undefined = _tvalue(design, response)
    return _nan_where(undefined, jnp.where(exact, jnp.copysign(jnp.inf, t), t))


@_estimate
def log_pvalue(design: Design, response: Response) -> Float[Array, "*batch p"]:
    return _nan_where(*_log_pvalue(design, response))


@_estimate
def pvalue(design: Design, response: Response) -> Float[Array, "*batch p"]:
    undefined, log_p = _log_pvalue(design, response)
    return _nan_where(undefined, jnp.exp(log_p))


@_estimate
def conf_int(
    design: Design, response: Response, log_alpha: Array
) -> Float[Array, "*batch p 2"]:
    t = student.critical_value(log_alpha.astype(response.rss.dtype), _df(design))
    half = t[..., None] * _stderr(design, response)
    bounds = jnp.stack([response.coef - half, response.coef + half], -1)
    return _nan_where(_untestable(design)[..., None], bounds)


@jax.jit
def cov_unscaled(design: Design, response: Response) -> Float[Array, "*batch p p"]:
    gram = _nan_where(_pairs(design.aliased), _outer(design.root))
    return jnp.broadcast_to(gram, (*response.rss.shape, *gram.shape[-2:]))


@_estimate
def cov(design: Design, response: Response) -> Float[Array, "*batch p p"]:
    # By way of correlations, as `cov_unscaled` alone could leave the range of floats.
    correlation = _outer(design.root / nonzero(design.unit_stderr)[..., None])
    error = _stderr(design, response)
    return _nan_where(
        _pairs(_untestable(design)), correlation * (error[..., None] * error[..., None, :])
    )


@_estimate
def r_squared(design: Design, response: Response) -> Float[Array, "*batch"]:
    undefined, unexplained = _unexplained(design, response)
    return _nan_where(undefined, 1 - unexplained)


@_estimate
def adj_r_squared(design: Design, response: Response) -> Float[Array, "*batch"]:
    undefined, unexplained = _unexplained(design, response)
    ratio = (design.nobs - design.has_constant) / _df(design)
    return _nan_where(undefined | _saturated(design), 1 - unexplained * ratio)


@_estimate
def loglik(design: Design, response: Response) -> Float[Array, "*batch"]:
    n = nonzero(design.nobs).astype(response.rss.dtype)
    log_variance = jnp.log(nonzero(response.rss) / n) + 2 * jnp.log(response.scale)
    value = (design.log_weight - n * (math.log(2 * math.pi) + 1 + log_variance)) / 2
    return _nan_where(_saturated(design), jnp.where(response.rss == 0, jnp.inf, value))


@jax.jit
def aic(design: Design, response: Response) -> Float[Array, "*batch"]:
    return 2 * (design.rank + 1) - 2 * loglik(design, response)


@jax.jit
def bic(design: Design, response: Response) -> Float[Array, "*batch"]:
    log_n = jnp.log(design.nobs.astype(response.rss.dtype))
    return log_n * (design.rank + 1) - 2 * loglik(design, response)


def _nan_where(undefined: Array, values: Array) -> Array:
    """Unlike a plain `where`, this passes on a derivative that is NaN too."""
    return values + jnp.where(undefined, jnp.nan, jnp.zeros((), values.dtype))


def _saturated(design: Design) -> Bool[Array, "*batch"]:
    return design.nobs <= design.rank


def _untestable(design: Design) -> Bool[Array, "*batch p"]:
    return design.aliased | _saturated(design)[..., None]


def _pairs(flags: Bool[Array, "*batch p"]) -> Bool[Array, "*batch p p"]:
    return flags[..., None] | flags[..., None, :]


def _outer(root: Float[Array, "*batch p p"]) -> Float[Array, "*batch p p"]:
    return einsum("...ik,...jk->...ij", root, root)


def _df(design: Design) -> Float[Array, "*batch"]:
    return jnp.maximum(design.nobs - design.rank, 1).astype(design.basis.dtype)


def _sigma(design: Design, response: Response) -> Float[Array, "*batch"]:
    root = jnp.sqrt(nonzero(response.rss) / _df(design))
    return jnp.where(response.rss == 0, 0, root * response.scale)


def _stderr(design: Design, response: Response) -> Float[Array, "*batch p"]:
    return _sigma(design, response)[..., None] * design.unit_stderr


def _tvalue(design: Design, response: Response) -> tuple[Array, Array, Array]:
    """Finite t values, where they stand for infinite ones, and where for none."""
    exact = (response.rss == 0)[..., None]
    null = jnp.abs(response.coef) <= response.rounding[..., None] * design.unit_stderr
    t = response.coef / nonzero(_stderr(design, response))
    return t, exact, _untestable(design) | (exact & null)


def _log_pvalue(design: Design, response: Response) -> tuple[Array, Array]:
    t, exact, undefined = _tvalue(design, response)
    return undefined, jnp.where(
        exact, -jnp.inf, student.log_tail(t, _df(design)[..., None])
    )


def _unexplained(design: Design, response: Response) -> tuple[Array, Array]:
    """Where R-squared is undefined, and one minus it elsewhere."""
    total = jnp.where(design.has_constant, response.centred, response.uncentred)
    share = response.rss / nonzero(total)
    share = jnp.where((design.rank <= design.has_constant) | (share > 1), 1, share)
    return (total == 0) | ((response.centred == 0) & (response.rss == 0)), share

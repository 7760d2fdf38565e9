"""Covariances that hold whatever the rows' variances, or with dependence in clusters."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array, lax

from jaxlm._linalg.blocks import even_split
from jaxlm._linalg.small import across, einsum, if_any, matvec
from jaxlm._model.estimates import Estimates, Sandwich
from jaxlm._model.residuals import Residuals

if TYPE_CHECKING:
    from jaxtyping import Float, Int

KINDS = ("HC0", "HC1", "HC2", "HC3")
_RUN = 512
_GOLDEN = (5**0.5 - 1) / 2


def sandwich(
    fit: Estimates,
    residuals: Residuals,
    clusters: Int[Array, "*batch n"] | None,
    *,
    kind: str,
    row_axes: tuple[Hashable, ...] = (),
) -> Sandwich:
    """The covariance of each fit. `clusters` are numbered from 0, below `n`."""
    rows, lone, weights = residuals.rows, residuals.lone, residuals.weights
    # A row of leverage 1 tells nothing of its variance. The rest are as without it.
    n = fit.cast(fit.design.nobs - across(row_axes, lone.sum(-1)))
    df = fit.design.nobs - fit.rank
    pulls = jnp.where(lone, 0, weights * residuals.values)
    floor = (fit.response.rounding / fit.response.scale) ** 2 / jnp.maximum(n, 1)

    drift = jnp.zeros_like(fit.response.coef)

    if clusters is None:
        shrink = {"HC2": jnp.sqrt(residuals.spare), "HC3": residuals.spare}.get(kind, 1)
        scores = rows * (pulls / shrink)[..., None]
        factor = n / fit.df_resid if kind == "HC1" else jnp.ones_like(n)
    else:
        scores = _cluster_sums(rows * pulls[..., None], clusters)
        members = ((weights > 0) & ~lone).astype(jnp.int32)[..., None]
        count = (_cluster_sums(members, clusters) > 0).sum((-2, -1), jnp.int32)
        df = jnp.maximum(count - 1, 0)
        factor = count / fit.cast(jnp.maximum(df, 1)) * (n - 1) / fit.df_resid
        # The scores sum to 0 but for the error in the coefficients.
        drift = jnp.abs(scores.sum(-2)) * jnp.sqrt(factor)[..., None]

    # Irregular multiples of the lone rows, so that no contrast can cancel them.
    places = jnp.arange(lone.shape[-1], dtype=rows.dtype)
    places += lax.axis_index(row_axes) * math.sqrt(2) if row_axes else 0
    irregular = 1 + places * _GOLDEN % 1
    marks = jnp.where(lone, jnp.sqrt(weights) * irregular / residuals.rounding, 0)
    marks /= 2 * jnp.sqrt(fit.design.nobs - n + 1)[..., None]
    direction = if_any(
        lone,
        lambda: matvec(residuals.rows.mT, marks),
        lambda: jnp.zeros_like(drift),
    )
    floor = jnp.where(df > 0, floor * factor, jnp.inf)
    floor, drift, direction = lax.stop_gradient((floor, drift, direction))
    meat, direction = across(row_axes, (_gram(scores), direction))
    meat *= factor[..., None, None]
    return Sandwich(meat, floor, drift, direction, jnp.broadcast_to(df, floor.shape))


def _cluster_sums(values: Float[Array, "*batch n p"], clusters: Array) -> Array:
    def one(values: Array, clusters: Array) -> Array:
        return jnp.zeros_like(values).at[clusters].add(values)

    return jnp.vectorize(one, signature="(n,p),(n)->(n,p)")(values, clusters)


def _gram(rows: Float[Array, "*batch n p"]) -> Float[Array, "*batch p p"]:
    """`rows.T @ rows`, summed in runs, which is faster and rounds less."""
    *batch, n, p = rows.shape
    runs, length = even_split(max(n, 1), max(_RUN, 4 * p))
    padding = [(0, 0)] * len(batch) + [(0, runs * length - n), (0, 0)]
    rows = jnp.pad(rows, padding).reshape(*batch, runs, length, p)
    return lax.optimization_barrier(einsum("...ni,...nj->...ij", rows, rows)).sum(-3)

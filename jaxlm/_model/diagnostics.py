"""Which rows and which columns a fit leans on."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm._inputs import checks
from jaxlm._inputs.alignment import check_columns, check_same_rows, with_index
from jaxlm._inputs.arrays import ArrayLike
from jaxlm._inputs.libraries import column_names
from jaxlm._linalg.small import if_any, matvec, nonzero
from jaxlm._model.contrasts import inestimable
from jaxlm._model.estimates import Estimates, nan_where
from jaxlm._model.outcomes import Influence
from jaxlm._model.residuals import Residuals, over_rows
from jaxlm._model.solving import Plan, solve, solve_design
from jaxlm._runtime import calls, precision

if TYPE_CHECKING:
    from jaxtyping import Float


def influence(
    X: Float[ArrayLike, "*batch n p"],
    y: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"],
    *,
    weights: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"] | None = None,
) -> Influence:
    """R's `hatvalues`, `rstandard`, `rstudent` and `cooks.distance`, in O(n p) memory.

    With leverage `h`, `standardized` is `sqrt(weights) * residual / (sigma * sqrt(1 - h))`,
    and `cooks_distance` is `standardized**2 * h / ((1 - h) * rank)`.

    Args:
        X: The design, as for `fit`.
        y: The response, or `q` of them.
        weights: Inverse variances.

    Returns:
        Arrays laid out like `y`. All but the leverage are NaN in a row of weight 0 or of
        leverage 1, and for an exact fit.

    Examples:
        >>> jaxlm.influence(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
        Influence
          leverage standardized studentized cooks_distance
        0      0.7      -0.1571     -0.1118        0.02881
        1      0.3       0.8230      0.7155        0.14512
        2      0.3      -1.3373     -2.9069        0.38322
        3      0.7       0.9428      0.8944        1.03704
    """
    check_same_rows(X=X, y=y, weights=weights)
    frames, responses = (X, y), column_names(y)
    check_columns("weights", weights, responses, "`y`")
    X, y, weights = checks.read_data(X, y, weights)
    dtype = precision.working_dtype(X, y, weights=weights)
    arrays = precision.cast((X, y, weights), dtype)
    result = calls.run(_influence, dtype, *arrays, plan=Plan(dtype))
    if X.ndim > 2:
        return result
    return jax.tree.map(lambda a: with_index(a, *frames, columns=responses), result)


def vif(X: Float[ArrayLike, "*batch n p"]) -> Float[Array, "*batch p"]:
    """Variance inflation: `1 / (1 - R**2)` of each column, fitted on the others.

    As in a `Fit`, R-squared is centred only if `X` has a constant column.

    Returns:
        One factor per column; NaN for a constant one, and infinite for one that the
        others determine.

    Examples:
        >>> X = jaxlm.add_intercept([[0, 1], [1, 3], [2, 2], [3, 5]])
        >>> jaxlm.vif(X).round(4).tolist()
        [nan, 3.2407, 3.2407]
    """
    X = checks.read_design(X)
    dtype = precision.working_dtype(X)
    return calls.run(_vif, dtype, precision.cast(X, dtype), plan=Plan(dtype))


@partial(jax.jit, static_argnames="plan")
def _influence(X: Array, y: Array, weights: Array | None, *, plan: Plan) -> Influence:
    return measure(solve(X, y, weights, plan), X, y, weights)


@jax.jit
def measure(fit: Estimates, X: Array, y: Array, weights: Array | None) -> Influence:
    """The influence of the rows on their `fit`."""
    failed = jnp.isnan(fit.response.rss)[..., None]
    result = jax.tree.map(
        partial(nan_where, failed), over_rows(_measures, fit, X, y, weights)
    )
    return jax.tree.map(lambda a: a.mT, result) if y.ndim == X.ndim else result


def _measures(fit: Estimates, rows: Residuals) -> Influence:
    df, rss = fit.df_resid[..., None], nonzero(fit.response.rss)[..., None]
    undefined = rows.lone | (rows.weights == 0) | (fit.exact | fit.saturated)[..., None]
    standardized = rows.values * jnp.sqrt(nonzero(rows.weights))
    standardized *= jnp.sqrt(df / (rss * rows.spare))
    # The share of the residual sum of squares that the other rows would keep.
    left = 1 - standardized**2 / df
    rounding = (fit.response.rounding / fit.response.scale)[..., None]
    alone = left * rows.spare <= jnp.minimum(2 * rounding / jnp.sqrt(rss), 1e-2)
    # For a gross outlier that subtraction cancels, so the worst row is really left out.
    size = jnp.where(undefined, 0, jnp.abs(standardized))
    worst = (size == size.max(-1, keepdims=True, initial=0)) & (left < 0.1) & ~undefined
    worst &= worst.sum(-1, keepdims=True) == 1
    others = if_any(worst, lambda: _rss_without(rows, worst), lambda: jnp.ones_like(rss))
    left = jnp.where(worst, others / rss, left)
    alone = jnp.where(worst, others <= rounding**2, alone)
    studentized = standardized * jnp.sqrt(
        nonzero(df - 1) / (df * jnp.where(alone, 1, left))
    )
    studentized = jnp.where(alone, jnp.copysign(jnp.inf, standardized), studentized)
    distance = standardized**2 * rows.leverage / (rows.spare * fit.rank[..., None])
    return Influence(
        jnp.where(rows.lone, 1, rows.leverage),
        nan_where(undefined, standardized),
        nan_where(undefined | (df == 1), studentized),
        nan_where(undefined, distance),
    )


def _rss_without(rows: Residuals, one: Array) -> Array:
    pull = jnp.where(one, rows.weights * rows.values / rows.spare, 0)
    residuals = rows.values + matvec(rows.rows, matvec(rows.rows.mT, pull))
    return jnp.where(one, 0, rows.weights * residuals * residuals).sum(-1, keepdims=True)


@partial(jax.jit, static_argnames="plan")
def _vif(X: Array, *, plan: Plan) -> Array:
    fit, failed = solve_design(X, plan).harmless()
    design, X = fit.design, jnp.where(jnp.isfinite(X), fit.cast(X), 0)
    centre = design.has_constant[..., None, None]
    # Taking a row away first removes a large mean without rounding.
    shifted = X - centre * X[..., :1, :].sum(-2, keepdims=True)
    scaled = shifted * design.unit_stderr[..., None, :]
    scaled -= centre * scaled.mean(-2, keepdims=True)
    dependent = inestimable(design, jnp.eye(X.shape[-1], dtype=X.dtype))
    factors = jnp.where(dependent, jnp.inf, (scaled * scaled).sum(-2))
    return nan_where(design.constant | failed[..., None], factors)

"""Which rows and which columns a fit leans on."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax import Array

from jaxlm._inputs import checks
from jaxlm._inputs.alignment import check_columns, check_same_rows, with_index
from jaxlm._inputs.arrays import ArrayLike
from jaxlm._inputs.libraries import column_names
from jaxlm._linalg import rank
from jaxlm._linalg.small import (
    einsum,
    finite,
    if_any,
    matmul,
    matvec,
    nonzero,
    replace,
    row_sum,
)
from jaxlm._model.contrasts import inestimable
from jaxlm._model.estimates import Estimates, broadcast_all, nan_where, sqrt
from jaxlm._model.layout import Plan, solve, solve_design
from jaxlm._model.outcomes import Influence
from jaxlm._model.residuals import Residuals, over_rows
from jaxlm._runtime import calls, precision
from jaxlm._runtime.namespace import namespace, nowhere, stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Float

# From this leverage on, a row's residual is computed from those of the others.
_HIGH = 0.99
# Such a row is very heavy if it has this many times the rounding error of all the others.
_HEAVY = 1e3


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
        >>> rows = jaxlm.influence(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
        >>> print(rows.leverage.round(4), rows.studentized.round(4))
        [0.7 0.3 0.3 0.7] [-0.1118  0.7155 -2.9069  0.8944]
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


def _influence(X: Array, y: Array, weights: Array | None, *, plan: Plan) -> Influence:
    return measure(solve(X, y, weights, plan), X, y, weights)


def measure(fit: Estimates, X: Array, y: Array, weights: Array | None) -> Influence:
    """The influence of the rows on their `fit`."""
    result = over_rows(_measures, fit, X, y, weights)
    result = jax.tree.map(partial(nan_where, fit.failed[..., None]), result)
    return jax.tree.map(lambda a: a.mT, result) if y.ndim == X.ndim else result


def _measures(fit: Estimates, rows: Residuals) -> Influence:
    xp, df, rss = fit.xp, fit.df_resid[..., None], nonzero(fit.response.rss)[..., None]
    values, lone, spare = if_any(
        rows.leverage > _HIGH,
        lambda: _from_other_rows(rows),
        lambda: (rows.values, rows.lone, rows.spare),
    )
    rows = rows._replace(values=values, lone=lone, spare=spare)
    absent = rows.lone | (rows.weights == 0)
    undefined = absent | (fit.exact | fit.saturated)[..., None]
    standardized = rows.values * xp.sqrt(nonzero(rows.weights) * df / (rss * rows.spare))
    # The share of the residual sum of squares that the other rows would keep.
    left = 1 - standardized**2 / df
    rounding = (fit.response.rounding / fit.response.scale)[..., None]
    alone = left <= xp.minimum(2 * rounding / xp.sqrt(rss * rows.spare), 1e-2)
    # For a gross outlier that subtraction cancels, so the worst row is really left out.
    worst = (left < 0.1) & ~undefined
    if not nowhere(worst):
        size = xp.where(undefined, 0, abs(standardized))
        worst = worst & (size == size.max(-1, keepdims=True, initial=0))
        worst = worst & (worst.sum(-1, keepdims=True) == 1)
        others = if_any(worst, lambda: _rss_without(rows, worst), lambda: xp.ones_like(rss))
        left = xp.where(worst, others / rss, left)
        alone = xp.where(worst, others <= rounding**2, alone)
    studentized = standardized * xp.sqrt(nonzero(df - 1) / (df * replace(alone, 1, left)))
    odds = rows.leverage / rows.spare
    dffits = studentized * sqrt(odds)
    if not nowhere(alone):
        infinite = xp.copysign(np.inf, standardized)
        studentized, dffits = (xp.where(alone, infinite, a) for a in (studentized, dffits))
    untestable = undefined | (df == 1)
    residual = replace(fit.exact[..., None], 0, rows.values * fit.response.scale[..., None])
    return Influence(
        broadcast_all(standardized.shape, replace(rows.lone, 1, rows.leverage))[0],
        nan_where(undefined, standardized),
        nan_where(untestable, studentized),
        nan_where(undefined, standardized**2 * (odds / fit.cast(fit.rank)[..., None])),
        nan_where(absent, residual / rows.spare),
        nan_where(untestable, dffits),
    )


def _from_other_rows(rows: Residuals) -> tuple[Array, Array, Array]:
    """`values`, `lone` and `spare`, with those of rows of high leverage found anew.

    Subtraction leaves such a row no digits. But its row of the hat matrix has squares that
    sum to its leverage, and is orthogonal to the residuals.
    """
    xp, (n, p) = namespace(rows), rows.rows.shape[-2:]
    roots, leverage = xp.sqrt(nonzero(rows.weights)), rows.leverage
    Q = rows.rows * xp.where(rows.weights == 0, 0, roots)[..., None]
    # The leverages sum to the rank, so few can be high.
    count = min(int(p / _HIGH), n) if xp is not np else (leverage > _HIGH).sum(-1).max()
    highest = xp.argsort(-stop_gradient(leverage))[..., :count, None]
    own = highest == xp.arange(n)
    back, high = own.mT.astype(Q.dtype), leverage > _HIGH
    low, chosen = xp.where(high[..., None], 0, Q), xp.take_along_axis(Q, highest, -2)
    hat = matmul(chosen, Q.mT)
    # A very heavy row of `Q` is a difference of large terms. Where that shows, its row of
    # the hat matrix is corrected by that matrix being its own square.
    limit = xp.where(high, 0, rows.rounding).max(-1, keepdims=True)
    heavy = (
        high & (rows.rounding > _HEAVY * limit) & (leverage > 1 - xp.sqrt(rows.rounding))
    )
    cleared = xp.where(high[..., None, :], 0, hat)
    cleared = cleared - matmul(matmul(cleared, low), low.mT)
    among = -matmul(matmul(cleared, cleared.mT), back.mT)
    hat = xp.where((own & heavy[..., None, :]).any(-1, keepdims=True), cleared + among, hat)
    hat, limit = xp.where(own, 0, hat), xp.where(heavy, limit, rows.rounding)
    divisor = xp.where(high, leverage, 1)
    spare = matvec(back, row_sum(hat * hat)) / divisor
    values = -matvec(back, matvec(hat, rows.values * roots)) / (divisor * roots)
    lone = xp.where(high, spare <= limit**2, rows.lone)
    spare = xp.where(lone, 1, xp.where(high, spare, rows.spare))
    return xp.where(high, values, rows.values), lone, spare


def _rss_without(rows: Residuals, one: Array) -> Array:
    xp = namespace(rows)
    pull = xp.where(one, rows.weights * rows.values / rows.spare, 0)
    residuals = rows.values + matvec(rows.rows, matvec(rows.rows.mT, pull))
    return xp.where(one, 0, rows.weights * residuals * residuals).sum(-1, keepdims=True)


def _vif(X: Array, *, plan: Plan) -> Array:
    X = X.astype(plan.dtype, copy=False)
    xp, p = namespace(X), X.shape[-1]
    # Powers of two bring each column near 1, so that no product leaves the floats' range.
    size = abs(finite(stop_gradient(X))).max(-2, initial=0)
    X = X * rank.unit_scale(xp, X.dtype, size)[0][..., None, :]
    fit, failed = solve_design(X, plan).with_stand_ins()
    design, X = fit.design, finite(X)
    centre = design.has_constant[..., None, None]
    # Taking a row away first removes a large mean without rounding.
    X = X - centre * X[..., :1, :].sum(-2, keepdims=True)
    X = X - centre * X.mean(-2, keepdims=True)
    factors = einsum("...np,...np->...p", X, X) * design.unit_stderr**2
    factors = xp.where(inestimable(design, xp.eye(p, dtype=X.dtype)), np.inf, factors)
    return nan_where(design.constant | failed[..., None], factors)

"""The rows of a fitted dataset, in the coordinates in which the design is orthonormal."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxlm._linalg.blocks import blockwise
from jaxlm._linalg.small import einsum, matmul, matvec, replace, row_sum
from jaxlm._linalg.tolerances import growth_limit, rank_tolerance
from jaxlm._model.estimates import Estimates
from jaxlm._model.layout import by_response
from jaxlm._runtime.namespace import stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class Residuals(NamedTuple):
    """The rows of each fit. A row that is absent, or not finite, has weight 0.

    Attributes:
        rows: Of the orthonormal design, not weighted.
        values: Residuals in units of the response's `scale`, not weighted.
        weights: Inverse variances.
        leverage: The diagonal of the hat matrix.
        rounding: The error that the leverage may have.
        lone: Rows of leverage 1, whose residual is 0 whatever their response.
        spare: One minus the leverage, or 1 where that is 0.
    """

    rows: Float[Any, "*#batch n p"]
    values: Float[Any, "*batch n"]
    weights: Float[Any, "*#batch n"]
    leverage: Float[Any, "*#batch n"]
    rounding: Float[Any, "*#batch n"]
    lone: Bool[Any, "*#batch n"]
    spare: Float[Any, "*#batch n"]

    @classmethod
    def of(cls, fit: Estimates, X: Any, y: Any, weights: Any) -> "Residuals":
        """`fit` has stand-ins for NaN."""
        xp, design, scale = fit.xp, fit.design, fit.response.scale[..., None]
        reach = stop_gradient(matvec(abs(X), design.unit_stderr))
        unusable = ~xp.isfinite(reach * reach)
        X, reach = replace(unusable[..., None], 0, X), replace(unusable, 0, reach)
        y = np.ascontiguousarray(y) if xp is np else y
        gaps = ~(abs(y) < scale * float(np.finfo(y.dtype).max) ** 0.5)
        weights = xp.ones_like(reach) if weights is None else weights
        weights = replace(unusable | ~((weights >= 0) & (weights < np.inf)), 0, weights)
        if xp is not np or gaps.any():
            y, weights = xp.where(gaps, 0, y), xp.where(gaps, 0, weights)
        values = (y - matvec(X, fit.response.coef)) / scale
        rounding = growth_limit(X.dtype) * float(np.finfo(X.dtype).eps)
        rounding = rounding + rank_tolerance(X.dtype) * reach * stop_gradient(
            xp.sqrt(weights)
        )
        rows = (
            einsum("...np,...pi->...ni", X, fit.root)
            if xp is not np
            else matmul(X, fit.root)
        )
        leverage = weights * (np.vecdot(rows, rows) if xp is np else row_sum(rows * rows))
        lone = leverage > xp.maximum(1 - rounding, 0.5)
        return cls(
            rows, values, weights, leverage, rounding, lone, replace(lone, 1, 1 - leverage)
        )


def over_rows[T](
    function: Callable[..., T], fit: Estimates, X: Any, y: Any, weights: Any, *per_row: Any
) -> T:
    """`function(fit, residuals, *per_row)` for all the fits, a few at a time.

    The data are laid out as `jaxlm.fit` takes them. Results start with the fit's axes.
    """
    fit, _ = fit.with_stand_ins()
    X, y, weights = jax.tree.map(fit.cast, (X, y, weights))
    cost = X.shape[-2] * X.shape[-1] * X.dtype.itemsize
    if y.ndim == X.ndim:
        X, y, weights, *moved = by_response(X, y, weights, *per_row)
        per_row = tuple(moved)
        # On NumPy, responses that share a design make no temporary as wide as it.
        if fit.xp is np and fit.design.nobs.size == 1:
            cost = X.shape[-2] * X.dtype.itemsize // 2

    def block(fit: Estimates, X: Any, y: Any, weights: Any, *rest: Any) -> T:
        return function(fit, Residuals.of(fit, X, y, weights), *rest)

    return blockwise(block, (fit, X, y, weights, *per_row), fit.response.rss.shape, cost)

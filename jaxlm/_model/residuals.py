"""The rows of a fitted dataset, in the coordinates in which the design is orthonormal."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxlm._linalg.blocks import blockwise
from jaxlm._linalg.small import (
    einsum,
    matmul,
    matmul_like,
    matvec,
    replace,
    row_sum,
)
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
    def of_design(cls, fit: Estimates, X: Any, weights: Any) -> tuple[Any, Residuals]:
        """`X` without the rows that are not finite, and all but the `values`."""
        xp = fit.xp
        reach = stop_gradient(matvec(abs(X), fit.design.unit_stderr))
        unusable = ~xp.isfinite(reach * reach)
        X, reach = replace(unusable[..., None], 0, X), replace(unusable, 0, reach)
        weights = xp.ones_like(reach) if weights is None else weights
        weights = replace(unusable | ~((weights >= 0) & (weights < np.inf)), 0, weights)
        reach = reach * stop_gradient(xp.sqrt(weights))
        rounding = growth_limit(X.dtype) * float(np.finfo(X.dtype).eps)
        rounding = rounding + rank_tolerance(X.dtype) * reach
        if xp is np:
            rows = matmul(X, fit.root)
            leverage = weights * einsum("...np,...np->...n", rows, rows)
        else:
            rows = einsum("...np,...pi->...ni", X, fit.root)
            leverage = weights * row_sum(rows * rows)
        lone = leverage > xp.maximum(1 - rounding, 0.5)
        spare = replace(lone, 1, 1 - leverage)
        return X, cls(rows, None, weights, leverage, rounding, lone, spare)

    def with_values(self, fit: Estimates, X: Any, y: Any) -> Residuals:
        """With the residuals of `y`. A row in which that is not finite is absent."""
        xp, coef, scale = fit.xp, fit.response.coef, fit.response.scale[..., None]
        if xp is np and y.ndim > 1 and X.shape[-3] == 1:
            fitted = matmul_like(coef, X[..., 0, :, :].mT, y)
        else:
            fitted = matvec(X, coef)
        if xp is np:
            values = (y - fitted) / scale
            if np.isfinite(einsum("...n,...n->...", values, values)).all():
                return self._replace(values=values)
        gaps = ~(abs(y) < scale * float(np.finfo(y.dtype).max) ** 0.5)
        return self._replace(
            values=(xp.where(gaps, 0, y) - fitted) / scale,
            weights=xp.where(gaps, 0, self.weights),
            leverage=xp.where(gaps, 0, self.leverage),
            lone=self.lone & ~gaps,
            spare=xp.where(gaps, 1, self.spare),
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

    def of_values(fit: Estimates, X: Any, rows: Residuals, y: Any, *rest: Any) -> T:
        return function(fit, rows.with_values(fit, X, y), *rest)

    def of_all(fit: Estimates, X: Any, weights: Any, *rest: Any) -> T:
        return of_values(fit, *Residuals.of_design(fit, X, weights), *rest)

    batch = fit.response.rss.shape
    if fit.xp is np and fit.design.nobs.size == 1:
        # Responses that share a design make no temporary as wide as it.
        arguments = fit, *Residuals.of_design(fit, X, weights), y, *per_row
        return blockwise(of_values, arguments, batch, X.shape[-2] * X.dtype.itemsize)
    return blockwise(of_all, (fit, X, weights, y, *per_row), batch, cost)

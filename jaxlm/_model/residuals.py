"""The rows of a fitted dataset, in the coordinates in which the design is orthonormal."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._linalg.blocks import blockwise
from jaxlm._linalg.small import einsum, matvec, row_sum
from jaxlm._linalg.tolerances import growth_limit, rank_tolerance
from jaxlm._model.estimates import Estimates
from jaxlm._model.solving import by_response

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class Residuals(NamedTuple):
    """The rows of each fit. A row that is absent, or not finite, has weight 0.

    Attributes:
        X: The design.
        root: The root of `inv(X'WX)`.
        values: Residuals in units of the response's `scale`, not weighted.
        weights: Inverse variances.
        rounding: The error that the leverage may have.
    """

    X: Float[Array, "*batch n p"]
    root: Float[Array, "*batch p p"]
    values: Float[Array, "*batch n"]
    weights: Float[Array, "*batch n"]
    rounding: Float[Array, "*batch n"]

    @classmethod
    def of(
        cls, fit: Estimates, X: Array, y: Array, weights: Float[Array, "*batch n"] | None
    ) -> "Residuals":
        """`fit` is harmless: it holds no NaN."""
        design, scale = fit.design, fit.response.scale[..., None]
        reach = lax.stop_gradient(row_sum(jnp.abs(X) * design.unit_stderr[..., None, :]))
        finite = jnp.isfinite(reach * reach)
        X = jnp.where(finite[..., None], X, 0)
        usable = finite & jnp.isfinite((y / scale) ** 2)
        weights = jnp.ones_like(y) if weights is None else weights
        weights = jnp.where(usable & (weights >= 0) & (weights < jnp.inf), weights, 0)
        values = (jnp.where(usable, y, 0) - matvec(X, fit.response.coef)) / scale
        cancelled = jnp.where(finite, reach, 0) * lax.stop_gradient(jnp.sqrt(weights))
        rounding = growth_limit(X.dtype) * jnp.finfo(X.dtype).eps
        rounding += rank_tolerance(X.dtype) * cancelled
        return cls(X, design.root, values, weights, rounding)

    @property
    def rows(self) -> Float[Array, "*batch n p"]:
        """Not weighted. Computed where it is used, so that a branch does not store it."""
        return einsum("...np,...pi->...ni", self.X, self.root)

    @property
    def leverage(self) -> Float[Array, "*batch n"]:
        return row_sum(self.weights[..., None] * (rows := self.rows) * rows)

    @property
    def lone(self) -> Bool[Array, "*batch n"]:
        """Rows of leverage 1, whose residual is 0 whatever their response."""
        return self.leverage > jnp.maximum(1 - self.rounding, 0.5)

    @property
    def spare(self) -> Float[Array, "*batch n"]:
        """One minus the leverage, or 1 where that is 0."""
        return jnp.where(self.lone, 1, 1 - self.leverage)


def over_rows[T](
    function: Callable[..., T],
    fit: Estimates,
    X: Array,
    y: Array,
    weights: Array | None,
    *per_row: Array | None,
) -> T:
    """`function(fit, residuals, *per_row)` for all the fits, a few at a time.

    The data are laid out as `jaxlm.fit` takes them. Results start with the fit's axes.
    """
    fit, _ = fit.harmless()
    X, y, weights = jax.tree.map(fit.cast, (X, y, weights))
    cost = X.shape[-2] * X.shape[-1] * X.dtype.itemsize
    if y.ndim == X.ndim:
        X, y, weights, *moved = by_response(X, y, weights, *per_row)
        per_row = tuple(moved)

    def block(fit: Estimates, X: Array, y: Array, weights: Array | None, *rest: Array) -> T:
        return function(fit, Residuals.of(fit, X, y, weights), *rest)

    return blockwise(block, (fit, X, y, weights, *per_row), y.shape[:-1], cost)

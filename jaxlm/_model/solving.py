"""From arrays laid out as users give them to the engine, and back."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm._linalg import engine
from jaxlm._linalg.solution import Solution
from jaxlm._linalg.triangle import Data
from jaxlm._model.estimates import Estimates
from jaxlm._runtime.namespace import AnyArray


class Plan(NamedTuple):
    """What is fixed when a fit is compiled.

    Attributes:
        dtype: The precision of the arithmetic.
        drop: Whether rows that hold NaN are left out.
        separate: Whether those rows may differ between responses.
        row_axes: Inside `shard_map`, the mesh axes over which the rows are split.
    """

    dtype: np.dtype
    drop: bool = False
    separate: bool = False
    row_axes: tuple[Hashable, ...] = ()


class Layout(NamedTuple):
    """How the caller's responses stand in the engine's arrays.

    Attributes:
        axis: How many batch axes the design has.
        many: Whether there is an axis of responses.
        separate: Whether each response has rows or weights of its own.
    """

    axis: int
    many: bool
    separate: bool

    @classmethod
    def of(cls, X: AnyArray, y: AnyArray, weights: AnyArray | None, plan: Plan) -> "Layout":
        separate = plan.separate or (weights is not None and weights.ndim == X.ndim)
        return cls(X.ndim - 2, y.ndim == X.ndim, separate)

    def data(self, X: Any, y: Any, weights: Any) -> Data:
        Y, weights = jax.tree.map(
            lambda a: a if a.ndim == X.ndim else a[..., None], (y, weights)
        )
        if not self.separate:
            return Data(X, Y, weights)
        return Data(
            X[..., None, :, :], *jax.tree.map(lambda a: a.mT[..., None], (Y, weights))
        )

    def estimates(self, solution: Solution) -> Estimates:
        design, response = solution
        if self.separate or not self.many:
            response = jax.tree.map(
                lambda a: a.squeeze(self.axis + self.separate), response
            )
        else:
            design = jax.tree.map(lambda a: a[(*[slice(None)] * self.axis, None)], design)
        return Estimates(design, response)


def solve(X: Array, y: Array, weights: Array | None, plan: Plan) -> Estimates:
    """Fit checked arrays."""
    layout = Layout.of(X, y, weights, plan)
    data = layout.data(
        *jax.tree.map(lambda a: a.astype(plan.dtype, copy=False), (X, y, weights))
    )
    return layout.estimates(engine.solve(data, plan.drop, plan.row_axes))


def by_response(X: Array, *per_row: Array | None) -> Any:
    """`X` and arrays laid out like its rows or like `y`, with responses as a batch axis."""
    moved = jax.tree.map(lambda a: a.mT if a.ndim == X.ndim else a[..., None, :], per_row)
    return X[..., None, :, :], *moved


def solve_design(X: Array, plan: Plan) -> Estimates:
    """The fit of a response of zeros, for what depends on the design alone."""
    return solve(X, jnp.zeros(X.shape[:-1], plan.dtype), None, plan)

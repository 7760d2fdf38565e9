"""From arrays laid out as users give them to the engine, and back."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlm._linalg import engine
from jaxlm._linalg.solution import Solution
from jaxlm._linalg.triangle import Data
from jaxlm._model.estimates import Absorbed, Estimates
from jaxlm._runtime.namespace import AnyArray, namespace


class Plan(NamedTuple):
    """What is fixed when a fit is compiled.

    Attributes:
        dtype: The precision of the arithmetic.
        drop: Whether rows that hold NaN are left out.
        separate: Whether those rows may differ between responses.
        row_axes: Inside `shard_map`, the mesh axes over which the rows are split.
        covariance: The robust `Covariance`, if there is one.
        levels: How many each absorbed factor has.
        intercept: Whether a constant column counts as one.
    """

    dtype: np.dtype
    drop: bool = False
    separate: bool = False
    row_axes: tuple[Hashable, ...] = ()
    covariance: Any = None
    levels: tuple[int, ...] = ()
    intercept: bool = True

    def cast[T](self, arrays: T) -> T:
        """The `arrays` in this precision."""
        return jax.tree.map(lambda a: a.astype(self.dtype, copy=False), arrays)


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

    def arrays(self, data: Data) -> tuple[Any, Any, Any]:
        """The reverse of `data`, except that separate responses stay a batch axis."""
        X, Y, weights = data.arrays
        return X, Y if self.many and not self.separate else Y[..., 0], weights[..., 0]

    def estimates(self, solution: Solution, absorbed: Absorbed | None = None) -> Estimates:
        design, response = solution
        if self.separate or not self.many:
            axis = self.axis + self.separate
            response = response._make(a.squeeze(axis) for a in response)
            absorbed = absorbed and absorbed._make(a.squeeze(axis) for a in absorbed)
        else:
            design = design._make(a[(*[slice(None)] * self.axis, None)] for a in design)
        return Estimates(design, response, absorbed=absorbed)


def solve(X: Array, y: Array, weights: Array | None, plan: Plan) -> Estimates:
    """Fit checked arrays."""
    layout = Layout.of(X, y, weights, plan)
    data = layout.data(*plan.cast((X, y, weights)))
    return layout.estimates(engine.solve(data, plan.drop, plan.row_axes))


def by_response(X: Array, *per_row: Array | None) -> Any:
    """`X` and arrays laid out like its rows or like `y`, with responses as a batch axis."""
    moved = jax.tree.map(lambda a: a.mT if a.ndim == X.ndim else a[..., None, :], per_row)
    return X[..., None, :, :], *moved


def solve_design(X: Array, plan: Plan) -> Estimates:
    """The fit of a response of zeros, for what depends on the design alone."""
    return solve(X, namespace(X).zeros(X.shape[:-1], plan.dtype), None, plan)

"""From arrays laid out as users give them to the engine, and back."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm._inputs.arrays import AnyArray, is_traced
from jaxlm._model.estimates import Estimates
from jaxlm._numerics import derivatives, engine, tuning
from jaxlm._numerics.rows import Data


class Plan(NamedTuple):
    """What is fixed when a fit is compiled.

    Attributes:
        dtype: The precision of the arithmetic.
        sizes: The tuning for the device.
        traced: Whether anyone could ask for derivatives, which take time to trace.
        drop: Whether rows that hold NaN are left out.
        separate: Whether those rows may differ between responses.
    """

    dtype: np.dtype
    sizes: tuning.Tuning
    traced: bool
    drop: bool = False
    separate: bool = False

    @classmethod
    def of(cls, dtype: np.dtype, *data: AnyArray | None) -> "Plan":
        return cls(dtype, tuning.default(), is_traced(data))


def solve(X: Array, y: Array, weights: Array | None, plan: Plan) -> Estimates:
    """Fit checked arrays."""
    many, axis = y.ndim == X.ndim, X.ndim - 2
    separate = plan.separate or (weights is not None and weights.ndim == X.ndim)
    X, Y, weights = jax.tree.map(
        lambda a: (a if a.ndim == X.ndim else a[..., None]).astype(plan.dtype),
        (X, y, weights),
    )
    data = Data(X, Y, weights)
    if separate:
        Y, weights = jax.tree.map(lambda a: a.mT[..., None], (Y, weights))
        data = Data(X[..., None, :, :], Y, weights)
    solver = derivatives.solve if plan.traced else engine.solve
    design, response = solver(data, plan.drop, plan.sizes)
    if separate or not many:
        response = jax.tree.map(lambda a: a.squeeze(axis + separate), response)
    else:
        design = jax.tree.map(lambda a: jnp.expand_dims(a, axis), design)
    return Estimates(design, response)


def by_response(X: Array, *per_row: Array | None) -> Any:
    """`X` and arrays laid out like its rows or like `y`, with responses as a batch axis."""
    moved = jax.tree.map(lambda a: a.mT if a.ndim == X.ndim else a[..., None, :], per_row)
    return X[..., None, :, :], *moved


def solve_design(X: Array, plan: Plan) -> Estimates:
    """The fit of a response of zeros, for what depends on the design alone."""
    return solve(X, jnp.zeros(X.shape[:-1], plan.dtype), None, plan)

"""Derivatives of an optimum, by the implicit function theorem."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._linalg.small import inverse_cholesky, matvec
from jaxlm._linalg.surrogates import stand_in, with_derivatives_of

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


def at_optimum[T](
    objective: Callable[[Array, Any], Array],
    results: Callable[[Array, Any], T],
    optimum: Float[Array, " p"],
    basis: Float[Array, "p p"],
    converged: Bool[Array, ""],
    data: Any,
) -> T:
    """`results(optimum, data)`, where the optimum follows the data.

    Args:
        objective: Takes the parameters and `data`, and is least at `optimum`.
        results: Takes the same. Its floats get the derivatives.
        optimum: Found without derivatives.
        basis: Coordinates in which the objective's Hessian is well conditioned.
        converged: If not, a derivative is NaN where it is used, and else adds nothing.
        data: Everything else that the two functions depend on.
    """
    floats = [a for a in jax.tree.leaves(data) if _is_float(a)]
    sums = (jnp.where(converged, 0, a).sum().astype(optimum.dtype) for a in floats)
    everything = sum(sums, jnp.zeros((), optimum.dtype))
    data = jax.tree.map(lambda a: jnp.where(converged, a, lax.stop_gradient(a)), data)
    zero = jnp.zeros_like(optimum)
    slope = jax.grad(lambda u: objective(optimum + matvec(basis, u), data))

    def solve(linear: Callable[[Array], Array], right_side: Array) -> Array:
        return _solve(jax.jacfwd(linear)(zero), right_side)

    # `scan` can strip the root of its rule. What is left then has the first derivative.
    start = with_derivatives_of(
        zero, -_solve(lax.stop_gradient(jax.jacfwd(slope)(zero)), slope(zero))
    )
    step = lax.custom_root(slope, start, lambda _, start: start, solve)
    values = results(with_derivatives_of(optimum, matvec(basis, step)), data)

    def guard(a: Array) -> Array:
        if not _is_float(a):
            return a
        # `stand_in` gives the value 1, and passes on the derivatives that NaN has.
        alarm = stand_in(
            with_derivatives_of(jnp.where(converged, jnp.ones_like(a), jnp.nan), everything)
        )
        return with_derivatives_of(lax.stop_gradient(a), a + alarm)

    return jax.tree.map(guard, values)


def _solve(hessian: Float[Array, "p p"], right_side: Float[Array, " p"]) -> Array:
    root = inverse_cholesky((hessian + hessian.T) / 2)
    return matvec(root, matvec(root.T, right_side))


def _is_float(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)

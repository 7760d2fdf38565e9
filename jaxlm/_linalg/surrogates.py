"""Giving a value the derivatives of something else."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._runtime.namespace import is_traced, namespace


@jax.jit
def with_derivatives_of(value: Array, formula: Array) -> Array:
    """`value`, with the derivatives of `formula`; where it is NaN, see `nan_if_used`.

    It is presented as the solution `a` of `a - formula * c = value, c = 1`. Unlike a
    `custom_jvp`, a linear solve keeps its rule when `scan` splits a program, so second
    derivatives stay right there.
    """
    formula = nan_if_used(value, formula)
    return lax.custom_linear_solve(
        lambda unknowns: jnp.stack([unknowns[0] - formula * unknowns[1], unknowns[1]]),
        jnp.stack([value, jnp.ones_like(value)]),
        # At the point of evaluation the system counts as the identity.
        lambda _, right_side: right_side,
        lambda _, right_side: right_side,
    )[0]


@jax.jit
def nan_if_used(value: Array, tangent: Array) -> Array:
    """NaN where `value` is. Transposed, a cotangent of 0 there stays 0."""
    undefined = jnp.isnan(value)
    return lax.custom_linear_solve(
        lambda a: a,
        jnp.broadcast_to(tangent, value.shape),
        lambda _, tangent: jnp.where(undefined, jnp.nan, tangent),
        lambda _, cotangent: jnp.where(undefined & (cotangent != 0), jnp.nan, cotangent),
    )


def stand_in(values: Array) -> Array:
    """`values` with 1 for NaN, so that a result nobody uses adds 0 to a gradient."""
    return (_stand_in if is_traced(values) else _ones_for_nan)(values)


def _ones_for_nan(values: Array) -> Array:
    xp = namespace(values)
    return xp.where(xp.isnan(values), 1, values)


_stand_in = jax.custom_jvp(_ones_for_nan)
_stand_in.defjvp(lambda primals, tangents: (_stand_in(*primals), *tangents))

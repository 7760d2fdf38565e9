"""What counts as rounding error, at each precision."""

import jax.numpy as jnp
from jax.typing import DTypeLike


def _double(dtype: DTypeLike) -> bool:
    return jnp.finfo(dtype).bits == 64


def rank_tolerance(dtype: DTypeLike) -> float:
    """A column's residual is zero if this small beside the terms that cancelled in it.

    In float64 it also covers a dependence that went through 15-digit text.
    """
    return float(jnp.finfo(dtype).eps) * (16 if _double(dtype) else 3)


def exact_tolerance(dtype: DTypeLike) -> float:
    """The same for a response, which is then fitted exactly."""
    return float(jnp.finfo(dtype).eps) * (3 if _double(dtype) else 1.5)


def estimable_tolerance(dtype: DTypeLike) -> float:
    """The same for a new row, which then obeys the dependences of an aliased design."""
    return 4 * rank_tolerance(dtype)


def growth_limit(dtype: DTypeLike) -> float:
    """How far the error of a Gram matrix may grow: to 12 digits, or 4.5 in float32."""
    return 1000.0 if _double(dtype) else 64.0


def inflation_limit(dtype: DTypeLike) -> float:
    """Up to this variance inflation factor, cross-products are about as accurate as QR."""
    return 100.0 if _double(dtype) else 16.0

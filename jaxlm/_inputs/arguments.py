"""Reading the arguments of tests and intervals, with messages that give the remedy."""

from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._inputs.checks import Shape
from jaxlm._runtime.namespace import AnyArray, is_traced

Alternative = Literal["two-sided", "less", "greater"]
ALTERNATIVES = get_args(Alternative)


def read_probability(name: str, value: ArrayLike, usual: float) -> AnyArray:
    number = real_array(name, value)
    if number.ndim:
        raise ValueError(
            f"`{name}` has shape {number.shape}. Pass one number, such as {usual}."
        )
    if not is_traced(number) and not 0 < float(number) < 1:
        example = float(number) / 100 if 1 < float(number) < 100 else usual
        raise ValueError(
            f"`{name}` is {number}, but must lie between 0 and 1. For {100 * example:g}%, "
            f"pass {example:g}."
        )
    return number


def read_level(value: ArrayLike) -> AnyArray:
    """`log(1 - level)`, taken on the host before float32 can round a level close to 1."""
    level = read_probability("level", value, 0.95)
    if is_traced(level):
        return jnp.log1p(-jnp.where((level > 0) & (level < 1), level, jnp.nan))
    return np.asarray(np.log1p(-float(level)))


def read_count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"`{name}` is {value!r}. Pass an integer, static under `jit`.")
    if value < 0:
        raise ValueError(f"`{name}` is {value}, but must not be negative.")
    return int(value)


def read_rows(name: str, value: ArrayLike, p: int) -> AnyArray:
    """One row of `p` multipliers for the coefficients, or a matrix of such rows."""
    if isinstance(value, str):
        raise TypeError(f"`{name}` is {value!r}. Pass a multiplier for each coefficient.")
    rows = read_finite(name, value)
    if rows.ndim not in (1, 2) or rows.shape[-1] != p:
        remedy = "Give each row an entry for every column of `X`, the intercept too."
        if rows.ndim == 2 and len(rows) == p:
            remedy = f"It looks transposed: pass `{name}.T`."
        elif not rows.ndim:
            remedy += " Pass any other number by its name, as in `level=0.9`."
        elif rows.ndim > 2:
            remedy = "For rows that differ between fits, use `jax.vmap`."
        raise ValueError(
            f"`{name}` has shape {rows.shape}, but needs ({p},) or (k, {p}). {remedy}"
        )
    return rows


def read_finite(name: str, value: ArrayLike) -> AnyArray:
    array = real_array(name, value)
    if not is_traced(array) and not np.isfinite(np.asarray(array)).all():
        raise ValueError(f"`{name}` holds NaN or infinity. Pass finite numbers.")
    return array


def read_values(name: str, value: ArrayLike, shape: Shape, unit: str) -> AnyArray:
    """Numbers that broadcast to `shape`."""
    array = real_array(name, value)
    if array.ndim > len(shape) or not broadcastable(array.shape, shape, exactly=True):
        raise ValueError(
            f"`{name}` has shape {array.shape}, which does not broadcast to {shape}. Pass "
            f"one number, or one for each {unit}."
        )
    return array


def read_right_side(value: ArrayLike, A: Shape, batch: Shape) -> AnyArray:
    """The `b` of `A @ coef = b`, with an axis for the rows of `A`."""
    value = real_array("b", value)
    if len(A) == 1 and value.shape != (1,):
        return read_values("b", value, batch, "fit")[..., None]
    return read_values("b", value, (*batch, A[0] if len(A) == 2 else 1), "row of `A`")


def check_sigma(sigma: AnyArray, *, zero: bool = False) -> AnyArray:
    if not is_traced(sigma):
        values = np.asarray(sigma)
        if (bad := (values < 0 if zero else values <= 0) | np.isinf(values)).any():
            raise ValueError(
                f"`sigma` is {values[bad][0]}, but must be positive and finite. Pass the "
                "standard deviation of the errors."
            )
    return sigma


def check_key(key: object) -> None:
    if isinstance(key, jax.Array | np.ndarray):
        typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
        if key.ndim == 0 if typed else key.dtype == np.uint32 and key.ndim == 1:
            return
    raise TypeError(f"`key` is {key!r}, not one random key. Pass `jax.random.key(seed)`.")


def check_point(point: Shape, center: Shape) -> None:
    if point[-1:] != center[-1:] or not broadcastable(point, center):
        raise ValueError(
            f"`point` has shape {point}, but the region's center has {center}. Give it one "
            "coordinate for each row of `A`, on its last axis."
        )


def broadcastable(*shapes: Shape, exactly: bool = False) -> bool:
    """Whether the shapes broadcast together; if `exactly`, to the last of them."""
    try:
        return np.broadcast_shapes(*shapes) == shapes[-1] or not exactly
    except ValueError:
        return False

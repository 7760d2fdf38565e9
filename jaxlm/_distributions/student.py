"""The tails of Student's t and the normal distribution, in log space.

The two-sided tail is the incomplete beta function `I_x(df / 2, 1 / 2)` at
`x = df / (df + t**2)`. A few steps of its recurrence raise the first argument to where
the expansion of DiDonato and Morris (1992, section 9) converges. There is no loop and
no branch, so the cost is the same for any `t` and `df`.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax
from jax.custom_batching import custom_vmap
from numpy.polynomial import Chebyshev, Polynomial

from jaxlm._distributions import concrete
from jaxlm._runtime.namespace import namespace, special

if TYPE_CHECKING:
    from jaxtyping import Float

_STEPS = 8
_TERMS = 8
_LONG = 64
# On the host, SciPy takes fewer values than the first, and a table more than the second.
_FEW, _MANY = 1500, 15_000


def log_tail(
    t: Float[Array, "*#shape"], df: Float[Array, "*#shape"]
) -> Float[Array, "*shape"]:
    """The logarithm of `P(|T| > |t|)`, to nearly full relative precision."""
    if namespace(t, df) is not np:
        return _traced(t, df)
    if t.size < _FEW:
        sizes = abs(t).astype(float, copy=False), np.asarray(df, float)
        return concrete.from_scipy(_upper, _lower, _log_tail, *sizes).astype(
            t.dtype, copy=False
        )
    if (low := np.min(df)) != np.max(df) or np.broadcast(t, df).shape != t.shape:
        return concrete.in_blocks(_log_tail, t, df)
    if t.size < _MANY:
        return concrete.in_blocks(_log_tail, t, low)
    return cast("Array", concrete.from_table(_log_tail, np.asarray(t), float(low)))


def _upper(t: np.ndarray, df: np.ndarray) -> np.ndarray:
    return 2 * scipy.special.stdtr(df, -t)


def _lower(t: np.ndarray, df: np.ndarray) -> np.ndarray:
    return scipy.special.fdtr(1, df, t * t)


@jax.custom_jvp
def _traced(t: Array, df: Array) -> Array:
    return _flattened(t, df)


_traced.defjvp(lambda primals, tangents: jax.jvp(_log_tail, primals, tangents))


@custom_vmap
def _flattened(t: Array, df: Array) -> Array:
    """XLA vectorises only the last axis, which for a table of coefficients is short."""
    shape = jnp.broadcast_shapes(t.shape, df.shape)
    rows = math.prod(shape[:-1])
    if not isinstance(rows, int) or rows < _LONG or shape[-1] >= _LONG:
        return _log_tail(t, df)
    flat = (
        a.reshape(()) if a.size == 1 else jnp.broadcast_to(a, shape).ravel()
        for a in (t, df)
    )
    tails = _log_tail(*lax.optimization_barrier(list(flat)))
    return lax.optimization_barrier(tails).reshape(shape)


@_flattened.def_vmap
def _(size: int, mapped: list[bool], *arrays: Array) -> tuple[Array, bool]:
    arrays = tuple(a if m else a[None] for a, m in zip(arrays, mapped, strict=True))
    rank = max(a.ndim for a in arrays)
    aligned = (jnp.expand_dims(a, range(1, 1 + rank - a.ndim)) for a in arrays)
    return _flattened(*aligned), True


def _log_tail(t: Array, df: Array) -> Array:
    xp, eps = namespace(t, df), float(np.finfo(t.dtype).eps)
    df = df if xp is np else lax.broadcast_to_rank(df, t.ndim)
    t = t if xp is np else lax.broadcast_to_rank(t, df.ndim)
    size, a = _size(t), df / 2
    central = size < eps**0.1
    s = size * (1 / xp.sqrt(df))
    # Past 1 / eps, 1 + s**2 is s**2, which could overflow.
    huge = s > 1 / eps
    capped = xp.where(huge, 1 / eps, s)
    u = xp.log1p(xp.where(huge, s, capped * capped)) * xp.where(huge, 2, 1)
    x = 1 / (1 + capped * capped)
    sine = capped * xp.sqrt(x)

    T = a + (_STEPS - 0.25)
    # The square root has no derivative at 0, where the central series is used instead.
    # Beyond 4 the expansion diverges, but its share has fallen below x**_STEPS.
    near = xp.where(central, 1, xp.minimum(u, 4))
    tail = _expansion(T, near, xp.sqrt(T * near)) / xp.sqrt(
        xp.sqrt(xp.maximum(x, math.exp(-4)))
    )
    beta = _expansion(T, xp.zeros_like(T), xp.zeros_like(T))
    # Every factor is taken relative to T, which keeps the products in range.
    inverse, denominator = 1 / T, 1 / xp.sqrt(T)
    for j in reversed(range(_STEPS)):
        ratio = (a + (j + 0.5)) * inverse
        tail = sine * denominator + x * ratio * tail
        beta = ratio * beta
        denominator = denominator * ((a + j) * inverse)

    # Near 0 the tail is near 1, and its logarithm needs the digits of the rest.
    y, series = xp.where(central, sine * sine, 0), 1.0
    for j in reversed(range(4)):
        series = 1 + series * y * (a + (j + 0.5)) * (1 / (j + 1.5))
    inside = 2 * sine * xp.exp(-a * u) * series * (T * denominator / beta)
    return xp.where(
        central, xp.log1p(-xp.where(central, inside, 0)), xp.log(tail / beta) - a * u
    )


def log_normal_tail(z: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The logarithm of `P(|Z| > |z|)`: `log_tail` at infinite degrees of freedom."""
    xp, x = namespace(z), _size(z) * math.sqrt(0.5)
    inside = special(xp).erf(xp.minimum(x, 1))
    far = xp.log(_erfcx(xp.minimum(x, np.finfo(z.dtype).max ** 0.5))) - x * x
    return xp.where(x < 0.5, xp.log1p(-inside), far)


def _size(t: Array) -> Array:
    """`abs(t)`, with the derivative from the right at 0."""
    return namespace(t).where(t < 0, -t, t)


def _expansion(T: Array, u: Array, root: Array) -> Array:
    """`sqrt(T) exp(T u)` times the integral beyond `u` of `exp(-T v) / sqrt(2 sinh(v/2))`.

    `root` is `sqrt(T u)`. Each term is an incomplete gamma function.
    """
    inverse = 1 / T
    result = term = math.sqrt(math.pi) * _erfcx(root)
    for k, coefficient in enumerate(_sinh_series()[1:]):
        for order in (2 * k + 0.5, 2 * k + 1.5):
            term, root = (order * term + root) * inverse, root * u
        result = result + coefficient * term
    return result


@functools.cache
def _sinh_series() -> list[float]:
    """The power series in `v**2` of `(sinh(v/2) / (v/2)) ** -0.5`, by Miller's rule."""
    inner = [1 / (4**k * math.factorial(2 * k + 1)) for k in range(_TERMS)]
    series = [1.0]
    for k in range(1, _TERMS):
        series.append(
            sum((j / 2 - k) * inner[j] * series[k - j] for j in range(1, k + 1)) / k
        )
    return series


def _erfcx(x: Array) -> Array:
    """`exp(x**2) erfc(x)` for positive `x`. JAX's own has branches."""
    if namespace(x) is np:
        return scipy.special.erfcx(x)
    position, value = (x - 4) / (x + 4), 0.0
    for coefficient in _erfcx_polynomial():
        value = value * position + coefficient
    return value / (1 + 2 * x)


@functools.cache
def _erfcx_polynomial() -> list[float]:
    """`(1 + 2x) erfcx(x)` in powers of `(x - 4) / (x + 4)`, the highest first."""

    def smooth(position: np.ndarray) -> np.ndarray:
        x = 4 * (1 + position) / (1 - position)
        return (1 + 2 * x) * scipy.special.erfcx(x)

    return Chebyshev.interpolate(smooth, 21).convert(kind=Polynomial).coef[::-1].tolist()

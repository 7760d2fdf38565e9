"""The upper tail of the F distribution, in log space.

With `a = df_den / 2` and `b = df_num / 2`, it is the incomplete beta function `I_x(a, b)`
at `x = a / (a + b F)`: a leading factor in Stirling's form, over the continued fraction of
DiDonato and Morris (1992). Neither subtracts large terms, whatever the degrees of freedom.
An infinite `df_den` gives chi-squared divided by `df_num`.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import jax
import numpy as np
import scipy
from jax import Array

from jaxlm._distributions import concrete
from jaxlm._runtime import control
from jaxlm._runtime.namespace import namespace, nowhere, standard_promotion, stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Float

_UNROLL = 4
_BERNOULLI = {
    2: 1 / 6,
    4: -1 / 30,
    6: 1 / 42,
    8: -1 / 30,
    10: 5 / 66,
    12: -691 / 2730,
    14: 7 / 6,
}


def log_tail(
    f: Float[Array, "*#shape"],
    df_num: Float[Array, "*#shape"],
    df_den: Float[Array, "*#shape"],
) -> Float[Array, "*shape"]:
    """The logarithm of `P(F > f)`. Only `f` has derivatives."""
    if namespace(f, df_num, df_den) is not np:
        return _log_tail(f, df_num, df_den)
    arguments = (np.asarray(a, float) for a in (f, df_num, df_den))
    return concrete.from_scipy(_upper, _lower, _log_tail, *arguments).astype(
        f.dtype, copy=False
    )


def log_tail_and_hazard(f: Array, df_num: Array, df_den: Array) -> tuple[Array, Array]:
    """`log_tail`, and the rate at which it falls with `log(f)`."""
    xp, infinite = namespace(f, df_num, df_den), float(np.finfo(f.dtype).max) ** 0.8
    a, b = (xp.minimum(df, infinite).astype(f.dtype) / 2 for df in (df_den, df_num))
    return (_tail if xp is np else _traced)(*xp.broadcast_arrays(f, *stop_gradient((a, b))))


def _log_tail(f: Array, df_num: Array, df_den: Array) -> Array:
    return log_tail_and_hazard(f, df_num, df_den)[0]


def _upper(f: np.ndarray, df_num: np.ndarray, df_den: np.ndarray) -> np.ndarray:
    tail = scipy.special.fdtrc(df_num, df_den, f)
    if nowhere(known := df_den == np.inf):
        return tail
    return np.where(known, scipy.special.chdtrc(df_num, df_num * f), tail)


def _lower(f: np.ndarray, df_num: np.ndarray, df_den: np.ndarray) -> np.ndarray:
    chi_squared = scipy.special.chdtr(df_num, df_num * f)
    return np.where(df_den == np.inf, chi_squared, scipy.special.fdtr(df_num, df_den, f))


def _tail(f: Array, a: Array, b: Array) -> tuple[Array, Array]:
    xp = namespace(f)
    positive = _positive(f)
    x0, y0 = a / (a + b), b / (a + b)
    spread = x0 + y0 * positive
    excess = (positive - 1) / spread
    log_spread = xp.log(spread)
    log_factor = (
        xp.log(b * x0 / (2 * math.pi)) / 2
        + (stirling_error(a + b) - stirling_error(a) - stirling_error(b))
        - a * deviance(-y0 * excess, -log_spread)
        - b * deviance(x0 * excess, xp.log(positive / spread))
    )

    # The fraction converges for the tail that does not hold the mean, and nearly so beyond.
    x, y, distance = x0 / spread, y0 * (positive / spread), b * x0 * excess
    upper = distance > x - y
    a, b, x, y = (xp.where(upper, u, v) for u, v in ((a, b), (b, a), (x, y), (y, x)))
    fraction = _fraction(a, b, x, y, xp.where(upper, distance, -distance))
    direct = log_factor - xp.log(fraction)
    other = xp.log1p(-xp.exp(direct))
    value = xp.where(upper, direct, xp.where(f == 0, 0, other))
    hazard = xp.where(upper, fraction, xp.exp(log_factor - other))
    return xp.where(f == np.inf, -np.inf, value), hazard


_traced = jax.custom_jvp(_tail)


@_traced.defjvp
@standard_promotion()
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[tuple, tuple]:
    f, a, b = primals
    value, hazard = _traced(f, a, b)
    positive = _positive(f)
    step = tangents[0] / positive
    distance = (positive - 1) / (1 / b + positive / a)
    return (value, hazard), (-hazard * step, hazard * (hazard - distance) * step)


def _positive(f: Array) -> Array:
    """`f` moved inside the range where the tail's slope is a number."""
    small = np.finfo(f.dtype).tiny ** 0.25
    return namespace(f).where(f == np.inf, 1, f) + (f == 0) * small


def _fraction(a: Array, b: Array, x: Array, y: Array, distance: Array) -> Array:
    """`x**a y**b / (B(a, b) I_x(a, b))`, where `distance = a y - b x`."""
    xp = namespace(a)
    digits = -math.log(np.finfo(a.dtype).eps) / 36
    # These depths for full precision are empirical: the tests hold them to mpmath.
    variance = 1 / (1 / a + 1 / b)
    central = 9 * digits * xp.sqrt(xp.sqrt(variance * xp.sqrt(variance)))
    depth = xp.minimum(64 * digits**2, 10 * digits * xp.sqrt((a + b + 2) / (variance + 1)))
    depth = depth + 4 + xp.fmin(central, 400 * variance / distance**2)
    depth = xp.where(xp.isnan(distance), 0, xp.ceil(depth / _UNROLL)).astype(np.int32)
    deepest = depth.max(initial=0)

    def denominator(n: Array) -> Array:
        return (a + n) / (a + (2 * n + 1)) * (distance + 1 + n * (1 + y))

    def climb(i: Array, below: Array) -> Array:
        value = below
        for j in range(_UNROLL):
            n = ((deepest - i) * _UNROLL - j).astype(a.dtype)
            inverse = 1 / (a + (2 * n - 1))
            term = n * ((b - n) * x * inverse)
            numerator = term * ((a + (n - 1)) * inverse) * ((a + b + (n - 1)) * x)
            value = numerator / (n + term + denominator(n) + value)
        return xp.where(deepest - i <= depth, value, 0)

    rest = control.fori_loop(xp.int32(0), deepest, climb, xp.zeros_like(distance))
    return denominator(xp.zeros((), a.dtype)) + rest


def deviance(e: Array, log1p_e: Array) -> Array:
    """`e - log(1 + e)`, to full relative precision."""
    xp, near = namespace(e), abs(e) < 0.3
    v = xp.where(near, e, 0)
    v, series = v / (2 + v), 0.0
    for k in range(21, 1, -2):
        series = (series + 2 / k) * v * v
    return xp.where(near, v * (e - series), e - log1p_e)


def stirling_error(a: Array) -> Array:
    """`log(gamma(a))` less `(a - 1/2) log(a) - a + log(2 pi) / 2`."""
    xp = namespace(a)
    shift = 10 if np.finfo(a.dtype).bits == 64 else 3
    # A small argument is raised by gamma's recurrence to where the series converges.
    small = xp.minimum(a, shift)
    raised = small + shift
    inverse, series = 1 / xp.where(a < shift, raised, a), 0.0
    for k, bernoulli in reversed(_BERNOULLI.items()):
        series = series * inverse * inverse + bernoulli / (k * (k - 1))
    steps = math.prod((small + j for j in range(1, shift)), start=xp.sqrt(small * raised))
    moved = xp.log(raised**shift / steps) + small * xp.log1p(shift / small) - shift
    return series * inverse + xp.where(a < shift, moved, 0)

"""Upper tails of the noncentral F and t distributions, as Poisson mixtures of F tails."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from jax import Array

from jaxlm._distributions import snedecor
from jaxlm._runtime.namespace import namespace, stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Float

_TERMS = 128


def f_tail(
    f: Float[Array, "*shape"],
    df_num: Float[Array, "*shape"],
    df_den: Float[Array, "*shape"],
    noncentrality: Float[Array, "*shape"],
) -> Float[Array, "*shape"]:
    """`P(F > f)`."""
    tail = _mixture(f, df_num, df_den, _rate(noncentrality), 0)
    return namespace(tail).minimum(tail, 1)


def t_tail(
    f: Float[Array, "*shape"], df: Float[Array, "*shape"], shift: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """`P(T > sqrt(f))`, where the numerator of `T` has mean `shift`."""
    xp = namespace(f, df, shift)
    rate, one = _rate(shift * shift), xp.ones_like(f)
    even, odd = (_mixture(f, one, df, rate, offset) for offset in (0, 0.5))
    return xp.clip((even + odd * shift / xp.sqrt(2 * rate)) / 2, 0, 1)


def _rate(noncentrality: Array) -> Array:
    """The Poisson mean, kept where its logarithm and its square are finite."""
    xp, info = namespace(noncentrality), np.finfo(noncentrality.dtype)
    return xp.minimum(noncentrality / 2 + info.eps**3, info.max**0.5)


def _mixture(f: Array, df_num: Array, df_den: Array, rate: Array, offset: float) -> Array:
    """The sum over `j = offset, offset + 1...` of Poisson weights times F tails."""
    xp = namespace(f, df_num, df_den, rate)
    f, df_num, df_den, rate = (a[..., None] for a in (f, df_num, df_den, rate))
    # The terms vary smoothly, so of a wide bell every third of a deviation is enough.
    mean = stop_gradient(rate)
    stride = xp.maximum(xp.floor(xp.sqrt(mean) / 3), 1)
    first = xp.floor(xp.maximum(mean - 9 * xp.sqrt(mean), 0))
    steps = stride * xp.arange(_TERMS, dtype=rate.dtype) + offset
    j = first + steps
    count = xp.where(j == 0, 1, j)
    log_weight = (
        -count * snedecor.deviance((rate - first - steps) / count, xp.log(rate / count))
        - xp.log(2 * math.pi * count) / 2
        - snedecor.stirling_error(count)
    )
    df = df_num + 2 * j
    log_tail = snedecor.log_tail(f * (df_num / df), df, df_den)
    weights = stride * xp.exp(xp.where(j == 0, -rate, log_weight))
    # Past the resolution of floats the bell is a point, and only its mass matters.
    mass = xp.where(first > 0, weights.sum(-1, keepdims=True), 1)
    return (weights / mass * xp.exp(log_tail)).sum(-1)

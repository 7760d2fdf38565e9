"""Quantiles of F, and so of t (one numerator degree of freedom) and chi-squared."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxlm._distributions.snedecor import log_tail_and_hazard
from jaxlm._runtime import control

if TYPE_CHECKING:
    from jaxtyping import Float

_NEWTON_STEPS = 10
_SLOTS = 32


def critical_value(
    log_alpha: Float[Array, "*#shape"],
    df_num: Float[Array, "*#shape"] | float,
    df_den: Float[Array, "*#shape"] | float,
) -> Float[Array, "*shape"]:
    """The `f` at which the logarithm of `P(F > f)` is `log_alpha`."""
    df = lax.stop_gradient([jnp.asarray(a, log_alpha.dtype) for a in (df_num, df_den)])
    return _critical_value(*jnp.broadcast_arrays(log_alpha, *df))


@jax.custom_jvp
def _critical_value(log_alpha: Array, df_num: Array, df_den: Array) -> Array:
    return _once_each(jnp.stack([log_alpha, df_num, df_den], -1))


@_critical_value.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    f = _critical_value(*primals)
    return f, -f / log_tail_and_hazard(f, *primals[1:])[1] * tangents[0]


@custom_vmap
def _once_each(problems: Float[Array, "*shape 3"]) -> Float[Array, "*shape"]:
    """Solve each distinct problem once: a large batch has few degrees of freedom."""
    flat = problems.reshape(-1, 3)
    if len(flat) <= 8 * _SLOTS:
        return _newton(*flat.T).reshape(problems.shape[:-1])

    bits = lax.bitcast_convert_type(flat.astype(jnp.float32), jnp.uint32)
    index = jnp.arange(len(flat), dtype=jnp.int32)
    mixed = (bits[:, 0] * 31 + bits[:, 1]) * 131 + bits[:, 2]
    # The table grows with the batch, so that the rounds stay few if all differ.
    slots = max(_SLOTS, len(flat) // 256)
    slot = ((mixed % 2_147_483_647) % slots).astype(jnp.int32)

    def solve_some(state: tuple[Array, Array]) -> tuple[Array, Array]:
        result, waiting = state
        chosen = jnp.zeros(slots, jnp.int32).at[slot].max(index * waiting)
        table = flat[chosen]
        solved = (table[slot] == flat).all(-1)
        return jnp.where(solved, _newton(*table.T)[slot], result), waiting & ~solved

    start = jnp.full_like(flat[:, 0], jnp.nan), ~jnp.isnan(flat).any(-1)
    result, _ = control.while_loop(lambda state: state[1].any(), solve_some, start)
    return result.reshape(problems.shape[:-1])


_once_each.def_vmap(lambda _, __, problems: (_once_each(problems), True))


def _newton(log_alpha: Array, df_num: Array, df_den: Array) -> Array:
    # A quantile in the lower half is the reciprocal of one in the upper half.
    lower = log_alpha > math.log(0.5)
    target = jnp.where(lower, jnp.log(-jnp.expm1(log_alpha)), log_alpha)
    top, bottom = jnp.where(lower, df_den, df_num), jnp.where(lower, df_num, df_den)
    limit = math.log(jnp.finfo(log_alpha.dtype).max) - 2

    def step(_: Array, log_f: Array) -> Array:
        # The logarithm of minus `value` is nearly concave, so steps do not overshoot far.
        value, hazard = log_tail_and_hazard(jnp.exp(log_f), top, bottom)
        return jnp.minimum(log_f + jnp.log(value / target) * value / hazard, limit)

    log_f = control.fori_loop(0, _NEWTON_STEPS, step, jnp.sqrt(1 / top + 1 / bottom))
    log_f = jnp.where(log_f == limit, jnp.inf, log_f)
    return jnp.exp(jnp.where(lower, -log_f, log_f))

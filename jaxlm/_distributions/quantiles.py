"""Quantiles of F, and so of t (one numerator degree of freedom) and chi-squared."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxlm._distributions import concrete, snedecor, student
from jaxlm._runtime import control
from jaxlm._runtime.namespace import namespace, special, standard_promotion

if TYPE_CHECKING:
    from jaxtyping import Float

_F_STEPS, _T_STEPS = 10, 4
# A larger batch is checked for whether all its members pose the same problem.
_FEW = 256
_LOG_HALF = math.log(0.5)


def critical_value(
    log_alpha: Float[Array, "*#shape"],
    df_num: Float[Array, "*#shape"] | float,
    df_den: Float[Array, "*#shape"] | float,
) -> Float[Array, "*#shape"]:
    """The `f` at which the logarithm of `P(F > f)` is `log_alpha`."""
    if namespace(log_alpha, df_num, df_den) is np:
        return _on_host(log_alpha, df_num, df_den)
    df = lax.stop_gradient([jnp.asarray(a, log_alpha.dtype) for a in (df_num, df_den)])
    return _f_quantile(*jnp.broadcast_arrays(log_alpha, *df))


def critical_t(
    log_alpha: Float[Array, "*#shape"], df: Float[Array, "*#shape"]
) -> Float[Array, "*#shape"]:
    """The `t` at which the logarithm of `P(|T| > t)` is `log_alpha`."""
    if namespace(log_alpha, df) is np:
        return _on_host(log_alpha, 1, df) ** 0.5
    # With this many degrees of freedom, t is normal to rounding.
    df = jnp.minimum(lax.stop_gradient(df), np.finfo(log_alpha.dtype).eps ** -1.5)
    return jnp.sqrt(_t_quantile(*jnp.broadcast_arrays(log_alpha, df)))


def _on_host(log_alpha: Any, df_num: Any, df_den: Any) -> Any:
    """Each distinct problem is solved once: a large batch has few degrees of freedom."""
    problems = np.broadcast(log_alpha, df_num, df_den)
    if problems.size == 1:
        f = _solve_one(*map(float, next(problems)))
        return np.array(f, log_alpha.dtype, ndmin=problems.ndim)
    arrays = [np.asarray(a, float) for a in (log_alpha, df_num, df_den)]
    values, codes = zip(*map(_distinct, arrays), strict=True)
    sizes = [len(a) for a in values]
    used, places = _distinct(np.ravel_multi_index(codes, sizes))
    chosen = (a[i] for a, i in zip(values, np.unravel_index(used, sizes), strict=True))
    f = np.array([_solve_one(*each) for each in zip(*chosen, strict=True)], log_alpha.dtype)
    return np.broadcast_to(f[places], problems.shape)


def _distinct(array: Any) -> tuple[Any, Any]:
    if array.size and array.min() == array.max():
        return np.ravel(array)[:1], np.intp(0)
    return np.unique(array, return_inverse=True)


@functools.lru_cache(256)
def _solve_one(log_alpha: float, df_num: float, df_den: float) -> Any:
    alpha, rest = math.exp(log_alpha), -math.expm1(log_alpha)
    if alpha < concrete.SMALLEST:
        return _f_newton(*np.float64([log_alpha, df_num, df_den]))  # pyright: ignore
    # SciPy is given the smaller tail, which has all its digits.
    if df_den == np.inf:
        half, sp = df_num / 2, scipy.special
        return (
            sp.gammainccinv(half, alpha) if alpha < 0.5 else sp.gammaincinv(half, rest)
        ) / half
    if alpha < 0.5:
        return 1 / scipy.special.fdtri(df_den, df_num, alpha)
    return scipy.special.fdtri(df_num, df_den, rest)


def _f_newton(log_alpha: Array, df_num: Array, df_den: Array) -> Array:
    xp = namespace(log_alpha)
    # A quantile in the lower half is the reciprocal of one in the upper half.
    lower = log_alpha > _LOG_HALF
    target = xp.where(lower, xp.log(-xp.expm1(log_alpha)), log_alpha)
    top, bottom = xp.where(lower, df_den, df_num), xp.where(lower, df_num, df_den)

    def change(f: Array) -> Array:
        # The logarithm of minus `value` is nearly concave, so steps do not overshoot far.
        value, hazard = snedecor.log_tail_and_hazard(f, top, bottom)
        return xp.log(value / target) * value / hazard

    log_f = _iterate(change, xp.sqrt(1 / top + 1 / bottom), _F_STEPS)
    return xp.exp(xp.where(lower, -log_f, log_f))


def _t_newton(log_alpha: Array, df: Array) -> Array:
    """The square of t. Its tail has no loop, so the number of operations is fixed."""
    functions, lower = special(jnp), log_alpha > _LOG_HALF
    alpha = jnp.maximum(jnp.exp(log_alpha), 4 * np.finfo(df.dtype).tiny)
    # This is the normal quantile, then Wallace's (1959) approximation of t from it.
    z = jnp.where(
        log_alpha > -1e-3, log_alpha * math.sqrt(math.pi / 2), functions.ndtri(alpha / 2)
    )
    power = (z * (8 * df + 3) / (8 * df + 1)) ** 2 / df
    start = jnp.log(df) + power + jnp.log(-jnp.expm1(-power))

    def change(f: Array) -> Array:
        # Against log(f), the tail's logarithm is nearly straight far out, and the
        # logarithm of minus that is nearly straight close to 0.
        value, hazard = _t_tail_and_hazard(f, df)
        return (
            jnp.where(lower, jnp.log(value / log_alpha) * value, value - log_alpha) / hazard
        )

    return jnp.exp(_iterate(change, start, _T_STEPS))


def _t_tail_and_hazard(f: Array, df: Array) -> tuple[Array, Array]:
    return jax.jvp(lambda f: student.log_tail(jnp.sqrt(f), df), (f,), (-f,))


def _iterate(change: Callable[[Array], Array], log_f: Array, steps: int) -> Array:
    xp, limit = namespace(log_f), math.log(np.finfo(log_f.dtype).max) - 2

    def step(_: Array, log_f: Array) -> Array:
        return xp.minimum(log_f + change(xp.exp(log_f)), limit)

    log_f = control.fori_loop(0, steps, step, xp.minimum(log_f, limit))
    return xp.where(log_f == limit, np.inf, log_f)


def _traced(
    solve: Callable[..., Array], tail_and_hazard: Callable[..., tuple[Array, Array]]
) -> Callable[..., Array]:
    """`solve(log_alpha, *df)`, with its derivative, and only once for a uniform batch."""

    @custom_vmap
    @standard_promotion()
    def batched(problems: Array) -> Array:
        def each(problems: Array) -> Array:
            return solve(*jnp.unstack(problems, axis=-1))

        shape, size = problems.shape[:-1], math.prod(problems.shape[:-1])
        if not isinstance(size, int) or size <= _FEW:
            return each(problems)
        first = problems[tuple(slice(1) for _ in shape)]
        return control.cond(
            (problems == first).all(),
            lambda: jnp.broadcast_to(each(first), shape),
            lambda: each(problems),
        )

    batched.def_vmap(lambda _, __, problems: (batched(problems), True))

    @jax.custom_jvp
    def quantile(*problem: Array) -> Array:
        return batched(jnp.stack(problem, -1))

    @quantile.defjvp
    @standard_promotion()
    def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        f = quantile(*primals)
        return f, -f / tail_and_hazard(f, *primals[1:])[1] * tangents[0]

    return quantile


_f_quantile = _traced(_f_newton, snedecor.log_tail_and_hazard)
_t_quantile = _traced(_t_newton, _t_tail_and_hazard)

"""`adjust_pvalues`: p-values that allow for the number of tests."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy
from jax import Array, lax

from jaxlm._inputs import checks
from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._runtime import calls, precision
from jaxlm._runtime.namespace import AnyArray, is_traced

if TYPE_CHECKING:
    from jaxtyping import Float


def adjust_pvalues(
    p: Float[ArrayLike, "*shape"],
    method: Literal["bh", "by", "holm", "bonferroni"] = "bh",
    *,
    axis: int | None = None,
    n: int | None = None,
) -> Float[Array, "*shape"]:
    """R's `p.adjust`. NaN stays NaN, and is not counted as a test.

    Args:
        p: The p-values.
        method: `"bh"` (Benjamini and Hochberg) controls the false discovery rate, and
            `"by"` (Benjamini and Yekutieli) does under any dependence. `"holm"` and
            `"bonferroni"` control the chance of any false finding.
        axis: Along which the tests form a family. Required if `p` has several axes.
        n: The number of tests, if `p` holds only the smallest, as from `scan_hits`.

    Examples:
        >>> print(jaxlm.adjust_pvalues([0.01, 0.04, 0.03, float("nan")]))
        [0.03 0.04 0.04  nan]
    """
    checks.check_choice("method", method, ("bh", "by", "holm", "bonferroni"))
    p = real_array("p", p)
    axis, dtype = _read_axis(axis, p.shape), precision.working_dtype(p, others=n)
    tests = None if n is None else _read_tests(n, p, axis)
    if (
        calls.runs_on_host(p)
        and (bad := ((known := calls.to_host(p)) < 0) | (known > 1)).any()
    ):
        raise ValueError(
            f"`p` holds {known[bad][0]}, but p-values lie between 0 and 1. If "
            "these are logarithms, pass their `exp`."
        )
    if not calls.runs_on_host(p, n):
        arrays = precision.cast((p, tests), dtype)
        return calls.run_compiled(
            _compiled, dtype, *arrays, method=method, axis=axis, dtype=dtype
        )
    # NumPy sorts ten times as fast as XLA does on a CPU.
    return calls.deliver(
        _adjust(calls.to_host(p).astype(dtype, copy=False), tests, method, axis, np),
        dtype,
        p,
    )


def _read_axis(axis: Any, shape: tuple[int, ...]) -> int:
    rank = max(len(shape), 1)
    if axis is None and rank == 1:
        return 0
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise ValueError(
            f"`p` has shape {shape}, and `axis` is {axis}. Pass the axis along which the "
            "tests form a family, or `p.ravel()` if all are one family."
        )
    return int(axis) % rank


def _read_tests(n: Any, p: AnyArray, axis: int) -> AnyArray:
    """As a float, since a scan's pairs can outnumber JAX's integers."""
    count = real_array("n", n)
    given = 0 if is_traced(p) else (~np.isnan(np.atleast_1d(p))).sum(axis).max(initial=0)
    if count.ndim or not (is_traced(count) or given <= float(count) < np.inf):
        raise ValueError(
            f"`n` is {n}, but there are {given} p-values. Pass one number: that of all the "
            "tests, those that are left out included."
        )
    return count if is_traced(count) else np.asarray(count, float)


@partial(jax.jit, static_argnames=("method", "axis", "dtype"))
def _compiled(
    p: Array, n: Array | None, *, method: str, axis: int, dtype: np.dtype
) -> Array:
    p = jnp.where((p >= 0) & (p <= 1), p.astype(dtype), jnp.nan)
    return _adjust(p, n, method, axis, jnp)


def _adjust(p: Any, n: Any, method: str, axis: int, xp: Any) -> Any:
    shape, p = p.shape, xp.moveaxis(xp.atleast_1d(p), axis, -1)
    absent = xp.isnan(p)
    given = (~absent).sum(-1, keepdims=True)
    n = (given if n is None else xp.where(n < given, xp.nan, n)).astype(p.dtype)
    # A 1 sorts last, and changes no other's result.
    p, last = xp.where(absent, 1, p), p.ndim - 1
    if method == "bonferroni":
        adjusted = n * p
    else:
        order, rank = xp.argsort(p), xp.arange(1, p.shape[-1] + 1).astype(p.dtype)
        p = xp.take_along_axis(p, order, -1)
        if method == "holm":
            steps = (n + 1 - rank) * p
            steps = (
                np.maximum.accumulate(steps, -1) if xp is np else lax.cummax(steps, last)
            )
        else:
            digamma = (scipy.special if xp is np else jax.scipy.special).digamma
            harmonic = digamma(n + 1) + np.euler_gamma if method == "by" else 1
            steps = xp.where(rank > given, 1, harmonic * n / rank * p)[..., ::-1]
            steps = (
                np.minimum.accumulate(steps, -1) if xp is np else lax.cummin(steps, last)
            )
            steps = steps[..., ::-1]
        if xp is np:
            np.put_along_axis(adjusted := np.empty_like(steps), order, steps, -1)
        else:
            adjusted = jnp.put_along_axis(steps, order, steps, -1, inplace=False)
    adjusted = xp.where(absent, xp.nan, xp.minimum(adjusted, 1))
    return xp.moveaxis(adjusted, -1, axis).reshape(shape)

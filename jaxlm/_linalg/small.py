"""Algebra on many small matrices, in NumPy or JAX. The batch axes come first."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxlm._runtime import control
from jaxlm._runtime.namespace import NUMPY_TYPES, namespace, nowhere

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


# Up to these lengths, a sum and a Cholesky factor are written out, so that XLA fuses them.
_SHORT_SUM = 10
_WRITTEN_OUT = 8
# From this many values on, NumPy's loops cost more than calling them does.
_LARGE = 2048
# OpenBLAS starts its threads for a product of more multiplications than this.
_ON_ONE_THREAD = 1 << 18
# NumPy's loops are slow along an axis that is shorter than this.
_SHORT_ROW = 64


def einsum(spec: str, *operands: Any) -> Any:
    """`einsum` at full precision: a GPU would use TF32 for float32."""
    if namespace(*operands) is np:
        # Only a product of matrices gains from NumPy's planning.
        left = spec.partition("->")[0]
        is_product = len(operands) == 2 and all(
            set(a) - set(b) for a, b in itertools.permutations(left.split(","))
        )
        return np.einsum(
            spec, *operands, optimize=is_product and max(a.size for a in operands) > _LARGE
        )
    return jnp.einsum(spec, *operands, precision=lax.Precision.HIGHEST)


def nonzero(scale: Any) -> Any:
    """A norm or count made safe to divide by."""
    if isinstance(scale, NUMPY_TYPES):
        return scale if nowhere(zero := scale == 0) else scale + zero
    return jnp.where(scale == 0, 1, scale)


def replace(flags: Any, new: Any, values: Any) -> Any:
    """`where(flags, new, values)`, for flags that are seldom set. `new` adds no axes."""
    unchanged = isinstance(values, NUMPY_TYPES) and nowhere(flags)
    if unchanged and np.broadcast(flags, values).shape == values.shape:
        return values
    return namespace(flags, new, values).where(flags, new, values)


def finite[T](arrays: T) -> T:
    """With zeros for NaN and infinity."""
    return jax.tree.map(lambda a: replace(~namespace(a).isfinite(a), 0, a), arrays)


def anywhere(flags: Array) -> Bool[Array, ""]:
    """`flags.any()` in one kernel. XLA would compile a lone reduction as a tree of them."""
    ones, zero = flags.astype(jnp.int32), np.int32(0)
    count, top = lax.reduce(
        (ones, ones),
        (zero, zero),
        lambda a, b: (lax.add(a[0], b[0]), lax.max(a[1], b[1])),
        range(ones.ndim),
    )
    return lax.max(count, top) > 0


def if_any[T](flags: Array, yes: Callable[[], T], no: Callable[[], T]) -> T:
    """`yes()`, which suits every case; or if no flag is set, the cheaper `no()`."""
    if isinstance(flags, NUMPY_TYPES):
        return no() if nowhere(flags) else yes()
    return control.cond(_in_any_member(flags), yes, no)


# Plain `vmap` would run both branches.
_in_any_member = custom_vmap(anywhere)
_in_any_member.def_vmap(lambda _, __, flags: (_in_any_member(flags), False))


def _is_short(length: Any) -> bool:
    """A length is symbolic in a program that is exported for any shape."""
    return isinstance(length, int) and 0 < length <= _SHORT_SUM


def total(a: Array, axis: int = 0) -> Array:
    """`a.sum(axis)`. A short sum is written out, so that XLA fuses it."""
    if isinstance(a, np.ndarray):
        return a.sum(axis)
    if not _is_short(a.shape[axis]):
        if jax.typeof(a).sharding.mesh.auto_axes:
            return a.sum(axis)  # The only kind that XLA can split over devices.
        # XLA hands a plain sum to a threaded library, which is slow to start.
        return lax.reduce(a, np.zeros((), a.dtype), lambda x, y: x - (-y), [axis])
    return functools.reduce(lax.add, lax.split(a, [1] * a.shape[axis], axis)).squeeze(axis)


def peak(a: Any, axis: int) -> Any:
    """The largest absolute value. XLA fuses a pair of reductions, but not a lone one."""
    if isinstance(a, np.ndarray):
        return np.maximum(a.max(axis, initial=0), -a.min(axis, initial=0))
    size, zero = jnp.abs(a), np.zeros((), a.dtype)
    return lax.reduce(
        (size, size), (zero, zero), lambda x, y: tuple(map(lax.max, x, y)), [axis]
    )[0]


def row_sum(a: Float[Any, "*batch m"]) -> Float[Any, "*batch"]:
    """`total` of the last axis, with cheap derivatives."""
    if isinstance(a, np.ndarray):
        # NumPy's own sum is slow to start on each short row.
        short = a.size > _LARGE and a.shape[-1] < _SHORT_ROW and a.dtype.kind == "f"
        return np.einsum("...i->...", a) if short else np.add.reduce(a, -1)
    return total(a, a.ndim - 1) if _is_short(a.shape[-1]) else a.sum(-1)


def every(flags: Any) -> Any:
    """`flags.all(-1)`. A short one is written out, so that XLA fuses it."""
    if isinstance(flags, np.ndarray) or not _is_short(flags.shape[-1]):
        return flags.all(-1)
    return functools.reduce(jnp.logical_and, jnp.unstack(flags, axis=-1))


def some(flags: Any) -> Any:
    """`flags.any(-1)`, likewise."""
    return ~every(~flags)


def dots(pairs: list[tuple[Array, Array]], axis: int = -1) -> list[Array]:
    """Inner products along an axis, all in one loop that reads each value once."""
    if not pairs:
        return []
    products = [lax.mul(a, b) for a, b in pairs]
    zeros, axis = [np.zeros((), products[0].dtype)] * len(pairs), axis % products[0].ndim
    return lax.reduce(products, zeros, lambda a, b: list(map(lax.add, a, b)), [axis])


def matmul(
    a: Float[Any, "*#batch i j"], b: Float[Any, "*#batch j l"]
) -> Float[Any, "*batch i l"]:
    """`a @ b`. A library call costs more than a short product does."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        if b.ndim <= a.ndim and math.prod(b.shape[:-2]) == 1:
            # One large product is much faster than many small ones.
            flat = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
            return _product(flat, b.reshape(b.shape[-2:])).reshape(
                *a.shape[:-1], b.shape[-1]
            )
        return a @ b
    rank = max(a.ndim, b.ndim)
    a, b = (lax.broadcast_to_rank(jnp.asarray(m), rank) for m in (a, b))
    if not _is_short(a.shape[-1]):
        return einsum("...ij,...jl->...il", a, b)
    pairs = zip(jnp.unstack(a, axis=-1), jnp.unstack(b, axis=-2), strict=True)
    return functools.reduce(jnp.add, (u[..., None] * v[..., None, :] for u, v in pairs))


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b` for two matrices. One of middling size is cut up, to keep it on this thread.

    It is likely a part of a job that has a thread on every core already.
    """
    (m, k), n = a.shape, b.shape[1]
    pieces = -(-m * k * n // _ON_ONE_THREAD)
    if not 1 < pieces <= 32:
        return a @ b
    if k > max(m, n):
        size = k // pieces
        return sum(a[:, i : i + size] @ b[i : i + size] for i in range(0, k, size))  # pyright: ignore[reportReturnType]
    out = np.empty((m, n), np.result_type(a, b))
    left, right, whole = (a, b, out) if m >= n else (b.T, a.T, out.T)
    for i in range(0, len(left), size := len(left) // pieces):
        np.matmul(left[i : i + size], right, out=whole[i : i + size])
    return out


def by_columns(rows: Any) -> Any:
    """With each column adjacent in memory, if NumPy would be slow along short rows."""
    if isinstance(rows, np.ndarray) and rows.shape[-1] < _SHORT_ROW:
        return np.ascontiguousarray(rows.mT).mT
    return rows


def matmul_like(a: Any, b: Any, like: Any) -> Any:
    """`a @ b`, in the layout of `like`. NumPy is slow to combine arrays of two layouts."""
    if isinstance(like, np.ndarray) and abs(like.strides[-2]) < abs(like.strides[-1]):
        return matmul(b.mT, a.mT).mT
    return matmul(a, b)


def matvec(
    a: Float[Any, "*#batch i j"], v: Float[Any, "*#batch j"]
) -> Float[Any, "*batch i"]:
    if isinstance(a, np.ndarray) and isinstance(v, np.ndarray):
        if v.ndim == 1:
            return a @ v
        if a.ndim == 2 or (a.shape[-3] == 1 and v.shape[-2] > 1):
            # The vectors on the last batch axis share a matrix, so one product does.
            return matmul(v, (a if a.ndim == 2 else a[..., 0, :, :]).mT)
        if a.shape[-2] * a.shape[-1] <= 64:
            return np.einsum("...ij,...j->...i", a, v)
    return matmul(a, v[..., None])[..., 0]


def cholesky(gram: Float[Array, "*batch p p"]) -> tuple[Array, Array]:
    """The lower triangle with `L @ L.T = gram`, and its inverse; NaN if there is none."""
    if isinstance(gram, np.ndarray):
        try:
            upper = np.linalg.cholesky(gram, upper=True)
        except np.linalg.LinAlgError:
            return gram * np.nan, gram * np.nan
        return upper.mT, np.linalg.inv(upper).mT
    if 0 < gram.shape[-1] <= _WRITTEN_OUT:
        return _small_cholesky(gram)
    lower = lax.linalg.cholesky(gram, symmetrize_input=False)
    eye = jnp.broadcast_to(jnp.eye(gram.shape[-1], dtype=gram.dtype), gram.shape)
    return lower, lax.linalg.triangular_solve(lower, eye, left_side=True, lower=True)


def _small_cholesky(gram: Array) -> tuple[Array, Array]:
    """Entry by entry: a library would spend a launch and a pass on each of its steps."""
    p, zero = gram.shape[-1], jnp.zeros(gram.shape[:-2], gram.dtype)
    L, V = {}, {}
    for i in range(p):
        for j in range(i + 1):
            left = gram[..., i, j] - sum(L[i, k] * L[j, k] for k in range(j))
            if j == i:
                V[i, i] = 1 / jnp.sqrt(left)
            L[i, j] = left * V[j, j]
        for j in range(i):
            V[i, j] = -sum(L[i, k] * V[k, j] for k in range(j, i)) * V[i, i]
    lower, inverse = (
        jnp.stack([A.get(at, zero) for at in np.ndindex(p, p)], -1).reshape(gram.shape)
        for A in lax.optimization_barrier((L, V))
    )
    return lower, inverse


def inverse_cholesky(gram: Float[Array, "*batch p p"]) -> Float[Array, "*batch p p"]:
    """`inv(R)`, where `R` is upper triangular and `R.T @ R = gram`."""
    return cholesky(gram)[1].mT


def across[T](row_axes: tuple[Hashable, ...], values: T) -> T:
    """Inside `shard_map`, add the `values` of the devices that hold a dataset's rows."""
    return lax.psum(values, row_axes) if row_axes else values

"""Algebra on many small matrices.

In the engine the `k` datasets lie on the last axis, so that every step is a
whole-vector operation however few the columns. Results have the batch first.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.typing import DTypeLike

from jaxlm._runtime import control
from jaxlm._runtime.namespace import NUMPY_TYPES, namespace, nowhere

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


_SHORT_SUM = 10
# From this many values on, NumPy's loops cost more than calling them does.
_LARGE = 2048


def einsum(spec: str, *operands: Any) -> Any:
    """`einsum` at full precision: a GPU would use TF32 for float32."""
    if namespace(*operands) is np:
        return np.einsum(spec, *operands, optimize=max(a.size for a in operands) > _LARGE)
    return jnp.einsum(spec, *operands, precision=lax.Precision.HIGHEST)


def product(a: Float[Array, "i j k"], b: Float[Array, "j l k"]) -> Float[Array, "i l k"]:
    """The matrix product for each dataset."""
    if b.shape[1] == 1:
        return total(a * b[:, 0], 1)[:, None]
    return einsum("ijk,jlk->ilk", a, b)


def identity(m: int) -> Bool[Array, "m m 1"]:
    return _mask(m, "equal")


def _mask(m: int, relation: str) -> Bool[Array, "m m 1"]:
    """Where row and column are in `relation`. A small constant spares XLA a kernel."""
    index = np.arange(m)
    return getattr(np if m <= 64 else jnp, relation)(index[:, None, None], index[:, None])


def diagonal(a: Float[Array, "m m k"]) -> Float[Array, "m k"]:
    m = len(a)
    return lax.slice_in_dim(a.reshape(m * m, -1), 0, m * m, m + 1)


def batch_last(a: Array) -> Array:
    return jnp.moveaxis(a, 0, -1)


def batch_first(a: Array) -> Array:
    return jnp.moveaxis(a, -1, 0)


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


def unit_scale(size: Array, dtype: DTypeLike) -> Array:
    """The power of two, in the range of `dtype`, that takes each `size` to about 1."""
    info, own = np.finfo(dtype), np.finfo(size.dtype)
    exponent = jnp.frexp(size)[1].clip(info.minexp + 2, info.maxexp - 2)
    bits = (own.maxexp - 1 - exponent.astype(f"int{own.bits}")) << own.nmant
    return lax.bitcast_convert_type(bits, size.dtype)


def finite[T](arrays: T) -> T:
    """With zeros for NaN and infinity."""
    return jax.tree.map(lambda a: replace(~namespace(a).isfinite(a), 0, a), arrays)


def tally(flags: Array) -> Int[Array, ""]:
    """How many flags are true, in one kernel: XLA would compile a sum as a tree of them."""
    ones, zero = flags.astype(jnp.int32), np.int32(0)
    count, top = lax.reduce(
        (ones, ones),
        (zero, zero),
        lambda a, b: (lax.add(a[0], b[0]), lax.max(a[1], b[1])),
        range(ones.ndim),
    )
    return lax.max(count, top)


def anywhere(flags: Array) -> Bool[Array, ""]:
    return tally(flags) > 0


def if_any[T](flags: Array, yes: Callable[[], T], no: Callable[[], T]) -> T:
    """`yes()`, which suits every case; or if no flag is set, the cheaper `no()`."""
    if isinstance(flags, NUMPY_TYPES):
        return no() if nowhere(flags) else yes()
    return control.cond(_in_any_member(flags), yes, no)


# Plain `vmap` would run both branches.
_in_any_member = custom_vmap(anywhere)
_in_any_member.def_vmap(lambda _, __, flags: (_in_any_member(flags), False))


def total(a: Array, axis: int = 0) -> Array:
    """`a.sum(axis)`. A short sum is written out, so that XLA fuses it."""
    if isinstance(a, np.ndarray):
        return a.sum(axis)
    if not 0 < a.shape[axis] <= _SHORT_SUM:
        if jax.typeof(a).sharding.mesh.auto_axes:
            return a.sum(axis)  # The only kind that XLA can split over devices.
        # XLA hands a plain sum to a threaded library, which is slow to start.
        return lax.reduce(a, np.zeros((), a.dtype), lambda x, y: x - (-y), [axis])
    return functools.reduce(lax.add, lax.split(a, [1] * a.shape[axis], axis)).squeeze(axis)


def peak(a: Array, axis: int) -> Array:
    """The largest absolute value. XLA fuses a pair of reductions, but not a lone one."""
    size, zero = jnp.abs(a), np.zeros((), a.dtype)
    return lax.reduce(
        (size, size), (zero, zero), lambda x, y: tuple(map(lax.max, x, y)), [axis]
    )[0]


def row_sum(a: Float[Array, "*batch m"]) -> Float[Array, "*batch"]:
    """`total` of the last axis, with cheap derivatives."""
    if isinstance(a, np.ndarray):
        # NumPy's own sum is slow to start on each short row.
        short = a.size > _LARGE and a.shape[-1] < 64 and a.dtype.kind == "f"
        return np.einsum("...i->...", a) if short else np.add.reduce(a, -1)
    return total(a, a.ndim - 1) if 0 < a.shape[-1] <= _SHORT_SUM else a.sum(-1)


def dots(pairs: list[tuple[Array, Array]], axis: int = -1) -> list[Array]:
    """Inner products along an axis, all in one loop that reads each value once."""
    if not pairs:
        return []
    products = [lax.mul(a, b) for a, b in pairs]
    zeros, axis = [np.zeros((), products[0].dtype)] * len(pairs), axis % products[0].ndim
    return lax.reduce(products, zeros, lambda a, b: list(map(lax.add, a, b)), [axis])


def matmul(
    a: Float[Array, "*#batch i j"], b: Float[Array, "*#batch j l"]
) -> Float[Array, "*batch i l"]:
    """`a @ b`. A library call costs more than a short product does."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        if a.ndim > 2 and b.ndim <= a.ndim and math.prod(b.shape[:-2]) == 1:
            # One large product is much faster than many small ones.
            flat = a.reshape(math.prod(a.shape[:-1]), a.shape[-1]) @ b.reshape(b.shape[-2:])
            return flat.reshape(*a.shape[:-1], b.shape[-1])
        return a @ b
    rank = max(a.ndim, b.ndim)
    a, b = (lax.broadcast_to_rank(jnp.asarray(m), rank) for m in (a, b))
    if not 0 < a.shape[-1] <= _SHORT_SUM:
        return einsum("...ij,...jl->...il", a, b)
    pairs = zip(jnp.unstack(a, axis=-1), jnp.unstack(b, axis=-2), strict=True)
    return functools.reduce(jnp.add, (u[..., None] * v[..., None, :] for u, v in pairs))


def matvec(
    a: Float[Array, "*#batch i j"], v: Float[Array, "*#batch j"]
) -> Float[Array, "*batch i"]:
    if isinstance(a, np.ndarray) and isinstance(v, np.ndarray):
        if v.ndim == 1:
            return a @ v
        if a.ndim == 2 or (a.shape[-3] == 1 and v.shape[-2] > 1):
            # The vectors on the last batch axis share a matrix, so one product does.
            return matmul(v, (a if a.ndim == 2 else a[..., 0, :, :]).mT)
        if a.shape[-2] * a.shape[-1] <= 64:
            return np.einsum("...ij,...j->...i", a, v)
    return matmul(a, v[..., None])[..., 0]


def eliminate(
    matrix: Float[Array, "rows m k"],
    p: int,
    accept: Callable[[Int[Array, ""], Array, Array], Bool[Array, " k"]] | None = None,
) -> tuple[Float[Array, "rows m k"], Bool[Array, "m k"]]:
    """Gram-Schmidt on a Gram matrix: clear the first `p` columns from later ones.

    This is Cholesky's factorisation and the inversion of its factor in one loop.

    Args:
        matrix: A Gram matrix. Any rows below it undergo the same column operations.
        p: How many columns to use as pivots.
        accept: Given a column's index, its finished values and its pivot, whether
            to clear it from the later columns. By default, always.

    Returns:
        The matrix, whose diagonal holds the squared norm left of each column and
        whose upper triangle holds the multiples of the earlier columns that were
        added to it; and which columns were accepted.
    """
    height, m, k = matrix.shape
    rows, columns = np.arange(height)[:, None], np.arange(m)[:, None]

    def step(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        matrix, accepted = state

        def pivot() -> tuple[Array, Array, Array]:
            row = lax.dynamic_index_in_dim(matrix, j, 0, keepdims=False)
            column = lax.dynamic_index_in_dim(matrix, j, 1, keepdims=False)
            value = lax.dynamic_index_in_dim(row, j, 0, keepdims=False)
            return row, jnp.where(rows == j, 1, column), value

        use = columns > j
        if accept is not None:
            # Or XLA would judge again for each use, and for each row of it.
            judge = functools.partial(accept, j)
            ok = lax.optimization_barrier(judge(*lax.optimization_barrier(pivot()[1:])))
            accepted, use = jnp.where(columns == j, ok, accepted), use & ok

        def factors() -> tuple[Array, Array, Array]:
            row, column, value = pivot()
            factor = jnp.where(use, row / jnp.where(use, value, 1), 0)
            return column, factor, jnp.where(columns > j, -factor, row)

        # This lets XLA update the matrix in place.
        column, factor, row = lax.optimization_barrier(factors())
        matrix -= column[:, None] * factor
        return lax.dynamic_update_index_in_dim(matrix, row, j, 0), accepted

    return control.fori_loop(0, p, step, (matrix, jnp.broadcast_to(columns < p, (m, k))))


def unit_upper(a: Float[Array, "m m k"]) -> Float[Array, "m m k"]:
    """The upper triangle of `a`, with ones on the diagonal."""
    return jnp.where(_mask(len(a), "less"), a, identity(len(a)))


def inverse_cholesky(gram: Float[Array, "*batch p p"]) -> Float[Array, "*batch p p"]:
    """`inv(R)`, where `R` is upper triangular and `R.T @ R = gram`. Batch first."""
    lower = lax.linalg.cholesky(gram, symmetrize_input=False)
    eye = jnp.broadcast_to(jnp.eye(gram.shape[-1], dtype=gram.dtype), gram.shape)
    return lax.linalg.triangular_solve(lower, eye, left_side=True, lower=True).mT

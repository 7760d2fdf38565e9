"""Sums of the rows that share a label, in NumPy or JAX."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
import scipy

from jaxlm._runtime.namespace import namespace

if TYPE_CHECKING:
    from jaxtyping import Float, Int


def sum_by(
    codes: Int[Any, "*#batch n"],
    count: int,
    values: Float[Any, "*#batch n k"],
    weights: Float[Any, "*#batch n"] | None = None,
) -> Float[Any, "*batch count k"]:
    """The weighted sum of the `values` for each of the codes from 0 to below `count`."""
    if namespace(codes, values, weights) is not np:

        def one(codes: Any, values: Any) -> Any:
            return jnp.zeros((count, values.shape[-1]), values.dtype).at[codes].add(values)

        values = values if weights is None else values * weights[..., None]
        return jnp.vectorize(one, signature="(n),(n,k)->(count,k)")(codes, values)

    scales: Any = np.ones((), values.dtype) if weights is None else weights
    *batch, n = shape = np.broadcast_shapes(codes.shape, values.shape[:-1], scales.shape)
    size, k = math.prod(batch), values.shape[-1]
    codes = codes + count * np.arange(size).reshape(*batch, 1) if size != 1 else codes
    codes, scales = (np.broadcast_to(a, shape).ravel() for a in (codes, scales))
    values = np.broadcast_to(values, (*shape, k)).reshape(size * n, k)
    # A sparse matrix with one entry in each column is many times faster than `add.at`.
    parts = scales, codes, np.arange(size * n + 1, dtype=np.result_type(codes, np.int32))
    sums = scipy.sparse.csc_array(parts, (size * count, size * n)) @ values
    return sums.reshape(*batch, count, k)


def count_by(
    codes: Int[Any, "*#batch n"], count: int, flags: Any
) -> Int[Any, "*batch count"]:
    """How many of the `flags` are set for each code."""
    if namespace(codes, flags) is np and codes.ndim == flags.ndim == 1:
        return np.bincount(codes if flags.all() else codes[flags], minlength=count)
    return sum_by(codes, count, flags.astype(np.int32)[..., None])[..., 0]


def most_codes(codes: Any) -> int:
    """A bound on how many codes there are. Those of `n` rows are always below `n`."""
    return (
        int(codes.max(initial=0)) + 1 if isinstance(codes, np.ndarray) else codes.shape[-1]
    )

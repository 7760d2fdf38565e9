"""Choosing the precision of a call, and converting its arguments to that."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxlm._runtime.namespace import AnyArray, is_traced

# XLA's CPU runtime reads a NumPy array in place only if it starts on such a boundary.
_ALIGNMENT = 64


def working_dtype(
    *data: AnyArray, weights: AnyArray | None = None, others: object = None
) -> np.dtype:
    """float32 if some of the data are floats and all fit in it, or else float64.

    JAX's setting decides instead if the data all came through JAX, or if they or the
    call's `others` are traced.
    """
    arrays = data if weights is None else (*data, weights)
    voters = data if weights is None or not _is_float(weights) else arrays
    floats, wide, ours = False, False, False
    for a in voters:
        is_float, size = _is_float(a), a.dtype.itemsize
        floats, wide = floats or is_float, wide or size > (4 if is_float else 2)
        ours = ours or size == 8 or isinstance(a, np.ndarray)
    if floats and not wide:
        return np.dtype(np.float32)
    if ours and not is_traced(arrays, others):
        return np.dtype(np.float64)
    return jax.dtypes.canonicalize_dtype(np.float64)


def cast[T](arrays: T, dtype: DTypeLike) -> T:
    """NumPy arrays in this type. JAX arrays are cast by the function that gets them."""
    return jax.tree.map(
        lambda a: a.astype(dtype, copy=False) if isinstance(a, np.ndarray) else a, arrays
    )


def private(array: Any) -> Any:
    """A copy of a NumPy array: JAX may read it after the caller has changed it."""
    if not isinstance(array, np.ndarray):
        return array
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array that JAX can read without a copy."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def _is_float(array: AnyArray) -> bool:
    return array.dtype.kind == "f" or jnp.issubdtype(array.dtype, jnp.floating)

"""Choosing the precision of a call, and keeping float64 where JAX's setting would not."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxlm._inputs import packing, sharding
from jaxlm._inputs.arrays import AnyArray, is_traced

T = TypeVar("T")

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
    voters = [a for a in arrays if a is not weights or _is_float(a)] or arrays
    single = any(map(_is_float, voters)) and all(
        a.dtype.itemsize <= (4 if _is_float(a) else 2) for a in voters
    )
    if single:
        return np.dtype(np.float32)
    ours = any(isinstance(a, np.ndarray) or a.dtype.itemsize == 8 for a in voters)
    if ours and not is_traced(arrays, others):
        return np.dtype(np.float64)
    return jax.dtypes.canonicalize_dtype(np.float64)


def cast(array: AnyArray, dtype: DTypeLike) -> AnyArray:
    """A NumPy array as a private copy of this type. `run` casts JAX arrays itself.

    JAX computes in the background, so it must not read memory that the caller can change.
    """
    if not isinstance(array, np.ndarray):
        return array
    copy = aligned(array.shape, dtype)
    copy[...] = array
    return copy


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array that JAX can read without a copy."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def run(function: Callable[..., T], dtype: DTypeLike, /, *args: Any, **options: Any) -> T:
    """Call a compiled `function` whose arithmetic is in `dtype`.

    If that is float64 and JAX's setting is off, the results are NumPy arrays: JAX would
    round its own to float32 at the caller's next operation.
    """
    results = kept_on_device(dtype, function, *args, **options)
    return jax.tree.map(np.asarray, results) if _needs_scope(dtype, args) else results


def is_brief(dtype: DTypeLike, args: Any) -> bool:
    """Whether the results will be NumPy arrays, and the arguments are few numbers."""
    return (
        dtype == np.float64
        and not jax.config.read("jax_enable_x64")
        and packing.is_small(args)
    )


def run_brief(function: Callable[..., T], *args: Any, **options: Any) -> T:
    """`run` in float64, where `is_brief` holds and the work follows the arguments' size."""
    with jax.core.eval_context(), jax.enable_x64(True):
        return _frozen(packing.call(function, args, options))


def run_sized(
    function: Callable[..., T], dtype: DTypeLike, *args: Any, **options: Any
) -> T:
    """`run`, or `run_brief` where that applies."""
    if is_brief(dtype, args):
        return run_brief(function, *args, **options)
    return run(function, dtype, *args, **options)


def kept_on_device(
    dtype: DTypeLike, function: Callable[..., T], /, *args: Any, **options: Any
) -> T:
    """`run`, for results that only go on to another compiled step."""
    if not _needs_scope(dtype, args):
        return sharding.automatic(function, args, options)
    # The arguments are concrete, so the call can leave a trace that surrounds it.
    with jax.core.eval_context(), jax.enable_x64(True):
        try:
            return function(*args, **options)
        except jax.errors.UnexpectedTracerError as error:
            raise TypeError(
                "Your function closes over a traced value, but the data are float64 and "
                "`jax_enable_x64` is off. Turn it on, or pass the data as JAX arrays."
            ) from error


def remembered(
    result: Any, name: str, formula: Callable[..., T], *args: Any, **options: Any
) -> T:
    """`run` for an attribute of a frozen `result`, in the precision of its `coef`, once."""
    if f"_{name}" in vars(result):
        return vars(result)[f"_{name}"]
    value = run_sized(formula, result.coef.dtype, *args, **options)
    # A traced value must not outlive its trace.
    if not is_traced(value):
        remember(result, {name: value})
    return value


def remember(result: Any, attributes: dict[str, Any]) -> None:
    vars(result).update({f"_{name}": value for name, value in attributes.items()})


def call(
    function: Callable[..., T], dtype: DTypeLike, held: Any, *arrays: Any, **options: Any
) -> T:
    """`run` on what jaxlm already `held` and on the caller's `arrays`, after `cast`."""
    return run(function, dtype, held, *copies(arrays, dtype), **options)


def copies(arrays: T, dtype: DTypeLike) -> T:
    return jax.tree.map(lambda a: cast(a, dtype), arrays)


def on_host(function: Callable[..., T], *args: Any, **options: Any) -> T:
    """A step of an eager job: `run` with float64 at hand, to NumPy arrays."""
    if packing.is_small(args):
        return run_brief(function, *args, **options)
    return jax.tree.map(np.asarray, run(function, np.float64, *args, **options))


def deliver(results: T, dtype: DTypeLike) -> T:
    """NumPy results of an eager job, in the kind of array that `run` would give."""
    if dtype == np.float64 and not jax.config.read("jax_enable_x64"):
        return _frozen(results)
    return jax.device_put(results)


def _frozen(results: T) -> T:
    """Read-only, like JAX's own: a result's later statistics are computed from these."""
    for array in jax.tree.leaves(results):
        array.setflags(write=False)
    return results


def _needs_scope(dtype: DTypeLike, args: Any) -> bool:
    return dtype == np.float64 and not (
        jax.config.read("jax_enable_x64") or is_traced(args)
    )


def _is_float(array: AnyArray) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)

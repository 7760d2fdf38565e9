"""Calling compiled functions, and keeping float64 where JAX's setting would not."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxlm._runtime import brief, sharding
from jaxlm._runtime.namespace import is_traced


def run[T](
    function: Callable[..., T], dtype: DTypeLike, /, *args: Any, **options: Any
) -> T:
    """Call a compiled `function` of arrays, whose arithmetic is in `dtype`.

    If that is float64 and JAX's setting is off, the results are NumPy arrays: JAX would
    round its own to float32 at the caller's next operation.
    """
    if brief.applies(args):
        return brief.call(function, args, options, _gives_numpy(dtype))
    return run_long(function, dtype, *args, **options)


def run_long[T](
    function: Callable[..., T], dtype: DTypeLike, /, *args: Any, **options: Any
) -> T:
    """`run`, for work that may be long however few its arguments."""
    results = step(function, dtype, *args, **options)
    if _gives_numpy(dtype) and not is_traced(args):
        return jax.tree.map(np.asarray, results)
    return results


def step[T](
    function: Callable[..., T], dtype: DTypeLike, /, *args: Any, **options: Any
) -> T:
    """`run_long`, for results that only go on to another compiled function."""
    with scope(dtype, args):
        return sharding.automatic(function, args, options)


@contextlib.contextmanager
def scope(dtype: DTypeLike, args: Any) -> Iterator[None]:
    """In which JAX has `dtype` for a call on these arguments."""
    if not _gives_numpy(dtype) or is_traced(args):
        yield
        return
    with brief.scope(x64=True):
        try:
            yield
        except jax.errors.UnexpectedTracerError as error:
            raise TypeError(
                "Your function closes over a traced value, but the data are float64 and "
                "`jax_enable_x64` is off. Turn it on, or pass the data as JAX arrays."
            ) from error


def on_host[T](function: Callable[..., T], /, *args: Any, **options: Any) -> T:
    """A step of an eager job: `run` with float64 at hand, to NumPy arrays."""
    with jax.enable_x64(False):
        return run(function, np.float64, *args, **options)


def deliver[T](results: T, dtype: DTypeLike) -> T:
    """NumPy results of an eager job, in the kind of array that `run` would give."""
    if not _gives_numpy(dtype):
        return jax.device_put(results)
    # Read-only, like JAX's own: a result's later statistics are computed from these.
    for array in jax.tree.leaves(results):
        array.setflags(write=False)
    return results


def remembered[T](
    result: Any, name: str, formula: Callable[..., T], *args: Any, **options: Any
) -> T:
    """`run` for an attribute of a frozen `result`, in the precision of its `coef`, once."""
    if f"_{name}" in vars(result):
        return vars(result)[f"_{name}"]
    value = run(formula, result.coef.dtype, *args, **options)
    # A traced value must not outlive its trace.
    if not is_traced(value):
        remember(result, {name: value})
    return value


def remember(result: Any, attributes: dict[str, Any]) -> None:
    vars(result).update({f"_{name}": value for name, value in attributes.items()})


def _gives_numpy(dtype: DTypeLike) -> bool:
    return dtype == np.float64 and not jax.enable_x64.value

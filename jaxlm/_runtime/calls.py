"""The one way in which a public function is called: on NumPy, or else compiled.

Compiling takes far longer than a statistic does. So a function of concrete arrays in the
host's memory runs on NumPy, and JAX is kept for traces, accelerators and sharded arrays.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxlm._runtime import precision, sharding
from jaxlm._runtime.namespace import (
    NUMPY_TYPES,
    Tracer,
    is_traced,
    outside_traces,
    standard_promotion,
)

# A program holds about 200 memory maps, and a process that has 65,530 of them crashes.
_MOST_PROGRAMS = 64
_JITTED = type(jax.jit(abs))
_PLAIN = (*NUMPY_TYPES, int, float)


def run[T](
    function: Callable[..., T], dtype: DTypeLike, /, *args: Any, **options: Any
) -> T:
    """`function(*args, **options)`, with results as `deliver` gives them.

    Args:
        function: Written for the `namespace` of its arguments; or else under `jax.jit`,
            and then always compiled. Programs are kept by its identity, so it should not
            be a closure.
        dtype: The precision of its arithmetic.
        args: Trees of arrays.
        options: Hashable values, which are static in a compiled program.
    """
    if not isinstance(function, _JITTED):
        if _is_numpy(args):
            return deliver(_on_numpy(function, args, options), dtype)
        if runs_on_host(args):
            return deliver(_on_numpy(function, to_host(args), options), dtype, args)
    return run_compiled(function, dtype, *args, **options)


def run_compiled[T](
    function: Callable[..., T], dtype: DTypeLike, /, *args: Any, **options: Any
) -> T:
    """`run`, for a function that needs JAX, such as one that calls the user's own."""
    results = _compiled(function, dtype, args, options)
    if gives_numpy(dtype) and not is_traced(args):
        return jax.tree.map(np.asarray, results)
    return results


def step[T](
    function: Callable[..., T], dtype: DTypeLike, /, *args: Any, **options: Any
) -> T:
    """`run`, for results that only go on to another step: they stay as they come."""
    if not isinstance(function, _JITTED) and runs_on_host(args):
        return _on_numpy(function, to_host(args), options)
    return _compiled(function, dtype, args, options)


def on_host[T](function: Callable[..., T], /, *args: Any, **options: Any) -> T:
    """A step of an eager job: `run` with float64 at hand, to NumPy arrays."""
    return to_host(step(function, np.float64, *args, **options))


def runs_on_host(*trees: object) -> bool:
    """Whether every array is NumPy's, or a concrete JAX array on a single CPU device."""
    for a in jax.tree.leaves(trees):
        if not isinstance(a, _PLAIN) and isinstance(a, Array):
            if isinstance(a, Tracer) or sharding.sharding_of(a):
                return False
            if [device.platform for device in a.devices()] != ["cpu"]:
                return False
    return True


def to_host[T](tree: T) -> T:
    """With NumPy arrays for JAX arrays. Those on a CPU are viewed, not copied."""

    def view(a: Any) -> Any:
        # NumPy has no type for a random key.
        is_numeric = isinstance(a, Array) and isinstance(a.dtype, np.dtype)
        return np.asarray(a) if is_numeric else a

    with jax.transfer_guard_device_to_host("allow"):
        return jax.tree.map(view, tree)


def deliver[T](results: T, dtype: DTypeLike, data: object = None) -> T:
    """NumPy `results` as the caller gets them: JAX arrays, on the device of the `data`.

    If `dtype` is float64 and JAX's setting is off, they stay NumPy arrays: JAX would round
    its own to float32 at the caller's next operation.
    """
    if gives_numpy(dtype):
        if isinstance(results, NUMPY_TYPES):
            return _read_only(results)
        leaves, tree = jax.tree.flatten(results)
        return tree.unflatten(map(_read_only, leaves))
    _check_process()
    arrays = [a for a in jax.tree.leaves(data) if isinstance(a, Array)]
    first = max(arrays, key=lambda a: a.committed, default=None)
    with outside_traces():
        if first is None:
            return jax.device_put(results)
        (device,) = first.devices()
        if first.committed:
            return jax.device_put(results, device)
        with jax.default_device(device):
            return jax.device_put(results)


def gives_numpy(dtype: DTypeLike) -> bool:
    """Whether results in this precision are NumPy arrays, outside a trace."""
    return dtype == np.float64 and not jax.enable_x64.value


@contextlib.contextmanager
def scope(dtype: DTypeLike, args: Any) -> Iterator[None]:
    """In which JAX has `dtype` for a call on these arguments."""
    if not gives_numpy(dtype) or is_traced(args):
        yield
        return
    # Concrete arguments can leave a trace that surrounds the call.
    with outside_traces(), jax.enable_x64(True):
        try:
            yield
        except jax.errors.UnexpectedTracerError as error:
            raise TypeError(
                "Your function closes over a traced value, but the data are float64 and "
                "`jax_enable_x64` is off. Turn it on, or pass the data as JAX arrays."
            ) from error


def cached[T](
    result: Any,
    name: str,
    formula: Callable[..., T],
    dtype: DTypeLike,
    /,
    *args: Any,
    **options: Any,
) -> T:
    """`run`, once, for an attribute of a frozen `result`."""
    known, name = vars(result), f"_{name}"
    if name in known:
        return known[name]
    value = run(formula, dtype, *args, **options)
    # A traced value must not outlive its trace.
    if not is_traced(value):
        known[name] = value
    return value


def _check_process() -> None:
    """JAX's threads do not survive a fork, so a child would wait for them for ever."""
    if _first_user() != os.getpid():
        raise RuntimeError(
            "This process is a fork of one that had used JAX, which would hang here. Start "
            'workers with `multiprocessing.get_context("spawn")`, or fit a batch instead.'
        )


_first_user = functools.cache(os.getpid)


def _is_numpy(args: Any) -> bool:
    for leaf in jax.tree.leaves(args):  # noqa: SIM110 (a generator takes twice as long)
        if not isinstance(leaf, _PLAIN):
            return False
    return True


# NaN and infinity are results here, as they are in JAX, and no cause for a warning.
@np.errstate(all="ignore")
def _on_numpy[T](function: Callable[..., T], args: Any, options: dict[str, Any]) -> T:
    return function(*args, **options)


def _read_only(value: Any) -> Any:
    """Like JAX's own arrays: a result's later statistics are computed from these."""
    array = np.asarray(value)
    array.flags.writeable = False
    return array


def _compiled(
    function: Callable[..., Any], dtype: DTypeLike, args: Any, options: dict[str, Any]
) -> Any:
    _check_process()
    leaves, tree = jax.tree.flatten(args)
    types = tree, *((np.shape(a), getattr(a, "dtype", None)) for a in leaves)
    program = _program(function, tuple(options.items()), sharding.explicit(leaves), types)
    # Arguments such as `level` are on the host even when the data are not.
    uploads = jax.transfer_guard_host_to_device("allow")
    with scope(dtype, args), standard_promotion(), uploads:
        return program(*tree.unflatten(map(precision.private, leaves)))


@functools.lru_cache(_MOST_PROGRAMS)
def _program(
    function: Callable[..., Any],
    options: tuple[tuple[str, Any], ...],
    layout: sharding.Explicit | None,
    types: object,
) -> Callable[..., Any]:
    """A new jitted function for each of the `types`. JAX frees its program with it."""

    def program(*args: Any) -> Any:
        bound = functools.partial(function, **dict(options))
        return layout.automatic(bound, args) if layout else bound(*args)

    program.__name__ = getattr(function, "__name__", "program")
    return jax.jit(program)

"""Calls on so few numbers that all their cost is in compiling and starting them."""

import contextlib
import functools
import itertools
import operator
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

MOST_VALUES = 4096
_WATCH_SECONDS = 1.5e-4
_MOST_RESULTS = 16 * MOST_VALUES

# On fewer words, a program without LLVM's optimiser runs only microseconds longer. It
# compiles a third sooner.
_WORTH_OPTIMISING = 512
_MARKS = {"xla_cpu_small_call": "true", "inlineable": "false"}
# A program that is one kernel cannot call these, or XLA's library of products.
_LIBRARY_CALLS = re.compile(r"stablehlo\.(custom_call|sort|scatter)")
_NO_LIBRARY = {"xla_cpu_experimental_ynn_fusion_type": ""}
# A program that is compiled ahead would not follow these.
_SETTINGS = operator.attrgetter(
    "jax_disable_jit", "jax_debug_nans", "jax_debug_infs", "jax_default_device"
)

_Types = tuple[tuple[tuple[int, ...], np.dtype], ...]

_fused: set[Any] = set()


def one_kernel[F](function: F) -> F:
    """Compile its brief calls as one kernel: a hundred keep XLA's threads waking.

    XLA does that by itself only for small loops, so test each use on every JAX.
    """
    _fused.add(function)
    return function


def applies(args: Any) -> bool:
    """Whether the arguments are few numbers that may go to any CPU."""
    size = 0
    for a in jax.tree.leaves(args):
        if not isinstance(a, np.ndarray | np.generic) and not _is_uncommitted(a):
            return False
        size += a.size
    on_cpu = size <= MOST_VALUES and jax.default_backend() == "cpu"
    usual = not any(_SETTINGS(jax.config))
    return on_cpu and usual and jax.sharding.get_abstract_mesh().empty


def call(
    function: Callable[..., Any], args: Any, options: dict[str, Any], to_numpy: bool
) -> Any:
    """`function(*args, **options)`; if `to_numpy`, with float64 at hand."""
    leaves, tree = jax.tree.flatten(args)
    types = tuple([(a.shape, a.dtype) for a in leaves])
    x64 = to_numpy or jax.enable_x64.value
    return _program(function, tuple(options.items()), tree, types, to_numpy, x64)(leaves)


@functools.lru_cache(512)
def _program(
    function: Callable[..., Any],
    options: tuple[Any, ...],
    tree: Any,
    types: _Types,
    to_numpy: bool,
    x64: bool,
) -> Callable[[list[Any]], Any]:
    """A function of the arguments' leaves."""
    bound = jax.jit(lambda leaves: function(*tree.unflatten(leaves), **dict(options)))
    shapes = list(itertools.starmap(jax.ShapeDtypeStruct, types))
    with scope(x64):
        results = jax.eval_shape(bound, shapes)
        if sum(a.size for a in jax.tree.leaves(results)) <= _MOST_RESULTS:
            fuse = function in _fused
            return (
                _packed(bound, shapes, results, fuse)
                if to_numpy
                else _compile(bound, shapes, fuse)
            )

    def long(leaves: list[Any]) -> Any:
        with scope(x64):
            return jax.tree.map(np.asarray, bound(leaves)) if to_numpy else bound(leaves)

    return long


@contextlib.contextmanager
def scope(x64: bool) -> Iterator[None]:
    """For a call on concrete arguments, which can leave a trace that surrounds it."""
    with jax.core.eval_context(), jax.enable_x64(x64):
        yield


def _packed(
    function: Callable[[Any], Any], shapes: list[Any], results: Any, fuse: bool
) -> Any:
    """With one array passed each way: float64, which holds the integers exactly.

    It travels as halves of 32 bits, which JAX leaves alone whatever its setting.
    """
    results, tree = jax.tree.flatten(results)
    given, taken = _places(shapes), _places(results)

    def inner(halves: Array) -> Array:
        values = halves.view(np.float64)
        leaves = [
            values[at : at + a.size].reshape(a.shape).astype(a.dtype) for at, a in given
        ]
        flat = [a.ravel() for a in jax.tree.leaves(function(leaves))]
        return jnp.concatenate(flat, dtype=np.float64).view(np.uint32)

    size = sum(a.size for a in shapes)
    program = _compile(inner, jax.ShapeDtypeStruct((2 * size,), np.uint32), fuse)
    spans = [(a.shape, 8 * at) for at, a in taken]
    others = [(i, a.dtype) for i, a in enumerate(results) if a.dtype != np.float64]

    def outer(leaves: list[Any]) -> Any:
        values = np.concatenate(leaves, axis=None, dtype=np.float64)
        memory = np.asarray(_awaited(program(values.view(np.uint32)))).tobytes()
        arrays = [np.ndarray(shape, np.float64, memory, at) for shape, at in spans]
        for i, dtype in others:
            arrays[i] = arrays[i].astype(dtype)
            arrays[i].setflags(write=False)
        return tree.unflatten(arrays)

    return outer


def _awaited(array: Any) -> Array:
    """Watch for a moment first: a thread that sleeps takes longer than this to wake."""
    end = time.perf_counter() + _WATCH_SECONDS
    while not array.is_ready() and time.perf_counter() < end:
        pass
    return array


def _places(arrays: list[Any]) -> list[tuple[int, Any]]:
    starts = itertools.accumulate((a.size for a in arrays), initial=0)
    return list(zip(starts, arrays, strict=False))


def _compile(
    function: Callable[[Any], Any], shapes: Any, fuse: bool
) -> Callable[[Any], Any]:
    sizes = [a.size for a in jax.tree.leaves(shapes)]
    level = {"xla_backend_optimization_level": int(sum(sizes) > _WORTH_OPTIMISING)}
    function = jax.jit(function)

    @jax.jit
    def kernel(arrays: Any) -> tuple[Any, Array]:
        # Before JAX 0.12, an argument that the kernel does not read aborts the process.
        firsts = [a.ravel()[0].astype(np.float32) for a in jax.tree.leaves(arrays)]
        return function(arrays), jnp.stack(firsts)

    if fuse and all(sizes):
        whole = jax.jit(lambda a: set_xla_metadata(kernel(a), **_MARKS)).lower(shapes)
        if not _LIBRARY_CALLS.search(whole.as_text()):
            # The marks and the option are experimental, so another XLA may refuse them.
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                program = whole.compile(level | _NO_LIBRARY)
                return lambda arrays: program(arrays)[0]
    return function.lower(shapes).compile(level)


def _is_uncommitted(array: Any) -> bool:
    concrete = isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)
    return concrete and not array.committed and isinstance(array.dtype, np.dtype)

"""Calls on so few numbers that all their cost is in compiling and starting them."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

MOST_VALUES = 4096

# Without LLVM's optimiser, a program compiles a third sooner and runs microseconds longer.
_UNOPTIMISED = {"xla_backend_optimization_level": 0}
# A program that is one kernel cannot call these, or XLA's library of products.
_LIBRARY_CALLS = re.compile(r"stablehlo\.(custom_call|sort|scatter)")
_NO_LIBRARY = {"xla_cpu_experimental_ynn_fusion_type": ""}

_Types = tuple[tuple[tuple[int, ...], np.dtype], ...]


def applies(args: Any) -> bool:
    """Whether the arguments are few numbers that may go to any CPU."""
    size = 0
    for a in jax.tree.leaves(args):
        if not isinstance(a, np.ndarray | np.generic) and not _is_uncommitted(a):
            return False
        size += a.size
    on_cpu = size <= MOST_VALUES and jax.default_backend() == "cpu"
    return on_cpu and jax.sharding.get_abstract_mesh().empty


def call(
    function: Callable[..., Any], args: Any, options: dict[str, Any], to_numpy: bool
) -> Any:
    """`function(*args, **options)`; if `to_numpy`, with float64 at hand."""
    leaves, tree = jax.tree.flatten(args)
    types = tuple([(a.shape, a.dtype) for a in leaves])
    x64 = to_numpy or jax.config.read("jax_enable_x64")
    # The arguments are concrete, so the call can leave a trace that surrounds it.
    with jax.core.eval_context(), jax.enable_x64(x64):
        program = _program(function, tuple(options.items()), tree, types, to_numpy, x64)
        return program(leaves)


class _Packing(NamedTuple):
    """The arrays of a tree, end to end as float64, which holds their integers exactly."""

    tree: Any
    places: list[tuple[slice, tuple[int, ...], np.dtype]]

    @classmethod
    def of(cls, tree: Any, types: _Types) -> "_Packing":
        ends = itertools.accumulate((math.prod(shape) for shape, _ in types), initial=0)
        spans = itertools.starmap(slice, itertools.pairwise(ends))
        return cls(tree, [(at, *kind) for at, kind in zip(spans, types, strict=True)])

    def open(self, values: Any) -> Any:
        return self.tree.unflatten(
            [_as(values[at].reshape(shape), dtype) for at, shape, dtype in self.places]
        )


@functools.lru_cache(512)
def _program(
    function: Callable[..., Any],
    options: tuple[Any, ...],
    tree: Any,
    types: _Types,
    to_numpy: bool,
    x64: bool,
) -> Callable[[list[Any]], Any]:
    """A function of the arguments' leaves. For NumPy results, one array goes each way."""
    bound = jax.jit(lambda args: function(*args, **dict(options)))
    shapes = tree.unflatten(itertools.starmap(jax.ShapeDtypeStruct, types))
    results, structure = jax.tree.flatten(jax.eval_shape(bound, shapes))
    small = sum(a.size for a in results) <= 16 * MOST_VALUES
    if not small or not to_numpy:
        program = _compile(bound, shapes) if small else bound
        deliver = functools.partial(jax.tree.map, np.asarray) if to_numpy else lambda a: a
        return lambda leaves: deliver(program(tree.unflatten(leaves)))

    given = _Packing.of(tree, types)
    taken = _Packing.of(structure, tuple((a.shape, a.dtype) for a in results))
    packed = _compile(
        lambda values: _pack(jax.tree.leaves(bound(given.open(values))), jnp),
        jax.ShapeDtypeStruct((given.places[-1][0].stop,), np.float64),
    )
    return lambda leaves: taken.open(np.asarray(packed(_pack(leaves, np))))


def _compile(function: Callable[[Any], Any], shapes: Any) -> Callable[[Any], Any]:
    """As one kernel where XLA can: a hundred small ones keep its threads waking."""
    function = jax.jit(function)
    marks = {"xla_cpu_small_call": "true", "inlineable": "false"}
    whole = jax.jit(lambda a: set_xla_metadata(function(a), **marks)).lower(shapes)
    if not _LIBRARY_CALLS.search(whole.as_text()):
        # The marks and the option are experimental, so another XLA may refuse them.
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            return whole.compile(_UNOPTIMISED | _NO_LIBRARY)
    return function.lower(shapes).compile(_UNOPTIMISED)


def _pack(leaves: list[Any], xp: Any) -> Any:
    return xp.concatenate([xp.asarray(a).ravel() for a in leaves], dtype=np.float64)


def _as(array: Any, dtype: np.dtype) -> Any:
    """Read-only, like the values that it was cut from."""
    if array.dtype != dtype and isinstance(array := array.astype(dtype), np.ndarray):
        array.setflags(write=False)
    return array


def _is_uncommitted(array: Any) -> bool:
    concrete = isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)
    return concrete and not array.committed and isinstance(array.dtype, np.dtype)

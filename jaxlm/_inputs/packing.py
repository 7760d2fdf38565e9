"""Calls on so few numbers that compiling, and passing each array, are all their cost."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_MOST_VALUES = 4096


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Packed:
    """The arrays of a tree, end to end as float64, which holds their integers exactly."""

    values: Any
    tree: Any = dataclasses.field(metadata={"static": True})
    types: tuple[Any, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, leaves: list[Any], tree: Any, xp: Any) -> "_Packed":
        values = xp.concatenate([a.ravel() for a in leaves], dtype=np.float64)
        return cls(values, tree, tuple([(a.shape, a.dtype) for a in leaves]))

    def open(self, values: Any) -> Any:
        places = _places(self.types)
        return self.tree.unflatten(
            [values[at].reshape(shape).astype(kind) for at, shape, kind in places]
        )


def is_small(args: Any) -> bool:
    leaves = jax.tree.leaves(args)
    on_host = all(isinstance(a, np.ndarray | np.generic) for a in leaves)
    return (
        on_host
        and sum(a.size for a in leaves) <= _MOST_VALUES
        and jax.default_backend() == "cpu"
    )


def call(function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    """NumPy results, with one array passed each way. Needs `jax_enable_x64`."""
    results = _compiled(
        _Packed.of(*jax.tree.flatten(args), np), function, tuple(options.items())
    )
    return results.open(np.asarray(results.values))


def _unpacked_call(args: _Packed, function: Callable[..., Any], options: Any) -> _Packed:
    results: Array = function(*args.open(args.values), **dict(options))
    return _Packed.of(*jax.tree.flatten(results), jnp)


# Without LLVM's optimiser, this compiles a third sooner and runs microseconds longer.
_compiled = jax.jit(
    _unpacked_call,
    static_argnums=(1, 2),
    compiler_options={"xla_backend_optimization_level": 0},
)


@functools.lru_cache(1024)
def _places(types: tuple[Any, ...]) -> list[tuple[slice, Any, Any]]:
    ends = itertools.accumulate((math.prod(shape) for shape, _ in types), initial=0)
    return [
        (slice(*at), *kind)
        for at, kind in zip(itertools.pairwise(ends), types, strict=True)
    ]

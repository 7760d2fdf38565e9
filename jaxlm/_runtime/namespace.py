"""Writing a formula once, for NumPy arrays and for JAX arrays.

Such a formula never updates an array in place (`a += b`), which NumPy would do to the
caller's array. It casts counts to floats itself, or NumPy would widen float32.
"""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax
from jax.core import Tracer, eval_context

type AnyArray = Array | np.ndarray

NUMPY_TYPES = (np.ndarray, np.generic)
_NOT_JAX = (*NUMPY_TYPES, float, int, type(None))


def namespace(*trees: object) -> Any:
    """`jax.numpy` if any array in `trees` is a JAX array, traced or not. Else `numpy`."""
    return jnp if _holds(trees, Array) else np


def special(xp: Any) -> Any:
    """The special functions that go with a namespace. Both are slow to import."""
    return scipy.special if xp is np else importlib.import_module("jax.scipy.special")


def is_traced(*trees: object) -> bool:
    """Whether any array in `trees` is known only by its shape."""
    return _holds(trees, Tracer)


def outside_traces() -> contextlib.AbstractContextManager[Any]:
    """In which concrete arrays give concrete results, even inside the caller's `jit`."""
    return eval_context()


def stop_gradient[T](tree: T) -> T:
    """`lax.stop_gradient`, which leaves concrete arrays as they are."""
    return lax.stop_gradient(tree) if is_traced(tree) else tree


def nowhere(flags: Any) -> bool:
    """Whether no flag is set, so that work can be skipped. Never true of a JAX array."""
    if isinstance(flags, np.ndarray):
        return not np.count_nonzero(flags)
    return isinstance(flags, (np.bool_, bool)) and not flags


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """NumPy's broadcasting and JAX's usual mixing of types, whatever the caller has set.

    Every call of a public function is traced in it. A rule for derivatives or batching may
    be traced after that call has returned, so it needs this as its own decorator.
    """
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def _holds(trees: tuple[object, ...], kind: type) -> bool:
    for tree in trees:
        if not isinstance(tree, _NOT_JAX):
            for leaf in jax.tree.leaves(tree):
                if not isinstance(leaf, _NOT_JAX) and isinstance(leaf, kind):
                    return True
    return False

"""Writing a formula once, for NumPy arrays and for JAX arrays."""

from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

type AnyArray = Array | np.ndarray


def namespace(*trees: object) -> Any:
    """`jax.numpy` if any array in `trees` is a JAX array, traced or not. Else `numpy`."""
    return jnp if any(isinstance(leaf, Array) for leaf in jax.tree.leaves(trees)) else np


def is_traced(*trees: object) -> bool:
    """Whether any array in `trees` is known only by its shape."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def stop_gradient[T](tree: T) -> T:
    """`lax.stop_gradient`, which leaves concrete arrays as they are."""
    return lax.stop_gradient(tree) if is_traced(tree) else tree

"""Mapping a function of one dataset over batch axes that broadcast."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm._runtime.namespace import namespace


def over_batch[T](
    function: Callable[..., T], arrays: Sequence[Any], ranks: Sequence[int]
) -> T:
    """Map `function` over all but the last `ranks` axes of `arrays`."""
    shapes = [a.shape[: a.ndim - rank] for a, rank in zip(arrays, ranks, strict=True)]
    batch = np.broadcast_shapes(*shapes)
    if not batch:
        return function(*arrays)

    if namespace(arrays) is np and 0 not in batch:
        pairs = zip(arrays, shapes, strict=True)
        whole = [np.broadcast_to(a, batch + a.shape[len(shape) :]) for a, shape in pairs]
        each = [function(*(a[index] for a in whole)) for index in np.ndindex(batch)]
        return jax.tree.map(lambda *a: np.reshape(a, batch + np.shape(a[0])), *each)

    def flatten(a: Array, shape: tuple[int, ...]) -> Array:
        core = a.shape[len(shape) :]
        if math.prod(shape) == 1:
            return a.reshape(core)
        return jnp.broadcast_to(a, batch + core).reshape(math.prod(batch), *core)

    axes = [None if math.prod(shape) == 1 else 0 for shape in shapes]
    mapped = jax.vmap(function, axes, axis_size=math.prod(batch))
    results = mapped(*map(flatten, arrays, shapes))
    return jax.tree.map(lambda a: a.reshape(batch + a.shape[1:]), results)

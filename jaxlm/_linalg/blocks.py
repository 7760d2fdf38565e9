"""Evaluating a formula for a large batch one cache-sized block at a time."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._linalg import tuning
from jaxlm._linalg.grafts import graft
from jaxlm._linalg.loops import in_blocks


def blockwise[T](
    function: Callable[..., T],
    arguments: tuple[Any, ...],
    batch: tuple[int, ...],
    cost: int,
) -> T:
    """`function(*arguments)`, without temporaries as large as the batch.

    Args:
        function: Treats each member alone. Its results start with the whole `batch`.
        arguments: Arrays that start with axes that broadcast to `batch`.
        batch: Its longest axis is the one that is cut.
        cost: The bytes that a member takes in the largest temporary.
    """
    budget, members = tuning.default().block_bytes, math.prod(batch)
    # Slices of a sharded batch would travel between the devices.
    if (
        members < 2
        or members * cost <= budget
        or jax.sharding.get_abstract_mesh().auto_axes
    ):
        return function(*arguments)
    axis = batch.index(max(batch))
    fixed = lax.stop_gradient(arguments)

    def block(start: Array, size: int) -> T:
        def cut(a: Array) -> Array:
            return (
                a if a.shape[axis] == 1 else lax.dynamic_slice_in_dim(a, start, size, axis)
            )

        return function(*jax.tree.map(cut, fixed))

    values = in_blocks(block, batch[axis], budget * batch[axis] // (members * cost), axis)
    # The transpose of each slice would be as large as the batch, so derivatives go round.
    return jax.tree.map(
        lambda value, whole: (
            graft(value, whole) if jnp.issubdtype(value.dtype, jnp.floating) else value
        ),
        values,
        function(*arguments),
    )

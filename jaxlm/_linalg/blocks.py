"""Evaluating a formula for a large batch one cache-sized block at a time."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlm._linalg.surrogates import with_derivatives_of
from jaxlm._runtime import control, threads
from jaxlm._runtime.namespace import namespace

# A temporary of this size stays in a CPU's cache, and its memory is reused. One as large as
# the data would cost more in page faults than the arithmetic does.
CACHE_BYTES = 1 << 20
# On an accelerator, blocks serve only to bound the memory.
ACCELERATOR_BYTES = 512 << 20


def even_split(total: int, most: int) -> tuple[int, int]:
    """Count and size of the fewest equal pieces, at most `most`, that cover `total`."""
    count = max(-(-total // max(most, 1)), 1)
    return count, -(-total // count)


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
    members = math.prod(batch)
    total = members * cost
    # The size is symbolic in a program that is exported for any shape.
    if not isinstance(total, int) or members < 2 or total <= CACHE_BYTES:
        return function(*arguments)
    axis = batch.index(max(batch))
    length = batch[axis]
    if namespace(arguments) is np:
        return _on_numpy(function, arguments, axis, length, CACHE_BYTES * length // total)
    # Slices of a sharded batch would travel between the devices.
    if jax.sharding.get_abstract_mesh().auto_axes:
        return function(*arguments)

    def within(budget: int) -> Callable[[Any], T]:
        most = budget * length // total
        return lambda fixed: in_a_loop(function, fixed, axis, length, most)

    values = lax.platform_dependent(
        lax.stop_gradient(arguments),
        cpu=within(3 * CACHE_BYTES),
        default=within(ACCELERATOR_BYTES),
    )
    # The transpose of each slice would be as large as the batch, so derivatives go round.
    return jax.tree.map(
        lambda value, whole: (
            with_derivatives_of(value, whole)
            if jnp.issubdtype(value.dtype, jnp.floating)
            else value
        ),
        values,
        function(*arguments),
    )


def _on_numpy[T](
    function: Callable[..., T], arguments: Any, axis: int, length: int, most: int
) -> T:
    _, size = even_split(length, most)
    leaves, tree = jax.tree.flatten(arguments)
    whole: Any = None

    @np.errstate(all="ignore")
    def block(start: int) -> None:
        nonlocal whole
        at = (*[slice(None)] * axis, slice(start, start + size))
        part = function(*tree.unflatten(a if a.shape[axis] == 1 else a[at] for a in leaves))
        if whole is None:
            whole = _allocate(np.empty, part, axis, length)
        for target, values in zip(*map(jax.tree.leaves, (whole, part)), strict=True):
            target[at] = values

    block(0)
    threads.share(block, range(size, length, size))
    return whole


def in_a_loop[T](
    function: Callable[..., T], arguments: Any, axis: int, length: int, most: int
) -> T:
    """`function` of JAX arrays, for at `most` so many of the `length` on `axis` at once."""
    count, size = even_split(length, most)
    if count == 1:
        return function(*arguments)

    @jax.jit
    def block(start: Array) -> T:
        def cut(a: Array) -> Array:
            shared = a.shape[axis] == 1
            return a if shared else lax.dynamic_slice_in_dim(a, start, size, axis)

        return function(*jax.tree.map(cut, arguments))

    def step(i: Array, whole: T) -> T:
        # The last block overlaps the one before, so that all have one size.
        start = jnp.minimum(i * size, length - size).astype(np.int32)
        return jax.tree.map(
            lambda a, part: lax.dynamic_update_slice_in_dim(a, part, start, axis),
            whole,
            block(start),
        )

    whole = _allocate(jnp.zeros, jax.eval_shape(block, np.int32(0)), axis, length)
    return control.fori_loop(0, count, step, whole)


def _allocate(new: Callable[..., Any], part: Any, axis: int, length: int) -> Any:
    return jax.tree.map(
        lambda a: new((*a.shape[:axis], length, *a.shape[axis + 1 :]), a.dtype), part
    )

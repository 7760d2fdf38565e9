"""Compiled loops that keep temporaries small."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlm._linalg.small import tally
from jaxlm._runtime import control

type _Progress[S, T] = tuple[Array, Array, Array, Array, S, T]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_split(total: int, most: int) -> tuple[int, int]:
    """Count and size of the fewest equal pieces, at most `most`, that cover `total`."""
    count = ceil_div(total, max(most, 1))
    return count, ceil_div(total, count)


def accumulate[T](term: Callable[[Array], T], steps: int, merge: Callable[[T, T], T]) -> T:
    """Merge `term(0)` to `term(steps - 1)`, starting from zeros."""
    if steps == 1:
        return term(jnp.int32(0))
    term = jax.jit(term)  # Traced once, for its shapes and for the loop.
    shapes = jax.eval_shape(term, jnp.int32(0))
    zeros = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), shapes)
    return control.fori_loop(
        jnp.int32(0), jnp.int32(steps), lambda i, sum: merge(sum, term(i)), zeros
    )


def in_blocks[T](block: Callable[[Array, int], T], total: int, most: int, axis: int) -> T:
    """Join `block(start, size)` along `axis`, over blocks that cover `total` items.

    The last block overlaps the one before, so that all have one size.
    """
    count, size = even_split(total, most)
    if count == 1:
        return block(jnp.int32(0), size)
    compute = jax.jit(lambda start: block(start, size))

    def allocate(part: jax.ShapeDtypeStruct) -> Array:
        shape = (*part.shape[:axis], total, *part.shape[axis + 1 :])
        return jnp.zeros(shape, part.dtype)

    def step(i: Array, whole: T) -> T:
        start = jnp.minimum(i * size, total - size)
        return jax.tree.map(
            lambda a, part: lax.dynamic_update_slice_in_dim(a, part, start, axis),
            whole,
            compute(start),
        )

    whole = jax.tree.map(allocate, jax.eval_shape(compute, jnp.int32(0)))
    return control.fori_loop(jnp.int32(0), jnp.int32(count), step, whole)


def easy_first[S, T](
    block: Callable[[Array, S, Array], tuple[T, Array, S]],
    total: int,
    size: int,
    hint: S,
    attempts: int,
) -> T:
    """Join the results for `total` items, taken in blocks, with the hard ones last.

    The items that a block leaves unfinished are gathered into blocks of their own,
    so their cost follows their number, and `block` is compiled only once.

    Args:
        block: Takes the indices of `size` items, a hint and the number of the attempt:
            0 on the first round, if there is more than one block, then 1 and up.
            Returns their results, which of them are unfinished, and the hint for
            the next attempt.
        total: How many items there are.
        size: How many make a block.
        hint: Any value of the hint's shape.
        attempts: The number of the last attempt.
    """
    block = jax.jit(block)
    positions = np.arange(size, dtype=np.int32)
    # The items to do are `queue[head:tail]`: first all, then those left unfinished.
    alone = size == total
    queue = jnp.arange(total if alone else 2 * total + 2 * size, dtype=jnp.int32)

    def work(state: _Progress[S, T]) -> _Progress[S, T]:
        queue, head, tail, retries, hint, whole = state
        first_round = (head < total) & (not alone)
        end = jnp.minimum(head + size, jnp.where(first_round, total, tail))
        # A short block is filled with earlier items, which get the same result again.
        index = queue if alone else lax.dynamic_slice_in_dim(queue, end - size, size)
        attempt = jnp.where(first_round, 0, retries + 1)
        result, unfinished, hint = block(index, hint, attempt)
        count = tally(unfinished)
        again = ~first_round & (attempt < attempts) & (count > 0)
        if not alone:
            left = lax.sort(jnp.where(unfinished, index, total), is_stable=False)
            queue = lax.dynamic_update_slice_in_dim(queue, left, tail, 0)
            tail += jnp.where(first_round, count, 0)
            result = jax.tree.map(
                lambda a, part: a.at[index].set(part, mode="promise_in_bounds"),
                whole,
                result,
            )
        return (
            queue,
            jnp.where(again, head, end),
            tail,
            jnp.where(again, attempt, 0),
            hint,
            result,
        )

    shapes = jax.eval_shape(block, positions, hint, jnp.int32(0))[0]
    whole = jax.tree.map(lambda s: jnp.zeros((total, *s.shape[1:]), s.dtype), shapes)
    start = queue, jnp.int32(0), jnp.int32(total), jnp.int32(0), hint, whole
    return control.while_loop(lambda state: state[1] < state[2], work, start)[-1]

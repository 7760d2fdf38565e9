"""Compiled loops that keep temporaries small."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlm._numerics.small import anywhere

S = TypeVar("S")
T = TypeVar("T")


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_split(total: int, most: int) -> tuple[int, int]:
    """Count and size of the fewest equal pieces, at most `most`, that cover `total`."""
    count = ceil_div(total, max(most, 1))
    return count, ceil_div(total, count)


def accumulate(term: Callable[[Array], T], steps: int, merge: Callable[[T, T], T]) -> T:
    """Merge `term(0)` to `term(steps - 1)`, starting from zeros."""
    if steps == 1:
        return term(jnp.int32(0))
    term = jax.jit(term)  # Traced once, for its shapes and for the loop.
    shapes = jax.eval_shape(term, jnp.int32(0))
    zeros = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), shapes)
    return lax.fori_loop(
        jnp.int32(0), jnp.int32(steps), lambda i, sum: merge(sum, term(i)), zeros
    )


def in_blocks(block: Callable[[Array, int], T], total: int, most: int, axis: int) -> T:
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
    return lax.fori_loop(jnp.int32(0), jnp.int32(count), step, whole)


def easy_first(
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
    first_round = ceil_div(total, size) if size < total else 0
    positions = np.arange(size, dtype=np.int32)

    def choose(step: Array, pending: Array) -> Array:
        if not first_round:
            return jnp.asarray(positions)
        return lax.cond(
            step < first_round,
            lambda: jnp.minimum(step * size, total - size) + positions,
            # Spare places go to finished items, which get the same result again.
            lambda: lax.top_k(pending, size)[1],
        )

    def work(carry: tuple[Array, Array, Array, S, T]) -> tuple[Array, Array, Array, S, T]:
        step, retries, pending, hint, whole = carry
        index = choose(step, pending)
        attempt = jnp.where(step < first_round, 0, retries + 1)
        result, unfinished, hint = block(index, hint, attempt)
        again = (attempt > 0) & (attempt < attempts) & anywhere(unfinished)
        # A block keeps its items until its last attempt.
        keep = jnp.where(attempt > 0, again * pending[index], unfinished)
        pending, whole = jax.tree.map(
            lambda a, part: (
                a.at[index].set(part, mode="promise_in_bounds", unique_indices=True)
                if first_round
                else part
            ),
            (pending, whole),
            (keep, result),
        )
        return step + 1, jnp.where(again, retries + 1, 0), pending, hint, whole

    shapes = jax.eval_shape(block, positions, hint, jnp.int32(0))[0]
    whole = jax.tree.map(lambda s: jnp.zeros((total, *s.shape[1:]), s.dtype), shapes)
    start = jnp.int32(0), jnp.int32(0), jnp.ones(total, jnp.float32), hint, whole
    return lax.while_loop(lambda carry: carry[2].max() > 0, work, start)[-1]

"""The back end in plain JAX: for accelerators, several devices and `jax.export`.

Every dataset goes the quick way. The hard ones are then done again by the stable way,
behind a single branch, so an easy batch waits for the host once.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._linalg import gram_schmidt, householder, products
from jaxlm._linalg.blocks import even_split, in_a_loop
from jaxlm._linalg.solution import Solution, choose
from jaxlm._linalg.triangle import Data, Triangle
from jaxlm._runtime import control

# A larger batch is taken in blocks, which bounds the scratch memory.
_BLOCK_BYTES = 2 << 30
# The stable way copies its rows several times, so it takes this share of them at once.
_TURNS = 8
# A turn is smaller still, for the sake of a few hard datasets, if it then has this much
# data.
_FULL_BYTES = 32 << 20
# Less data than this is not worth dividing.
_SMALL_BYTES = 1 << 20
# cuSOLVER batches a QR only if its matrices are short. Short sums also round less.
_RUN = 128


def solve(data: Data, drop: bool) -> Solution:
    def stable(data: Data) -> Solution:
        return gram_schmidt.solve(_reduce(data, drop))

    return _in_blocks(data, lambda data: products.solve(data, drop), stable)


def reduce(data: Data, drop: bool) -> Triangle:
    quick, stable = (lambda d: products.reduce(d, drop)), (lambda d: _reduce(d, drop))
    return _in_blocks(data, quick, stable)


def _in_blocks[T](
    data: Data, quick: Callable[[Data], products.Attempt[T]], stable: Callable[[Data], T]
) -> T:
    batch, size = data.batch, _bytes(data)
    if 0 in (*batch, *data.X.shape[-2:], data.Y.shape[-1]):
        return stable(data)

    def block(*arrays: Any) -> T:
        data = Data(*arrays)
        attempt = quick(data)
        _, hard = attempt(False)

        def again() -> T:
            better, still = attempt(True)
            both = choose(hard, better, attempt(False)[0])
            return control.cond(
                still.any(), lambda: _redo(both, still, data, stable), lambda: both
            )

        # A branch that only passed on its results would copy them.
        return control.cond(hard.any(), again, lambda: attempt(False)[0])

    if not batch or not isinstance(size, int) or _is_partitioned():
        return block(*data)
    length = max(batch)
    return in_a_loop(
        block, data, batch.index(length), length, _BLOCK_BYTES * length // size
    )


def _redo[T](results: T, hard: Array, data: Data, stable: Callable[[Data], T]) -> T:
    """`results`, with those of the `hard` datasets replaced."""
    size, total = _bytes(data), hard.size
    if not isinstance(size, int) or total == 1 or size < _SMALL_BYTES or _is_partitioned():
        return choose(hard, stable(data), results)
    _, count = even_split(total, min(total // _TURNS, total * _FULL_BYTES // size))
    (members,) = jnp.nonzero(hard.ravel(), size=total + count, fill_value=hard.argmax())

    def turn(i: Array, results: T) -> T:
        some = lax.dynamic_slice_in_dim(members, i * count, count)
        index = jnp.unravel_index(some, hard.shape)
        again = stable(data.take(index))
        return jax.tree.map(lambda a, new: a.at[index].set(new), results, again)

    return control.fori_loop(0, -(-hard.sum() // count), turn, results)


def _reduce(data: Data, drop: bool) -> Triangle:
    """The stable way: runs of rows to triangles, which merge in a tree."""
    n, p = data.X.shape[-2:]
    if not isinstance(n, int):
        return householder.reduce(data, drop)
    runs, length = even_split(n, max(_RUN, 4 * p))
    if runs == 1 and n:
        return householder.reduce(data, drop)
    axis, length, size = len(data.batch), max(length, 1), _bytes(data)
    data = jax.tree.map(lambda a: a if n else _pad(a, -2, 1), data)

    def of_runs(starts: Array) -> Triangle:
        places = starts[..., None] + jnp.arange(length)
        X, Y, weights = jax.tree.map(
            lambda a: a.take(places.reshape(-1, length), -2, mode="clip"), data
        )
        weights = jnp.ones((), X.dtype) if weights is None else weights
        return householder.reduce(
            Data(X, Y, jnp.where((places < n)[..., None], weights, 0)), drop
        )

    starts = (jnp.arange(runs) * length).reshape(*[1] * axis, runs)
    whole = not isinstance(size, int) or size < _SMALL_BYTES or math.prod(data.batch) > 1
    parts = in_a_loop(of_runs, (starts,), axis, runs, runs if whole else -(-runs // _TURNS))
    fan = max(_RUN // (p + 2), 4)
    while runs > 1:
        runs, count = even_split(runs, fan)

        def grouped(a: Array, shape: tuple[int, int] = (runs, count)) -> Array:
            a = _pad(a, axis, math.prod(shape))
            return a.reshape(*a.shape[:axis], *shape, *a.shape[axis + 1 :])

        parts = householder.merge(jax.tree.map(grouped, parts))
    return jax.tree.map(lambda a: a.squeeze(axis), parts)


def _pad(array: Array, axis: int, length: int) -> Array:
    """With zeros up to this `length`. A triangle of zeros stands for no rows."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = 0, length - array.shape[axis]
    return jnp.pad(array, widths)


def _bytes(data: Data) -> Any:
    """Of the rows and a few small matrices. It is symbolic in an export for any shape."""
    (n, p), q = data.X.shape[-2:], data.Y.shape[-1]
    return math.prod(data.batch) * (n + 2 * p) * (p + q) * data.X.dtype.itemsize


def _is_partitioned() -> bool:
    """Whether slices of the batch would travel between devices."""
    return bool(jax.sharding.get_abstract_mesh().auto_axes)

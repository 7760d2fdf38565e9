"""Blocks of a few fixed shapes, so that data of another length compile nothing new."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlm._linalg import from_triangles, tuning
from jaxlm._linalg.engine import Solution
from jaxlm._linalg.triangles import Triangle
from jaxlm._runtime import calls
from jaxlm._runtime.pipeline import overlap

# A short dataset pays for a whole block.
_MOST_ROWS = 2**18
_NARROWEST = 24
_MOST_PROBLEMS = 1024
_FEW_RESPONSES = 64


def block_rows(width: int) -> int:
    """How many rows of this many values stay in cache: a power of two."""
    rows = tuning.default().block_bytes // (8 * max(width, _NARROWEST))
    return power_of_two(min(rows, _MOST_ROWS))


def power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1


def join[T](parts: list[T], axis: int = 0) -> T:
    return jax.tree.map(lambda *a: np.concatenate(a, axis), *parts)


def take[T](arrays: T, index: Any) -> T:
    return jax.tree.map(lambda a: a[index], arrays)


def in_blocks[T](function: Callable[[Any], T], arrays: Any, size: int) -> T:
    """Join `function` of each `size` items of the `arrays`; zeros fill the last block."""
    total = len(jax.tree.leaves(arrays)[0])

    def block(start: int) -> T:
        some = take(arrays, slice(start, start + size))
        result = function(jax.tree.map(partial(padded, size=size), some))
        return take(jax.tree.map(np.asarray, result), slice(total - start))

    return join(list(overlap(block, range(0, max(total, 1), size))))


def padded(array: np.ndarray, size: int) -> np.ndarray:
    if len(array) == size:
        return array
    whole = np.zeros((size, *array.shape[1:]), array.dtype)
    whole[: len(array)] = array
    return whole


def solve(triangle: Triangle, dtype: np.dtype, centred: bool = True) -> Solution:
    """Solve a batch of any shape. Unless `centred`, no column counts as an intercept."""
    batch, p = triangle.nobs.shape, triangle.p
    flat = jax.tree.map(
        lambda a: a.reshape(np.prod(batch, dtype=int), *a.shape[len(batch) :]), triangle
    )
    width, step = flat.offset.shape[-1], max(p, _FEW_RESPONSES)
    parts = []
    for start in range(p, max(width, p + 1), step):
        columns = np.r_[:p, start : min(start + step, width)]
        some = flat._replace(
            factor=flat.factor[..., np.r_[0, 1 + columns]], offset=flat.offset[..., columns]
        )
        budget = tuning.default().block_bytes // (32 * (len(columns) + 1) ** 2)
        size = min(power_of_two(budget), _MOST_PROBLEMS) if batch else 1
        parts.append(_solve_few(some, dtype, centred, size))
    solution = parts[0][0], join([responses for _, responses in parts], 1)
    return jax.tree.map(lambda a: a.reshape((*batch, *a.shape[1:])), solution)


def _solve_few(triangle: Triangle, dtype: np.dtype, centred: bool, size: int) -> Solution:
    def attempt(some: Triangle, thorough: bool) -> tuple[Solution, Any]:
        step = partial(calls.on_host, from_triangles.solve, dtype=dtype, thorough=thorough)
        return in_blocks(lambda block: step(block, np.bool_(centred)), some, size)

    solution, unclear = attempt(triangle, False)
    if unclear.any():
        again, _ = attempt(take(triangle, unclear), True)
        for whole, part in zip(*map(jax.tree.leaves, (solution, again)), strict=True):
            whole[unclear] = part
    return solution

"""Cutting arrays on the host into blocks that stay in cache."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlm._linalg.blocks import CACHE_BYTES
from jaxlm._runtime.pipeline import overlap

# A short dataset pays for a whole block.
_MOST_ROWS = 2**18
_NARROWEST = 24


def block_rows(width: int) -> int:
    """How many rows of this many values stay in cache: a power of two."""
    rows = 3 * CACHE_BYTES // (8 * max(width, _NARROWEST))
    return power_of_two(min(rows, _MOST_ROWS))


def power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1


def join[T](parts: list[T], axis: int = 0) -> T:
    return jax.tree.map(lambda *a: np.concatenate(a, axis), *parts)


def take[T](arrays: T, index: Any) -> T:
    return jax.tree.map(lambda a: a[index], arrays)


def in_blocks[T](function: Callable[[Any], T], arrays: Any, size: int) -> T:
    """Join `function` of each `size` items of the `arrays`."""
    total = len(jax.tree.leaves(arrays)[0])

    def block(start: int) -> T:
        some = take(arrays, slice(start, start + size))
        return jax.tree.map(np.asarray, function(some))

    return join(list(overlap(block, range(0, max(total, 1), size))))

"""One triangle for a stream of rows, in constant memory."""

import functools
from collections.abc import Iterable

import jax
import numpy as np

from jaxlm._linalg import triangles
from jaxlm._linalg.rows import Data
from jaxlm._linalg.triangles import Triangle
from jaxlm._many import blocks
from jaxlm._runtime import calls

# NumPy factors this many in less time than a whole block takes, and compiles nothing.
FEW_ROWS = 3500

_reduce = jax.jit(triangles.reduce, static_argnames="drop")


def block_rows(p: int, q: int) -> int:
    return max(blocks.block_rows(p + q), triangles.run_length(p))


def padded_rows(rows: int, block: int) -> int:
    """The size for this many `rows`: a whole `block`, unless they are few."""
    return min(blocks.power_of_two(2 * rows - 1), block) if rows <= FEW_ROWS else block


def reduce(block: Data, rows: int) -> Triangle:
    """The triangle of float64 rows, of which only the first `rows` have weight."""
    if rows > FEW_ROWS:
        return calls.on_host(_reduce, block, drop=False)
    size = padded_rows(rows, block.X.shape[-2])
    with np.errstate(all="ignore"):
        return triangles.reduce(blocks.take(block, np.s_[..., :size, :]), drop=False)


def merge_all(parts: Iterable[Triangle]) -> Triangle:
    """One triangle for one or more."""
    # Like the digits of a binary counter: each row is in only log(n) merges.
    stack: list[Triangle] = []
    for count, triangle in enumerate(parts, 1):
        for _ in range((count & -count).bit_length() - 1):
            triangle = _merge(stack.pop(), triangle)
        stack.append(triangle)
    return functools.reduce(_merge, reversed(stack))


def _merge(a: Triangle, b: Triangle) -> Triangle:
    with np.errstate(all="ignore"):
        return triangles.merge(
            jax.tree.map(lambda *pair: np.stack(pair, a.nobs.ndim), a, b)
        )

"""One triangle for a stream of rows, in constant memory."""

import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp

from jaxlm._inputs import precision
from jaxlm._many import blocks
from jaxlm._many.pipeline import overlap
from jaxlm._numerics import triangles
from jaxlm._numerics.rows import Data
from jaxlm._numerics.triangles import Triangle


def block_rows(p: int, q: int) -> int:
    return max(blocks.block_rows(p + q), triangles.run_length(p))


def reduce_blocks(stream: Iterable[Data]) -> Triangle:
    """The triangle of one or more blocks of float64 rows, all of one shape."""
    # Like the digits of a binary counter: each row is in only log(n) merges.
    stack: list[Triangle] = []
    for count, triangle in enumerate(overlap(_reduce, stream), 1):
        for _ in range((count & -count).bit_length() - 1):
            triangle = _merge(stack.pop(), triangle)
        stack.append(triangle)
    # Even a lone block is merged, so that a second compiles nothing.
    nothing = jax.tree.map(lambda a: a * 0, stack[0])
    return functools.reduce(_merge, reversed(stack), nothing)


def _reduce(block: Data) -> Triangle:
    return precision.on_host(blocks.reduce, block, drop=False)


def _merge(a: Triangle, b: Triangle) -> Triangle:
    return precision.on_host(_merge_pair, a, b)


@jax.jit
def _merge_pair(a: Triangle, b: Triangle) -> Triangle:
    axis = a.nobs.ndim
    return triangles.merge(jax.tree.map(lambda *pair: jnp.stack(pair, axis), a, b))

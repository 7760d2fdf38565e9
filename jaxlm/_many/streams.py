"""One triangle for a stream of rows, in constant memory."""

import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp

from jaxlm._inputs import calls
from jaxlm._many import blocks
from jaxlm._numerics import triangles
from jaxlm._numerics.rows import Data
from jaxlm._numerics.triangles import Triangle

_reduce = jax.jit(triangles.reduce, static_argnames="drop")


def block_rows(p: int, q: int) -> int:
    return max(blocks.block_rows(p + q), triangles.run_length(p))


def reduce(block: Data) -> Triangle:
    """The triangle of a block of float64 rows."""
    return calls.on_host(_reduce, block, drop=False)


def merge_all(parts: Iterable[Triangle]) -> Triangle:
    """One triangle for one or more."""
    # Like the digits of a binary counter: each row is in only log(n) merges.
    stack: list[Triangle] = []
    for count, triangle in enumerate(parts, 1):
        for _ in range((count & -count).bit_length() - 1):
            triangle = _merge(stack.pop(), triangle)
        stack.append(triangle)
    # Even a lone block is merged, so that a second compiles nothing.
    nothing = jax.tree.map(lambda a: a * 0, stack[0])
    return functools.reduce(_merge, reversed(stack), nothing)


def _merge(a: Triangle, b: Triangle) -> Triangle:
    return calls.on_host(_merge_pair, a, b)


@jax.jit
def _merge_pair(a: Triangle, b: Triangle) -> Triangle:
    axis = a.nobs.ndim
    return triangles.merge(jax.tree.map(lambda *pair: jnp.stack(pair, axis), a, b))

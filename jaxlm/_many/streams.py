"""One triangle for a stream of rows, in constant memory."""

import functools
from collections.abc import Iterable

import jax
import numpy as np

from jaxlm._linalg import host
from jaxlm._linalg.triangle import Triangle
from jaxlm._many import slices


def block_rows(p: int, q: int) -> int:
    """How many rows to take at once: enough to fill the kernel's lanes."""
    return max(2 * slices.block_rows(p + q), min(32 * p, 2**15))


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
    return host.merge(jax.tree.map(lambda *pair: np.stack(pair, a.nobs.ndim), a, b))

"""Tails of NumPy arrays, by the quickest way that keeps their digits.

Our own formulas take hundreds of NumPy operations. SciPy is quicker for a few values, and
interpolation for very many that share their degrees of freedom.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlm._runtime.namespace import nowhere

type Tail = Callable[..., Any]

# SciPy's tails lose their digits some way before they underflow.
SMALLEST = 1e-200
# Values at a time, so that the temporaries stay in cache.
_BLOCK = 8192
# A table has polynomials of this degree, on so many pieces of `log1p(x)` for each unit.
_DEGREE, _PIECES_PER_UNIT, _PIECES = 4, 256, 2048


def from_scipy(upper: Tail, lower: Tail, own: Tail, *arguments: Any) -> Any:
    """The logarithm of the `upper` tail, which `own` gives where the tail is too small."""
    tail = upper(*arguments)
    value = np.log(tail)
    if not nowhere(near_one := tail > 0.99):
        value = _patched(value, near_one, lambda *a: np.log1p(-lower(*a)), arguments)
    if not nowhere(tiny := tail < SMALLEST):
        value = _patched(value, tiny, functools.partial(in_blocks, own), arguments)
    return value


def from_table(log_tail: Tail, x: np.ndarray, df: float) -> np.ndarray:
    """`log_tail(x, df)`, which is even in `x` and 0 at 0, to about 14 digits."""
    table = _table(log_tail, df)

    def interpolate(x: np.ndarray) -> np.ndarray:
        position = np.log1p(np.abs(x)) * _PIECES_PER_UNIT
        start = np.floor(position)
        piece, offset = start.astype(np.intp), position - start
        value = table[0].take(piece, mode="clip")
        for coefficients in table[1:]:
            value *= offset
            value += coefficients.take(piece, mode="clip")
        value *= position
        return value

    value = in_blocks(interpolate, x)
    end = math.expm1(_PIECES / _PIECES_PER_UNIT)
    if -end < x.min() and x.max() < end:
        return value
    beyond = (x <= -end) | (x >= end)
    return _patched(value, beyond, functools.partial(in_blocks, log_tail), (x, df))


def in_blocks(function: Tail, *arguments: Any) -> Any:
    """An elementwise `function` in float64, with results in the first argument's type."""
    shape = np.broadcast(*arguments).shape
    flat = [
        np.ravel(a) if np.size(a) == 1 else np.broadcast_to(a, shape).ravel()
        for a in arguments
    ]
    result = np.empty(math.prod(shape), flat[0].dtype)
    for start in range(0, len(result), _BLOCK):
        at = slice(start, start + _BLOCK)
        some = (np.float64(a[0]) if len(a) == 1 else np.asarray(a[at], float) for a in flat)
        result[at] = function(*some)
    return result.reshape(shape)


def _patched(value: Any, flags: Any, function: Tail, arguments: tuple[Any, ...]) -> Any:
    if not value.ndim:
        return function(*arguments)
    some = (
        np.ravel(a) if np.size(a) == 1 else np.broadcast_to(a, flags.shape)[flags]
        for a in arguments
    )
    value[flags] = function(*some)
    return value


@functools.lru_cache(16)
def _table(log_tail: Tail, df: float) -> np.ndarray:
    """Each piece's polynomial for `log_tail / position`, the highest power first."""
    nodes = (1 + np.polynomial.chebyshev.chebpts1(_DEGREE + 1)) / 2
    position = np.arange(_PIECES) + nodes[:, None]
    values = in_blocks(log_tail, np.expm1(position / _PIECES_PER_UNIT), df) / position
    # Only the variation within a piece goes through the rounding of the solve.
    table = np.linalg.inv(np.vander(nodes)) @ (values - values[0])
    table[-1] += values[0]
    return table

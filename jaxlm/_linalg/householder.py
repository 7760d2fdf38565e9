"""Rows to a triangle, and triangles to one, by Householder's method in NumPy or JAX.

It is accurate for any design. The factorisation starts below a square of zeros, which
makes it modified Gram-Schmidt: very unequal weights then cost no digits.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from jaxlm._linalg import rank
from jaxlm._linalg.small import nonzero
from jaxlm._linalg.triangle import Data, Triangle, two_sum
from jaxlm._runtime.namespace import namespace

# Takes rows and the width of their design to the `factor` and `spread` of a `Triangle`.
type Factoring = Callable[[Any, int], tuple[Any, Any]]


def factor(rows: Any, p: int) -> tuple[Any, Any]:
    """The `Factoring` by the library's QR."""
    xp, (*batch, n, width) = namespace(rows), rows.shape
    inverse, unit = rank.unit_scale(xp, rows.dtype, abs(rows).max(-2, keepdims=True))
    rows, q, lead = rows * inverse, width - p, [(0, 0)] * len(batch)
    # Factored all together, responses would cost their number squared.
    panels = max(-(-q // max(p, 8)), 1)
    size = max(-(-q // panels), 1)
    Y = xp.pad(rows[..., p:], [*lead, (0, 0), (0, panels * size - q)])
    Y = Y.reshape(*batch, n, panels, size).swapaxes(-2, -3)
    X = xp.broadcast_to(rows[..., None, :, :p], (*batch, panels, n, p))
    padded = xp.pad(xp.concatenate([X, Y], -1), [*lead, (0, 0), (p + size, 0), (0, 0)])
    R = xp.linalg.qr(padded, mode="r")
    residuals = xp.sqrt((R[..., p:, p:] ** 2).sum(-2, keepdims=True))
    effects = xp.concatenate([R[..., :p, p:], residuals], -2).swapaxes(-2, -3)
    effects = effects.reshape(*batch, p + 1, panels * size)[..., :q]
    R = xp.concatenate([R[..., 0, : p + 1, :p], effects], -1)
    return R * unit, xp.sqrt((R * R).sum(-2)) * unit[..., 0, :]


def reduce(data: Data, drop: bool) -> Triangle:
    """The triangle of each dataset, which has at least one row."""
    xp, dtype = namespace(data), data.X.dtype
    X, Y, weights = data.broadcast()
    values, weights = xp.concatenate([X, Y], -1), Data(X, Y, weights).row_weights(drop)
    weights = xp.ones((*X.shape[:-1], 1), dtype) if weights is None else weights
    # XLA would spend seconds on arithmetic with constant weights.
    weights = weights if xp is np else lax.optimization_barrier(weights)
    values = xp.where(weights != 0, values, 0)
    rows, _, offset, remainder, root_weight = _centre(values, 0, xp.sqrt(weights))
    R, spread = factor(rows, X.shape[-1])
    grade = rank.column_grades(xp, values).astype(dtype)
    counts = xp.log(nonzero(weights)).sum((-2, -1)), (weights != 0).sum((-2, -1))
    return Triangle(R, offset, remainder, spread, grade, root_weight, *counts)


def merge(parts: Triangle, factor: Factoring = factor) -> Triangle:
    """One triangle for all those on the last batch axis."""
    xp, (*batch, count, height, width) = namespace(parts), parts.factor.shape
    means, shares, offset, remainder, root_weight = _centre(
        parts.offset, parts.remainder, parts.root_weight[..., None]
    )
    finite = xp.isfinite(offset)[..., None, None, :]
    rows = xp.where(finite, parts.factor * shares[..., None], 0)
    rows = xp.concatenate([means, rows.reshape(*batch, count * height, width)], -2)
    R, spread = factor(rows, parts.p)
    counts = (
        _total(parts.log_weight[..., None])[..., 0, 0],
        parts.nobs.sum(-1, parts.nobs.dtype),
    )
    return Triangle(R, offset, remainder, spread, parts.grade.max(-2), root_weight, *counts)


def _centre(values: Any, remainders: Any, roots: Any) -> tuple[Any, ...]:
    """Centre and weight the rows `values + remainders`, whose weights are `roots**2`.

    Differences are taken from the heaviest row, so a constant column becomes exactly 0.

    Returns:
        The rows; the roots, scaled so that their squares sum to 1; and the `offset`,
        `remainder` and `root_weight` of a `Triangle`.
    """
    xp = namespace(values)
    inverse, unit = rank.unit_scale(xp, roots.dtype, roots.max(-2, keepdims=True))
    total = xp.sqrt(_total((roots * inverse) ** 2))
    total = xp.where(total < np.inf, total, np.nan)
    shares = roots * inverse / nonzero(total)
    origin = xp.take_along_axis(values, roots.argmax(-2, keepdims=True), -2)
    differences = (values - origin) + remainders
    mean = _total(differences * shares * shares)
    # The second sum corrects the rounding of the first, which would hide a dependence.
    differences = differences - mean
    rest = _total(differences * shares * shares)
    finite = xp.isfinite(rest)
    rows = xp.where(finite, (differences - rest) * shares, 0)
    offset, remainder = two_sum(origin[..., 0, :], mean[..., 0, :])
    offset, remainder = two_sum(offset, remainder + rest[..., 0, :])
    offset = xp.where(finite[..., 0, :], offset, np.nan)
    return rows, shares, offset, remainder, (total * unit)[..., 0, 0]


def _total(rows: Any) -> Any:
    """The sum of the rows. A few are added in order, so their layout changes no bit."""
    if isinstance(rows, np.ndarray) and rows.shape[-2] <= 16:
        return functools.reduce(
            np.add, (rows[..., i, None, :] for i in range(rows.shape[-2]))
        )
    return rows.sum(-2, keepdims=True)

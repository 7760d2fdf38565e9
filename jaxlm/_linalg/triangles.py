"""Rows reduced to triangular factors, which merge: for data that can be read only once.

The engine may read its rows again, so it can start from a Gram matrix. One reading has
to be stable whatever the design, so this is Householder's method on centred columns.
The functions take NumPy arrays too, which need no compiling.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlm._linalg.rows import RUN, Data
from jaxlm._linalg.small import einsum, nonzero, total

if TYPE_CHECKING:
    from jaxtyping import Float, Int

# Rounding error grows with the length of a sum, so at most this many merge at once.
FAN = 64


class Triangle(NamedTuple):
    """All that least squares needs of some rows.

    Attributes:
        factor: `upper_rows` of the weighted `[1, X - offset, Y - offset]`.
        offset: About the mean of each column; exactly the value of a constant one.
        nobs: Rows that took part.
        log_weight: Sum of the logarithms of their weights.
    """

    factor: Float[Array, "*batch p+2 1+p+q"]
    offset: Float[Array, "*batch p+q"]
    nobs: Int[Array, "*batch"]
    log_weight: Float[Array, "*batch"]

    @property
    def p(self) -> int:
        return self.factor.shape[-2] - 2


def run_length(p: int) -> int:
    """How many rows are factored at once: a power of two."""
    return max(RUN // 2, 1 << (2 * p).bit_length())


def reduce(data: Data, drop: bool) -> Triangle:
    """The triangle of each dataset. The number of rows is a power of two."""
    xp = data.X.__array_namespace__()
    batch, (n, p) = data.batch, data.X.shape[-2:]
    length = min(n, run_length(p))
    X, Y, weights = data = jax.tree.map(
        lambda a: xp.broadcast_to(a, (*batch, *a.shape[-2:])).reshape(
            *batch, n // length, length, a.shape[-1]
        ),
        data,
    )
    present = data.present(drop)
    weights = xp.ones_like(Y[..., :1]) if weights is None else weights
    values = xp.concatenate([X, Y], -1)
    if present is not None:
        values, weights = xp.where(present, values, 0), xp.where(present, weights, 0)
    roots = xp.sqrt(weights)
    offset = _mean(values, roots)
    rows = roots * _after_ones(values - offset[..., None, :])
    runs = Triangle(
        upper_rows(rows, p + 1),
        offset,
        (weights != 0).sum((-2, -1)),
        xp.log(nonzero(weights)).sum((-2, -1)),
    )
    while (count := runs.nobs.shape[-1]) > 1:
        split = (*batch, max(count // FAN, 1), min(count, FAN))
        runs = merge(
            jax.tree.map(lambda a, s=split: a.reshape(*s, *a.shape[len(s) - 1 :]), runs)
        )
    return jax.tree.map(lambda a: a.squeeze(len(batch)), runs)


def merge(parts: Triangle) -> Triangle:
    """One triangle for all those on the last batch axis."""
    xp = parts.factor.__array_namespace__()
    *batch, count, height, width = parts.factor.shape
    offset = _mean(parts.offset, xp.abs(parts.factor[..., 0, :1]))
    rows = move(parts, offset[..., None, :]).factor.reshape(*batch, count * height, width)
    return Triangle(
        upper_rows(rows, parts.p + 1), offset, parts.nobs.sum(-1), parts.log_weight.sum(-1)
    )


def move(triangle: Triangle, offset: Float[Array, "*#batch p+q"]) -> Triangle:
    """The same rows about another offset."""
    change = _after_ones(triangle.offset - offset, 0)[..., None, :]
    factor = triangle.factor + triangle.factor[..., :1] * change
    return triangle._replace(factor=factor, offset=offset)


def upper_rows(
    rows: Float[Array, "*batch n p+q"], p: int
) -> Float[Array, "*batch p+1 p+q"]:
    """`[R, Q'Y]`, where `QR` is the first `p` columns; below it, the residuals' norms."""
    xp = rows.__array_namespace__()
    *batch, n, width = rows.shape
    rows = xp.pad(rows, [*[(0, 0)] * len(batch), (0, max(p + 1 - n, 0)), (0, 0)])
    if width == p + 1:
        return xp.linalg.qr(rows, mode="r")
    # Factored together, responses would cost their number squared, and share their NaN.
    (Q, R), residuals, effects = xp.linalg.qr(rows[..., :p]), rows[..., p:], 0
    times = np.matmul if xp is np else partial(einsum, "...ij,...jk->...ik")
    # The second projection removes what the rounding of the first has left.
    for _ in range(2):
        part = times(Q.mT, residuals)
        residuals = residuals - times(Q, part)
        effects += part
    size = nonzero(xp.abs(residuals).max(-2, keepdims=True))
    norms = size * xp.linalg.norm(residuals / size, axis=-2, keepdims=True)
    return xp.block([[R, effects], [xp.zeros((*batch, 1, p), rows.dtype), norms]])


def _mean(
    values: Float[Array, "*batch n m"], roots: Float[Array, "*batch n 1"]
) -> Float[Array, "*batch m"]:
    """With weights `roots**2`. Taken about the heaviest row, it is exact for a constant."""
    xp = values.__array_namespace__()
    start = xp.take_along_axis(values, roots.argmax(-2, keepdims=True), -2)
    weights = (roots / nonzero(roots.max(-2, keepdims=True))) ** 2
    moved, axis = weights * (values - start), values.ndim - 2
    return start[..., 0, :] + total(moved, axis) / nonzero(total(weights, axis))


def _after_ones(values: Array, one: int = 1) -> Array:
    xp = values.__array_namespace__()
    return xp.pad(values, [*[(0, 0)] * (values.ndim - 1), (1, 0)], constant_values=one)

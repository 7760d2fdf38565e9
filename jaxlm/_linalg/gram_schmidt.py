"""Solving a triangle of any rank, in NumPy or JAX.

The means go back beside the factor, and Gram-Schmidt takes the columns in order. Here each
column is a row of an array: its `p + 2` values, then the combination of the design's
columns that it has become.
"""

from typing import Any

import numpy as np

from jaxlm._linalg import rank
from jaxlm._linalg.scaled import Scaled
from jaxlm._linalg.small import if_any, matmul, matvec, row_sum
from jaxlm._linalg.solution import Solution, choose, with_pivoted
from jaxlm._linalg.triangle import Triangle
from jaxlm._runtime import control
from jaxlm._runtime.namespace import namespace

# On NumPy, so many columns are cleared from all later ones by one matrix product.
_PANEL = 24
# Pivoting takes the earliest column whose squared residual is this share of the largest.
_THRESHOLD = 0.1
# The kept columns do not span a dropped one if they leave this share of it.
_UNSPANNED = 1e-3


def solve(T: Triangle, intercept: bool = True, noise: Any = None) -> Solution:
    """Later columns are dropped, as in R, unless the others would not span the design."""
    scaled = Scaled.of(T, T.p, intercept, noise)
    ordered, doubtful, unspanned = _solve(scaled, pivot=False)

    def reconsider() -> Solution:
        pivoted = choose(doubtful, _solve(scaled, pivot=True)[0], ordered)
        better = doubtful & (unspanned | (pivoted[0].rank > ordered[0].rank))
        return with_pivoted(choose(better, pivoted, ordered), pivoted)

    return if_any(doubtful, reconsider, lambda: ordered)


def _solve(scaled: Scaled, pivot: bool) -> tuple[Solution, Any, Any]:
    """The solution; whether its choice of columns is doubtful; and whether it is poor."""
    T, p = scaled.triangle, scaled.p
    xp, dtype, height = namespace(T), T.factor.dtype, p + 2
    start = T.factor.mT * scaled.inverse[..., None]
    start = xp.concatenate([scaled.mean[..., None], start], -1)
    eye = xp.broadcast_to(xp.eye(p + T.q, p, dtype=dtype), (*start.shape[:-1], p))
    rest = xp.concatenate([start, eye], -1)
    columns, kept = [rest[..., :0, :]], [scaled.constant[..., :0]]
    spare = T.nobs.astype(dtype)
    size = _PANEL if xp is np and not pivot else max(p, 1)
    for first in range(0, p, size):
        width = min(size, p - first)
        panel, duals, flags = _clear(rest[..., :width, :], scaled, spare, pivot)
        rest, spare = rest[..., width:, :], spare - flags.sum(-1).astype(dtype)
        rest = rest - matmul(matmul(rest[..., :height], duals.mT), panel)
        columns.append(panel)
        kept.append(flags)
    design, kept = xp.concatenate(columns, -2), xp.concatenate(kept, -1)

    own, terms = scaled.own(slice(p)), scaled.terms(design[..., height:])
    norms = xp.sqrt(row_sum(design[..., :height] ** 2))
    divisors = xp.where(kept, norms, rank.null_vector_size(xp, dtype, terms))
    fitted = start[..., p:, :] - rest[..., :height]
    of_mean = xp.where(scaled.constant.any(-1, keepdims=True), 0, fitted[..., 0] ** 2)
    sums = row_sum(rest[..., :height] ** 2), of_mean + row_sum(fitted[..., 1:] ** 2)
    basis = design[..., height:] / divisors[..., None]
    solution = scaled.solution(basis, kept, 0 - rest[..., height:], *sums)
    aliased = solution[0].aliased
    doubtful = (aliased & rank.is_doubtful(dtype, own, terms)).any(-1)
    return solution, doubtful, (aliased & (norms > _UNSPANNED * own.length)).any(-1)


def _clear(
    panel: Any, scaled: Scaled, spare_rows: Any, pivot: bool
) -> tuple[Any, Any, Any]:
    """Clear each independent column of the `panel` from its later ones.

    Returns:
        The columns; their duals, whose products with any further column are the multiples
        that the same steps would take from it; and which columns are independent.
    """
    xp, dtype, height = namespace(panel), panel.dtype, scaled.p + 2
    index = xp.arange(panel.shape[-2])

    def step(j: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
        panel, duals, done, kept = state
        values = panel[..., :height]
        if pivot:
            left = (
                row_sum(values**2) / xp.maximum(scaled.own(slice(scaled.p)).length, 1) ** 2
            )
            left = xp.where(done, -1, left)
            j = (left >= _THRESHOLD * left.max(-1, keepdims=True)).argmax(-1, keepdims=True)
            column = xp.take_along_axis(panel, j[..., None], -2)
        else:
            column = panel[..., j, None, :]
        square = row_sum(column[..., :height] ** 2)
        spare = (spare_rows - kept.sum(-1).astype(dtype))[..., None]
        keep = rank.is_independent(dtype, square, scaled.terms(column[..., height:]), spare)
        reciprocal = xp.where(keep, 1 / square, 0)
        products, chosen = matvec(values, column[..., 0, :height]), index == j
        dual = (column[..., 0, :height] - matvec(duals.mT, products)) * reciprocal
        done = done | chosen
        return (
            panel - xp.where(done, 0, products * reciprocal)[..., None] * column,
            xp.where(chosen[..., None], dual[..., None, :], duals),
            done,
            kept | (chosen & keep),
        )

    none = xp.zeros(panel.shape[:-1], bool)
    start = panel, xp.zeros_like(panel[..., :height]), none, none
    panel, duals, _, kept = control.fori_loop(0, len(index), step, start)
    return panel, duals, kept

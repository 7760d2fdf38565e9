"""Solving the least-squares problem that a triangle stands for.

The means go back on top of the factor as one more row, and Gram-Schmidt takes the columns
in order. `C` records each residual as a combination of the columns. Matrices are indexed
`[column, row]`, and every column is scaled to a size of about 1.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxlm._linalg import rank
from jaxlm._linalg.lanes.reducing import dot
from jaxlm._linalg.lanes.simd import Buffer, Code, Value
from jaxlm._linalg.rank import Sizes
from jaxlm._linalg.triangle import Triangle


class Work(NamedTuple):
    """Scratch memory: the columns, their combinations, and facts about each column."""

    M: Buffer
    C: Buffer
    sizes: Sizes
    unit: Buffer
    inverse: Buffer
    p: Value
    m: Value


def scale(code: Code, work: Work, T: Triangle) -> None:
    M, C, p = work.M, work.C, work.p
    intercept = (T.spread[0] == 0) & (T.offset[0] == 1)
    for j in code.range(0, work.m):
        mean = code.where(code.isfinite(T.offset[j]), T.offset[j], 0)
        size = code.maximum(abs(mean), T.spread[j])
        inverse, unit = rank.unit_scale(code, code.dtype, size)
        work.inverse[j], work.unit[j], M[j, 0] = inverse, unit, mean * inverse
        for i in code.range(0, p + 1):
            M[j, i + 1] = T.factor[j, i] * inverse
            C[j, i] = code.where(i == j, 1, 0)
        facts = M[j, 0], T.spread[j] * inverse, unit, T.grade[j], intercept
        for out, size in zip(work.sizes, rank.sizes(code, code.dtype, *facts), strict=True):
            out[j] = size


def solve_design(
    code: Code, work: Work, T: Triangle, centred: Value, out: Any
) -> tuple[tuple[Value, ...], Value]:
    """Clear each independent column from all later ones.

    Returns:
        The rank, whether a column is constant and whether the design is finite; and
        whether the choice of columns is doubtful.
    """
    M, C, p, dtype = work.M, work.C, work.p, code.dtype
    kept, never = code.variable(0), code.full(0) > 0
    constant, doubtful = code.variable(never), code.variable(never)
    finite = code.variable(code.isfinite(T.root_weight[0]))
    for j in code.range(0, p):
        finite.set(finite & code.isfinite(T.offset[j]))
        out.unit_stderr[j] = 0
    weight = code.where(T.root_weight[0] == 0, 1, T.root_weight[0])
    per_weight = code.where(finite, 1 / weight, np.nan)
    for j in code.range(0, p):
        own, terms = Sizes(*(a[j] for a in work.sizes)), _terms(code, work, j, j + 1)
        square = dot(code, M.row(j), M.row(j), j + 2)
        keep = rank.is_independent(dtype, square, terms, T.nobs[0] - kept)
        kept.add(code.where(keep, 1, 0))
        doubtful.set(doubtful | (~keep & rank.is_doubtful(dtype, own, terms)))
        reciprocal = code.where(keep, 1 / square, 0)
        for c in code.range(j + 1, work.m):
            multiple = dot(code, M.row(j), M.row(c), j + 2) * reciprocal
            for i in code.range(0, j + 1):
                M[c, i] -= multiple * M[j, i]
                C[c, i] -= multiple * C[j, i]
            M[c, j + 1] -= multiple * M[j, j + 1]

        null = rank.null_vector_size(code, dtype, terms)
        to_unit = 1 / code.where(keep, code.sqrt(square), null)
        for i in code.range(0, p):
            entry = C[j, i] * to_unit
            out.basis[i * p + j] = entry * (work.inverse[i] * per_weight)
            out.unit_stderr[i] += code.where(keep, entry * entry, 0)
        is_constant = (T.spread[j] == 0) & (abs(T.offset[j]) > 0)
        out.constant[j] = code.where(centred, code.where(is_constant, 1, 0), 0)
        out.aliased[j] = code.where(finite & ~keep, 1, 0)
        constant.set(constant | (out.constant[j] > 0))
    for j in code.range(0, p):
        out.unit_stderr[j] = code.sqrt(out.unit_stderr[j]) * (work.inverse[j] * per_weight)
    return (kept, constant, finite), doubtful & finite


def solve_responses(
    code: Code, work: Work, T: Triangle, found: tuple[Value, ...], out: Any
) -> None:
    M, C, p, (kept, constant, finite) = work.M, work.C, work.p, found
    for c in code.range(p, work.m):
        good, r = finite & code.isfinite(T.offset[c]), c - p
        mean = code.where(constant, 0, T.offset[c] * work.inverse[c] - M[c, 0])
        explained = code.variable(mean * mean)
        for i in code.range(0, p):
            fitted = T.factor[c, i] * work.inverse[c] - M[c, i + 1]
            explained.add(fitted * fitted)
            coef = (0 - C[c, i]) * work.unit[c] * work.inverse[i]
            out.coef[r * p + i] = code.where(good, coef, np.nan)
        own, terms = Sizes(*(a[c] for a in work.sizes)), _terms(code, work, c, p)
        sums = dot(code, M.row(c), M.row(c), p + 2), explained
        verdict = rank.judge_response(
            code, code.dtype, *sums, own, terms, constant, kept, T.nobs[0]
        )
        out.scale[r] = work.unit[c] * code.where(T.root_weight[0] > 0, T.root_weight[0], 1)
        out.rss[r] = code.where(good, verdict.rss, np.nan)
        out.explained[r] = code.where(good, verdict.explained, np.nan)
        out.varies[r] = code.where(verdict.varies, 1, 0)
        out.rounding[r] = verdict.rounding * out.scale[r]


def _terms(code: Code, work: Work, column: Value, count: Value) -> Sizes:
    """The summed sizes of the first `count` terms in the residual of a `column`."""
    totals = Sizes(*(code.variable(0) for _ in work.sizes))
    for i in code.range(0, count):
        for total, sizes in zip(totals, work.sizes, strict=True):
            total.add(abs(work.C[column, i]) * sizes[i])
    return totals

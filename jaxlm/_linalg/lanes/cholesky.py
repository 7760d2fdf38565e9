"""Factoring a well-conditioned block by way of its cross-products, at half the cost.

Cross-products square the condition number, so each lane's result is checked. If it passes,
its error is small in every direction beside the block's own cross-products. Further rows
only add to those, so they cannot make that error matter. Matrices are indexed
`[column, row]`, and there is at most one response.
"""

import itertools

from jaxlm._linalg import rank
from jaxlm._linalg.lanes.reducing import Block, dot
from jaxlm._linalg.lanes.simd import Code, Value
from jaxlm._linalg.tolerances import growth_limit, inflation_limit

# The sums of a square of this side, with their operands, fit in 16 registers.
TILE = 3


def factor(code: Code, block: Block) -> Value:
    """Fill `block.R`, and return the lanes in which it is accurate.

    `R` has room for `m + TILE` more columns. They start as a diagonal of the columns'
    norms, and the same steps turn them into the inverse of the factor, scaled by those.
    """
    R, m = block.R, block.m
    _cross_products(code, block)
    for c in code.range(0, m + TILE):
        for i in code.range(0, m):
            R[m + c, i] = 0
    for j in code.range(0, m):
        R[m + j, j] = code.sqrt(R[j, j])

    accurate = code.variable(code.full(0) == 0)
    for j in code.range(0, m):
        empty, square = R[j, j] == 0, R[j, j] - dot(code, R.row(j), R.row(j), j)
        usable = square > rank.smallest_square(code.dtype)
        R[j, j] = code.where(usable, code.sqrt(square), 0)
        inverse = code.where(usable, 1 / R[j, j], 0)
        for first in code.range(j + 1, m + j + 1, TILE):
            columns = [R.row(first + t) for t in range(TILE)]
            rests = [code.variable(column[j]) for column in columns]
            for i in code.range(0, j):
                for rest, column in zip(rests, columns, strict=True):
                    rest.set(rest - column[i] * R[j, i])
            for rest, column in zip(rests, columns, strict=True):
                column[j] = rest * inverse

        # The squares of the terms that cancelled in this residual, over its own square.
        growth = code.variable(0)
        for i in code.range(m, m + j + 1):
            growth.add(R[i, j] * R[i, j])
        limits = inflation_limit(code.dtype), growth_limit(code.dtype)
        within = growth <= code.where(j < block.p, *limits)
        accurate.set(accurate & (empty | (usable & within)))
    return accurate


def _cross_products(code: Code, block: Block) -> None:
    """Fill the triangle of `block.R`, a tile at a time. The last tiles repeat a column."""
    pairs = list(itertools.product(range(TILE), repeat=2))
    for first in code.range(0, block.m, TILE):
        later = [code.minimum(first + t, block.m - 1) for t in range(TILE)]
        for start in code.range(0, first + 1, TILE):
            earlier = [code.minimum(start + t, block.m - 1) for t in range(TILE)]
            left, right = ([block.A.row(c) for c in side] for side in (later, earlier))
            sums = [code.variable(0) for _ in pairs]
            # Column `j` is zero below row `j` of the earlier triangle.
            for i in code.range(0, block.height + 2 + earlier[-1]):
                a, b = ([column[i] for column in side] for side in (left, right))
                for total, (s, t) in zip(sums, pairs, strict=True):
                    total.add(a[s] * b[t])
            for total, (s, t) in zip(sums, pairs, strict=True):
                block.R[later[s], earlier[t]] = total

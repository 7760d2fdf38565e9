"""Columns scaled to a size of about 1, and the solution in the data's own units."""

from typing import Any, NamedTuple

import numpy as np

from jaxlm._linalg import rank
from jaxlm._linalg.rank import Sizes
from jaxlm._linalg.small import every, matvec, nonzero, row_sum, some
from jaxlm._linalg.solution import DesignSolution, ResponseSolution, Solution
from jaxlm._linalg.triangle import Triangle
from jaxlm._runtime.namespace import namespace


class Scaled(NamedTuple):
    """The columns of a triangle, each divided by its `unit`, a power of two.

    Attributes:
        triangle: Its `factor` is not read here.
        p: The columns of the design.
        unit: About the size of each column.
        inverse: Its reciprocal.
        mean: Of each scaled column.
        sizes: Likewise.
        constant: The columns of the design that count as an intercept.
        floor: The error that each column is known to have, if any.
    """

    triangle: Triangle
    p: int
    unit: Any
    inverse: Any
    mean: Any
    sizes: Sizes
    constant: Any
    floor: Any

    @classmethod
    def of(cls, T: Triangle, p: int, intercept: bool, noise: Any = None) -> "Scaled":
        """Unless `intercept`, no column counts as one."""
        xp, dtype = namespace(T), T.offset.dtype
        mean = xp.where(xp.isfinite(T.offset), T.offset, 0)
        inverse, unit = rank.unit_scale(xp, dtype, xp.maximum(abs(mean), T.spread))
        ones = (T.spread[..., :1] == 0) & (T.offset[..., :1] == 1)
        sizes = rank.sizes(
            xp, dtype, mean * inverse, T.spread * inverse, unit, T.grade, ones
        )
        constant = ((T.spread == 0) & (abs(T.offset) > 0))[..., :p] & intercept
        floor = None if noise is None else xp.where(T.spread == 0, 0, noise * inverse)
        if floor is not None:
            sizes = sizes._replace(noise=xp.maximum(sizes.noise, floor))
        return cls(T, p, unit, inverse, mean * inverse, sizes, constant, floor)

    def own(self, columns: slice) -> Sizes:
        return Sizes(*(a[..., columns] for a in self.sizes))

    def terms(self, combinations: Any) -> Sizes:
        """The summed sizes of the terms in each combination of the design's columns."""
        return Sizes(*(matvec(abs(combinations), a) for a in self.own(slice(self.p))))

    def solution(
        self, basis: Any, kept: Any, coef: Any, rss: Any, explained: Any
    ) -> Solution:
        """From that of the scaled columns. Here the vectors of the `basis` are its rows."""
        T, p, xp, dtype = self.triangle, self.p, namespace(basis), basis.dtype
        known = xp.isfinite(T.offset)
        finite = (every(known[..., :p]) & xp.isfinite(T.root_weight))[..., None]
        weight = nonzero(T.root_weight)[..., None]
        per_weight = self.inverse[..., :p] * xp.where(finite, 1 / weight, np.nan)
        root = xp.where(kept[..., None], basis, 0).mT
        unit_stderr = xp.sqrt(row_sum(root * root)) * per_weight
        basis, aliased = basis.mT * per_weight[..., None], finite & ~kept
        counts = T.nobs if xp is np else T.nobs.astype(np.int32), T.log_weight
        design = DesignSolution(
            basis, unit_stderr, aliased, *counts, self.constant, basis, aliased
        )

        facts = some(self.constant), row_sum(kept.astype(dtype)), T.nobs
        sizes = self.own(slice(p, None)), self.terms(coef)
        verdict = rank.judge_response(
            xp, dtype, rss, explained, *sizes, *(a[..., None] for a in facts)
        )
        if self.floor is not None:
            floor = self.floor[..., p:] + matvec(abs(coef), self.floor[..., :p])
            rss = xp.where(verdict.rss <= floor * floor, 0, verdict.rss)
            verdict = verdict._replace(
                rss=rss, rounding=xp.maximum(verdict.rounding, floor)
            )
        good, unit = finite & known[..., p:], self.unit[..., p:]
        coef = coef * unit[..., None] * self.inverse[..., None, :p]
        coef = xp.where(good[..., None], coef, np.nan)
        rss, explained = (
            xp.where(good, a, np.nan) for a in (verdict.rss, verdict.explained)
        )
        scale = unit * xp.where(weight > 0, weight, 1)
        rounding = verdict.rounding * scale
        return design, ResponseSolution(
            coef, scale, rss, explained, verdict.varies, rounding, coef
        )

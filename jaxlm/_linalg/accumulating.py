"""Triangles that merge, and still have derivatives in the rows that they stand for.

A triangle has no derivative where its rows are dependent, as a few rows always are. But
cross-products are smooth, and add. So a triangle travels with the change in its rows'
cross-products, whose value is 0 and whose derivatives are theirs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxlm._linalg import derivatives, engine
from jaxlm._linalg.small import cholesky, finite, matmul, matvec, nonzero, row_sum
from jaxlm._linalg.solution import Solution, pivoted, with_pivoted
from jaxlm._linalg.surrogates import with_derivatives_of
from jaxlm._linalg.triangle import Data, Triangle
from jaxlm._runtime.namespace import is_traced, namespace, stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Float


class Change(NamedTuple):
    """In weighted sums over `[1, X - offset, Y - offset]`.

    Attributes:
        cross: Of the products of each column with those of `[1, X - offset]`.
        square: Of the squares of each response.
        log_weight: Of the logarithms of the weights.
    """

    cross: Float[Any, "*batch 1+p+q 1+p"]
    square: Float[Any, "*batch q"]
    log_weight: Float[Any, "*batch"]

    @classmethod
    def none(cls, T: Triangle) -> Change:
        xp, batch, dtype = namespace(T), T.nobs.shape, T.factor.dtype
        shapes = (1 + T.p + T.q, 1 + T.p), (T.q,), ()
        return cls(*(xp.zeros(batch + shape, dtype) for shape in shapes))

    def moved(self, shift: Float[Any, "*batch p+q"]) -> Change:
        """For columns that are larger by this `shift`."""
        xp, size, cross = namespace(self), self.cross.shape[-1], self.cross
        shift = xp.concatenate([xp.zeros_like(cross[..., 0, :1]), shift], -1)
        sums, of_responses = cross[..., 0] + shift * cross[..., 0, :1], shift[..., size:]
        square = self.square + of_responses * (cross[..., size:, 0] + sums[..., size:])
        cross = (
            cross
            + shift[..., None] * cross[..., :1, :]
            + sums[..., None] * shift[..., None, :size]
        )
        return Change(cross, square, self.log_weight)


class Accumulated(NamedTuple):
    """Some rows. Without a `change`, nothing can be differentiated."""

    triangle: Triangle
    change: Change | None = None

    @classmethod
    def of(cls, data: Data, drop: bool = False) -> Accumulated:
        T, xp = engine.reduce(data, drop), namespace(data)
        if xp is np:
            return cls(T)
        weights, (X, Y, _) = data.row_weights(drop), data.broadcast()
        ones = xp.ones((*X.shape[:-1], 1), X.dtype)
        weights = ones if weights is None else finite(weights) * ones
        centred = finite(xp.concatenate([X, Y], -1) - T.offset[..., None, :])
        logs = xp.log(nonzero(weights)).sum((-2, -1))
        return cls(
            T, _vanishing(T, _sums(xp.concatenate([ones, centred], -1), weights, T.p, logs))
        )

    def merged(self) -> Accumulated:
        """One for all those on the last batch axis."""
        parts, axis = stop_gradient(self.triangle), self.triangle.nobs.ndim - 1
        T = engine.merge(parts)
        if self.change is None:
            return Accumulated(T)
        moved = self.change.moved(finite(parts.offset - T.offset[..., None, :]))
        return Accumulated(T, Change(*(a.sum(axis) for a in moved)))

    def plus(self, other: Accumulated) -> Accumulated:
        """With the rows of the `other` too. Their batches broadcast."""
        xp = namespace(self, other)
        batch = xp.broadcast_shapes(self.triangle.nobs.shape, other.triangle.nobs.shape)

        def spread(rows: Accumulated) -> Accumulated:
            axes = rows.triangle.nobs.ndim
            change = None if xp is np else rows.change or Change.none(rows.triangle)
            return jax.tree.map(
                lambda a: xp.broadcast_to(a, batch + a.shape[axes:]),
                rows._replace(change=change),
            )

        return jax.tree.map(
            lambda *pair: xp.stack(pair, len(batch)), spread(self), spread(other)
        ).merged()

    def reweighted(self, factor: Float[Any, "*#batch"]) -> Accumulated:
        """With each weight multiplied by `factor`."""
        old = stop_gradient(self.triangle)
        xp = namespace(self, factor)
        fixed = stop_gradient(factor)
        logs = old.nobs.astype(factor.dtype) * xp.log(nonzero(factor))
        root_weight = old.root_weight * xp.sqrt(fixed)
        log_weight = old.log_weight + stop_gradient(logs)
        T = old._replace(root_weight=root_weight, log_weight=log_weight)
        gone = fixed == 0
        T = Triangle._make(
            xp.where(gone[(..., *[None] * (a.ndim - gone.ndim))], 0, a) for a in T
        )
        if xp is np:
            return Accumulated(T)
        # About their means, the rows' cross-products are those of a 1 beside the factor.
        lead = [(0, 0)] * old.nobs.ndim
        rows = xp.pad(old.factor, [*lead, (1, 0), (1, 0)]).at[..., 0, 0].set(1)
        sums = _sums(
            rows, ((factor - fixed) * old.root_weight**2)[..., None, None], T.p, logs
        )
        new = _vanishing(T, sums)
        cross, square, log_weight = self.change or Change.none(T)
        cross, square = cross * factor[..., None, None], square * factor[..., None]
        change = Change(new.cross + cross, new.square + square, new.log_weight + log_weight)
        return Accumulated(T, change.moved(finite(old.offset - T.offset)))

    def solve(self) -> Solution:
        T, change = stop_gradient(self.triangle), self.change
        solution = engine.solve_triangle(T)
        if change is None or not is_traced(change):
            return solution
        return with_pivoted(
            *(_changed(one, T, change) for one in (solution, pivoted(solution)))
        )


def _sums(rows: Any, weights: Any, p: int, log_weight: Any) -> Change:
    cross = matmul(rows.mT, weights * rows[..., : 1 + p])
    return Change(cross, (weights * rows[..., 1 + p :] ** 2).sum(-2), log_weight)


def _vanishing(T: Triangle, sums: Change) -> Change:
    return Change(*map(with_derivatives_of, Change.none(T), sums))


def _changed(solution: Solution, T: Triangle, change: Change) -> Solution:
    """The solution after any `change`, found in the design's orthonormal coordinates."""
    (design, response), xp, p = solution, namespace(T), T.p
    basis, coef, offset, scale = finite(
        (design.basis, response.coef, T.offset, response.scale)
    )
    aliased, eye = design.aliased[..., None, :], xp.eye(p, dtype=basis.dtype)
    # Combinations of the design's columns, as combinations of `[1, X - offset]`.
    axes = xp.concatenate([matmul(offset[..., None, :p], basis), basis], -2)
    rest = xp.concatenate(
        [(offset[..., p:] - matvec(coef, offset[..., :p]))[..., None], -coef], -1
    )
    among, with_responses = change.cross[..., : 1 + p, :], change.cross[..., 1 + p :, :]
    gram = xp.where(aliased.mT, 0, matmul(axes.mT, matmul(among, axes)))
    inverse = cholesky(eye + xp.where(aliased, 0, gram))[1]
    root = matmul(xp.where(aliased, 0, basis), inverse.mT)
    new_basis = xp.where(aliased, basis - matmul(root, matmul(inverse, gram)), root)
    pulls = matmul(rest, among) + with_responses
    effects = matmul(xp.where(aliased, 0, matmul(pulls, axes)), inverse.mT)
    rss = change.square + row_sum(rest * (pulls + with_responses)) - row_sum(effects**2)
    weight, sums, mean = among[..., 0, :1], with_responses[..., 0], offset[..., p:]
    centred = -sums * sums / nonzero(T.root_weight[..., None] ** 2 + weight)
    total = change.square + xp.where(
        design.has_constant[..., None], centred, mean * (2 * sums + mean * weight)
    )
    lengths = nonzero(finite(design.unit_stderr))
    lengths = lengths * xp.sqrt(nonzero(row_sum((root / lengths[..., None]) ** 2)))
    changes = (
        new_basis,
        lengths,
        change.log_weight,
        matmul(effects, root.mT),
        rss / scale / scale,
        (total - rss) / scale / scale,
    )
    # The values stay those of the triangle, so XLA computes none of this without a
    # derivative.
    return derivatives.replaced(
        solution, tuple(map(with_derivatives_of, derivatives.smooth(solution), changes))
    )

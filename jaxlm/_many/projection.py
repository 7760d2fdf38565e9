"""Taking a design's fit out of many columns at once, and keeping what is left."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlm._linalg.small import einsum, finite, nonzero, peak, unit_scale
from jaxlm._linalg.tolerances import exact_tolerance
from jaxlm._model.estimates import Estimates, sqrt

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class Remainders(NamedTuple):
    """The residuals of `k` columns. One that is not finite counts as zeros.

    Attributes:
        units: The residuals at unit length.
        length: Their norms.
        terms: The sum of the norms of all that cancelled in each: the measure of rounding.
        failed: Whether the column, or the design, is not finite.
    """

    units: Float[Array, "n k"]
    length: Float[Array, " k"]
    terms: Float[Array, " k"]
    failed: Bool[Array, " k"]


class Projection(NamedTuple):
    """A design, in the coordinates in which it is orthonormal.

    Attributes:
        centred: The orthonormal columns, less `level`.
        level: Their means if the design spans a constant; or else 0.
        ones: That constant, which moves with the design under a derivative; or else zeros.
        to_terms: From those coordinates to the coefficients of columns of unit length.
        rank: How many columns count.
        failed: Whether the design is not finite.
    """

    centred: Float[Array, "n p"]
    level: Float[Array, " p"]
    ones: Float[Array, "n 1"]
    to_terms: Float[Array, "p p"]
    rank: Int[Array, ""]
    failed: Bool[Array, ""]

    @classmethod
    def of(cls, fit: Estimates, X: Float[Array, "n p"]) -> "Projection":
        """`fit` has the design `X`, and no batch."""
        design, X = fit.design, finite(X)
        root, size = finite(design.root), nonzero(jnp.abs(X).max(0, initial=0))
        lengths = sqrt(((X / size) ** 2).sum(0)) * size
        to_terms = lax.stop_gradient(root * lengths[:, None])
        failed = jnp.isnan(design.unit_stderr).any()

        def about(ones: Array) -> "Projection":
            centred, mean = _centre(X, ones)
            rows = einsum("np,pi->ni", centred, root), einsum("p,pi->i", mean, root)
            return cls(*rows, ones, to_terms, design.rank, failed)

        ones = jnp.ones((len(X), 1), X.dtype)
        plain = lax.stop_gradient(about(0 * ones))
        left = plain.remove(ones)
        spanned = (
            design.has_constant | (left.length <= exact_tolerance(X.dtype) * left.terms)[0]
        )
        coef = lax.stop_gradient(einsum("pi,ni->p", root, plain.centred))
        moved = einsum("np,p->n", X - lax.stop_gradient(X), coef)[:, None]
        return about(jnp.where(spanned, ones + moved, 0))

    @property
    def orthonormal(self) -> Float[Array, "n p"]:
        return self.centred + self.level

    def remove(self, columns: Float[Array, "n k"]) -> Remainders:
        size = peak(lax.stop_gradient(columns), 0)
        failed = ~jnp.isfinite(size) | self.failed
        # A power of two, which does not round, keeps the squares in range.
        inverse = unit_scale(jnp.where(failed, 1, size), columns.dtype)
        left, mean = _centre(jnp.where(failed, 0, columns) * inverse, self.ones)
        effects = len(columns) * self.level[:, None] * mean
        # The second projection removes what the rounding of the first has left.
        for _ in range(2):
            part = einsum("np,nk->pk", self.centred, left)
            left, effects = left - einsum("np,pk->nk", self.centred, part), effects + part
        squares = (left * left).sum(0)
        whole = sqrt(squares + (effects * effects).sum(0))
        terms = whole + jnp.abs(einsum("pi,ik->pk", self.to_terms, effects)).sum(0)
        length = sqrt(squares)
        units = left * (1 / nonzero(length))
        return Remainders(
            units, length / inverse, lax.stop_gradient(terms / inverse), failed
        )


def _centre(columns: Float[Array, "n k"], ones: Float[Array, "n 1"]) -> tuple[Array, Array]:
    """Taking a row away first removes a large mean without rounding."""
    first = lax.stop_gradient((ones * columns)[:1].sum(0))
    shifted = columns - ones * first
    mean = einsum("ni,nk->k", ones, shifted) / nonzero((ones * ones).sum())
    return shifted - ones * mean, first + mean

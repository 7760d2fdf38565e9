"""Taking a design's fit out of many columns at once, and keeping what is left."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jax import Array

from jaxlm._linalg import rank
from jaxlm._linalg.small import (
    by_columns,
    einsum,
    finite,
    if_any,
    matmul,
    matmul_like,
    nonzero,
    peak,
    replace,
)
from jaxlm._linalg.tolerances import exact_tolerance, rank_tolerance
from jaxlm._model.estimates import Estimates, sqrt
from jaxlm._runtime.namespace import namespace, nowhere, stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class Remainders(NamedTuple):
    """The residuals of `k` columns. One that is not finite counts as zeros.

    Attributes:
        units: The residuals at unit length.
        length: Their norms.
        terms: The sum of the norms of all that cancelled in each: the measure of rounding.
        noise: How long each could be through the rounding of the data alone.
        failed: Whether the column, or the design, is not finite.
    """

    units: Float[Array, "n k"]
    length: Float[Array, " k"]
    terms: Float[Array, " k"]
    noise: Float[Array, " k"]
    failed: Bool[Array, " k"]


class Projection(NamedTuple):
    """A design, in the coordinates in which it is orthonormal.

    Attributes:
        centred: The orthonormal columns, less `level`.
        level: Their means if the design spans a constant; or else 0.
        ones: That constant, which moves with the design under a derivative; or else zeros.
        to_terms: From those coordinates to the coefficients of columns of unit length.
        single: Which of those columns hold float32 values.
        rank: How many columns count.
        failed: Whether the design is not finite.
    """

    centred: Float[Array, "n p"]
    level: Float[Array, " p"]
    ones: Float[Array, "n 1"]
    to_terms: Float[Array, "p p"]
    single: Bool[Array, " p"]
    rank: Int[Array, ""]
    failed: Bool[Array, ""]

    @classmethod
    def of(cls, fit: Estimates, X: Float[Array, "n p"]) -> "Projection":
        """`fit` has the design `X`, and no batch."""
        xp, design, X = fit.xp, fit.design, finite(by_columns(X))
        root, size = finite(design.root), nonzero(xp.abs(X).max(0, initial=0))
        lengths = sqrt(((X / size) ** 2).sum(0)) * size
        to_terms = stop_gradient(root * lengths[:, None])
        failed, single = xp.isnan(design.unit_stderr).any(), _is_single(X)

        def about(ones: Array) -> "Projection":
            centred, mean = _centre(X, ones)
            rows = matmul_like(centred, root, centred), einsum("p,pi->i", mean, root)
            return cls(*rows, ones, to_terms, single, design.rank, failed)

        ones = xp.ones((len(X), 1), X.dtype)
        if xp is np and design.has_constant:
            return about(ones)
        plain = stop_gradient(about(0 * ones))
        left = plain.remove(ones)
        spanned = (
            design.has_constant | (left.length <= exact_tolerance(X.dtype) * left.terms)[0]
        )
        coef = stop_gradient(einsum("pi,ni->p", root, plain.centred))
        moved = einsum("np,p->n", X - stop_gradient(X), coef)[:, None]
        return about(xp.where(spanned, ones + moved, 0))

    @property
    def orthonormal(self) -> Float[Array, "n p"]:
        return self.centred + self.level

    @property
    def df_with_candidate(self) -> Int[Array, ""]:
        """The residual degrees of freedom with one more column. They may be negative."""
        return len(self.centred) - self.rank - 1

    def remove(self, columns: Float[Array, "n k"]) -> Remainders:
        xp, columns = namespace(self, columns), by_columns(columns)
        size = peak(stop_gradient(columns), 0)
        failed = ~xp.isfinite(size) | self.failed
        # A power of two, which does not round, keeps the squares in range.
        inverse, unit = rank.unit_scale(xp, columns.dtype, replace(failed, 1, size))
        left, mean = _centre(replace(failed, 0, columns) * inverse, self.ones)
        effects = len(columns) * self.level[:, None] * mean
        squares: Any = None
        for _ in range(2):
            part = matmul(self.centred.T, left)
            left, effects = left - matmul_like(self.centred, part, left), effects + part
            squares = einsum("nk,nk->k", left, left)
            # Where much has cancelled, a second projection removes the rounding of the
            # first.
            if nowhere((part * part).sum(0) > squares):
                break
        whole = sqrt(squares + (effects * effects).sum(0))
        each, length = abs(matmul(self.to_terms, effects)), sqrt(squares)
        terms, rounded = whole + each.sum(0), (each * self.single[:, None]).sum(0)
        rounded = rounded + if_any(
            length <= rank.SINGLE_EPS * terms,
            lambda: stop_gradient(whole) * _is_single(columns),
            lambda: xp.zeros_like(whole),
        )
        noise = xp.maximum(rank_tolerance(terms.dtype) * terms, rank.SINGLE_EPS * rounded)
        terms, noise = stop_gradient((terms * unit, noise * unit))
        return Remainders(left * (1 / nonzero(length)), length * unit, terms, noise, failed)


def _is_single(columns: Any) -> Any:
    """Which columns were rounded to float32, and then widened."""
    return rank.column_grades(namespace(columns), stop_gradient(columns)) == rank.SINGLE


def _centre(columns: Float[Array, "n k"], ones: Float[Array, "n 1"]) -> tuple[Array, Array]:
    """Taking a row away first removes a large mean without rounding."""
    # On NumPy the `ones` have no derivative, so they are all alike.
    each = ones[:1] if isinstance(ones, np.ndarray) else ones
    first = stop_gradient((each[:1] * columns[:1]).sum(0))
    shifted = columns - each * first
    mean = matmul(ones.T, shifted)[0] / nonzero((ones * ones).sum())
    return shifted - each * mean, first + mean

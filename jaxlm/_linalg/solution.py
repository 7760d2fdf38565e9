"""What the engine returns: O(p**2) numbers for a design and O(p) for a response."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlm._runtime.namespace import namespace

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class DesignSolution(NamedTuple):
    """What the responses of one design share.

    Attributes:
        basis: In the kept columns, a root of `inv(X'WX)` whose aliased rows are 0. In
            each aliased column, a null vector of `X` whose terms have total size 1.
        unit_stderr: Norms of the root's rows: standard errors when sigma is 1.
        aliased: Which columns depend on earlier ones.
        nobs: Rows that took part.
        log_weight: Sum of the logarithms of their weights.
        constant: Which columns have one nonzero value in all of them.
        pivoted_basis: `basis` for a choice of columns that are far from dependent. The
            solution of least norm needs it. It is nearly always the same choice.
        pivoted_aliased: `aliased` for that choice.
    """

    basis: Float[Array, "*batch p p"]
    unit_stderr: Float[Array, "*batch p"]
    aliased: Bool[Array, "*batch p"]
    nobs: Int[Array, "*batch"]
    log_weight: Float[Array, "*batch"]
    constant: Bool[Array, "*batch p"]
    pivoted_basis: Float[Array, "*batch p p"]
    pivoted_aliased: Bool[Array, "*batch p"]

    @property
    def has_constant(self) -> Bool[Array, "*batch"]:
        return self.constant.any(-1)

    @property
    def rank(self) -> Int[Array, "*batch"]:
        return (~self.aliased).sum(-1, np.int32)

    @property
    def root(self) -> Float[Array, "*batch p p"]:
        """`basis` without its null vectors."""
        return namespace(self.basis).where(self.aliased[..., None, :], 0, self.basis)


class ResponseSolution(NamedTuple):
    """One response's solution. Sums of squares are in units of `scale**2`.

    Attributes:
        coef: Coefficients, 0 where aliased.
        scale: About the norm of the response; a constant for derivatives.
        rss: Residual sum of squares, 0 if it is only rounding error.
        explained: What the fit takes from the sum of squares about the mean, or about
            zero if no column is constant; likewise.
        varies: Whether the response differs from row to row by more than rounding.
        rounding: Norm of a residual that rounding alone could leave.
        pivoted_coef: `coef` for the design's pivoted choice of columns.
    """

    coef: Float[Array, "*batch p"]
    scale: Float[Array, "*batch"]
    rss: Float[Array, "*batch"]
    explained: Float[Array, "*batch"]
    varies: Bool[Array, "*batch"]
    rounding: Float[Array, "*batch"]
    pivoted_coef: Float[Array, "*batch p"]


type Solution = tuple[DesignSolution, ResponseSolution]


def layout(dtype: np.dtype, p: Any, q: Any) -> tuple[list[Any], list[Any]]:
    """The shape after the batch axes, and the type, of each field of a solution."""
    square, row, flags = ((p, p), dtype), ((p,), dtype), ((p,), bool)
    coef, each = ((q, p), dtype), ((q,), dtype)
    return (
        [square, row, flags, ((), np.int32), ((), dtype), flags, square, flags],
        [coef, each, each, each, ((q,), bool), each, coef],
    )


def with_pivoted(solution: Solution, other: Solution) -> Solution:
    """`solution`, whose pivoted choice of columns is that of the `other`."""
    (design, response), (D, Y) = solution, other
    return (
        design._replace(pivoted_basis=D.basis, pivoted_aliased=D.aliased),
        response._replace(pivoted_coef=Y.coef),
    )


def pivoted(solution: Solution) -> Solution:
    """With the basis and the coefficients of the pivoted choice of columns."""
    design, response = solution
    return (
        design._replace(basis=design.pivoted_basis, aliased=design.pivoted_aliased),
        response._replace(coef=response.pivoted_coef),
    )


def choose[T](flags: Bool[Array, "*batch"], yes: T, no: T) -> T:
    """For each dataset, its arrays from `yes` or from `no`."""

    def pick(a: Any, b: Any) -> Any:
        return namespace(a).where(flags[(..., *[None] * (a.ndim - flags.ndim))], a, b)

    return jax.tree.map(pick, yes, no)

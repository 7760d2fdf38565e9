"""What the engine returns: O(p**2) numbers for a design and O(p) for a response."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlm._linalg.cholesky_qr import Factored
from jaxlm._linalg.small import batch_first, replace, total
from jaxlm._linalg.tolerances import exact_tolerance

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
    """

    basis: Float[Array, "*batch p p"]
    unit_stderr: Float[Array, "*batch p"]
    aliased: Bool[Array, "*batch p"]
    nobs: Int[Array, "*batch"]
    log_weight: Float[Array, "*batch"]
    constant: Bool[Array, "*batch p"]

    @property
    def has_constant(self) -> Bool[Array, "*batch"]:
        return self.constant.any(-1)

    @property
    def rank(self) -> Int[Array, "*batch"]:
        return (~self.aliased).sum(-1, jnp.int32)

    @property
    def root(self) -> Float[Array, "*batch p p"]:
        """`basis` without its null vectors."""
        return replace(self.aliased[..., None, :], 0, self.basis)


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
    """

    coef: Float[Array, "*batch p"]
    scale: Float[Array, "*batch"]
    rss: Float[Array, "*batch"]
    explained: Float[Array, "*batch"]
    varies: Bool[Array, "*batch"]
    rounding: Float[Array, "*batch"]


def finish_design(
    factored: Factored, nobs: Int[Array, " k"], log_weight: Float[Array, " k"]
) -> DesignSolution:
    """Return to the original columns."""
    moments, factor = factored.moments, factored.factor
    p = len(factor.basis)
    inverse = jnp.where(factored.good, factored.inverse_length[:p], jnp.nan)
    basis = factored.frame.to_original(factor.basis)
    root = jnp.where(factor.aliased, 0, basis)
    unit_stderr = jnp.sqrt(total(root * root, 1)) * inverse
    # A column of zeros has no size, so any value in it is out of reach.
    size = jnp.where(
        moments.uncentred[:p] == 0,
        float(jnp.finfo(basis.dtype).tiny) ** 0.5,
        total(jnp.abs(basis)),
    )
    basis = jnp.where(factor.aliased, basis / size, basis) * inverse[:, None]
    constant = moments.constant[:p].T
    return DesignSolution(
        batch_first(basis), unit_stderr.T, factor.aliased.T, nobs, log_weight, constant
    )


def finish_riders(factored: Factored) -> ResponseSolution:
    """The solutions for the responses that were factored with the design."""
    moments, factor = factored.moments, factored.factor
    p = len(factor.basis)
    coef = -factored.frame.to_original(factor.residual_vectors())[:p]
    rss = jnp.where(moments.finite[p:], factor.rss, jnp.nan)
    unit = moments.inverse_length[p:] ** 2
    sums = moments.centred[p:] * unit, moments.uncentred[p:] * unit, factored.fitted
    return finish_responses(factored, coef, 1 / factored.inverse_length[p:], rss, *sums)


def finish_responses(
    factored: Factored,
    coef: Float[Array, "p q k"],
    scale: Float[Array, "q k"],
    rss: Float[Array, "q k"],
    centred: Float[Array, "q k"],
    uncentred: Float[Array, "q k"],
    fitted: Float[Array, "q k"],
) -> ResponseSolution:
    """Leave unit length, and set sums of squares at rounding level to zero.

    The sums of squares are the response's, then that of its `fitted` values in the frame.
    """
    p, tolerance = len(coef), exact_tolerance(coef.dtype)
    rounding = tolerance * (1 + total(jnp.abs(coef)))
    good = factored.good & jnp.isfinite(rss + rounding)
    rss = jnp.where(rss <= rounding**2, 0, rss)
    varies, constant = centred > tolerance**2, factored.moments.constant[:p].any(0)
    whole = jnp.where(constant, jnp.where(varies, centred, 0), uncentred)
    # A small explained sum would lose its digits in the subtraction.
    direct = (factored.frame.anchor.any(0) == constant) & (2 * rss > whole)
    explained = jnp.maximum(jnp.where(direct, fitted, whole - rss), 0)
    explained *= total(1 - factored.factor.aliased.astype(coef.dtype)) > constant
    # Selecting the zeros keeps them from turning into -0.
    coef = jnp.where(coef == 0, 0, coef * scale * factored.inverse_length[:p, None])
    return ResponseSolution(
        coef=jnp.where(good, coef, jnp.nan).T,
        scale=scale.T,
        rss=jnp.where(good, rss, jnp.nan).T,
        explained=explained.T,
        varies=varies.T,
        rounding=(rounding * scale).T,
    )

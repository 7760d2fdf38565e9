"""The numbers that a `Fit` stores, and the rules that all its statistics share.

A design's arrays broadcast against its responses'. Wherever a result is undefined, the
arithmetic runs on harmless numbers, so that it adds nothing to another's gradient.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm._linalg.grafts import stand_in
from jaxlm._linalg.small import matmul, matvec, nonzero, row_sum
from jaxlm._linalg.solution import DesignSolution, ResponseSolution
from jaxlm._linalg.tolerances import estimable_tolerance

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int, Real


class Sandwich(NamedTuple):
    """A robust covariance, in the coordinates in which the design is orthonormal.

    Attributes:
        meat: The covariance, in units of the response's `scale**2`.
        floor: The variance that rounding alone could leave in any direction.
        drift: The error in the coefficients, as far as it passes for a cluster's score.
        lone: A unit direction rests on a row of leverage 1 if its product with this
            passes 1.
        df: Degrees of freedom of the tests.
    """

    meat: Float[Array, "*batch p p"]
    floor: Float[Array, "*batch"]
    drift: Float[Array, "*batch p"]
    lone: Float[Array, "*batch p"]
    df: Int[Array, "*batch"]

    def variance(self, units: Float[Array, "*batch k p"]) -> Float[Array, "*batch k"]:
        return row_sum(matmul(units, self.meat) * units)

    def unusable(
        self, units: Float[Array, "*batch k p"], variance: Float[Array, "*batch k"]
    ) -> Bool[Array, "*batch k"]:
        """Whether the `variance` in each unit direction is rounding error, or unknown."""
        terms = matvec(jnp.abs(units), jnp.sqrt(jnp.diagonal(self.meat, 0, -2, -1)))
        noise = estimable_tolerance(units.dtype) * terms**2 + self.floor[..., None]
        noise += 4 * matvec(jnp.abs(units), self.drift) ** 2
        return ~(variance > noise) | (jnp.abs(matvec(units, self.lone)) > 1)


class Constraint(NamedTuple):
    """How many independent constraints bind a fit, and its `unit_stderr` without them."""

    equations: Int[Array, "*batch"]
    unit_stderr: Float[Array, "*batch p"]


class Posterior(NamedTuple):
    """A moderated `sigma`, and its degrees of freedom."""

    sigma: Float[Array, "*batch"]
    df: Float[Array, "*batch"]


class Estimates(NamedTuple):
    """Everything that is known of a fit."""

    design: DesignSolution
    response: ResponseSolution
    sandwich: Sandwich | None = None
    constraint: Constraint | None = None
    posterior: Posterior | None = None

    @property
    def rank(self) -> Int[Array, "*batch"]:
        return self.design.rank - (self.constraint.equations if self.constraint else 0)

    @property
    def saturated(self) -> Bool[Array, "*batch"]:
        return self.design.nobs <= self.rank

    @property
    def no_sigma(self) -> Bool[Array, "*batch"]:
        """Whether nothing is known of the errors' variance."""
        return self.posterior.df == 0 if self.posterior else self.saturated

    @property
    def exact(self) -> Bool[Array, "*batch"]:
        return self.response.rss == 0

    @property
    def df_resid(self) -> Float[Array, "*batch"]:
        """At least 1."""
        return self._count(self.design.nobs - self.rank)

    @property
    def df_test(self) -> Float[Array, "*batch"]:
        """The denominator degrees of freedom of tests and intervals; at least 1."""
        return self._count(self.df_reported)

    @property
    def df_reported(self) -> Real[Array, "*batch"]:
        if self.posterior:
            return self.posterior.df
        return self.sandwich.df if self.sandwich else self.design.nobs - self.rank

    @property
    def sigma(self) -> Float[Array, "*batch"]:
        if self.posterior:
            return self.posterior.sigma
        root = jnp.sqrt(nonzero(self.response.rss) / self.df_resid)
        return jnp.where(self.exact, 0, root * self.response.scale)

    @property
    def root_sizes(self) -> Float[Array, "*batch p"]:
        """The sizes to which the rounding in each row of the design's root is relative."""
        return (self.constraint or self.design).unit_stderr

    def harmless(self) -> tuple["Estimates", Bool[Array, "*batch"]]:
        """The estimates with stand-ins for NaN, and the responses that failed."""
        dtype = self.response.rss.dtype
        safe = jax.tree.map(lambda a: stand_in(a) if a.dtype == dtype else a, self)
        return safe, jnp.isnan(self.response.rss)

    def cast(self, array: Array) -> Array:
        """An argument, in the precision of the fit."""
        return array.astype(self.response.rss.dtype)

    def _count(self, count: Array) -> Array:
        return self.cast(jnp.maximum(count, 1))


def nan_where(undefined: Array, values: Array) -> Array:
    """Unlike a plain `where`, this passes on a derivative that is NaN too."""
    return values + jnp.where(undefined, jnp.nan, jnp.zeros((), values.dtype))


def is_positive(values: Array) -> Array:
    return (values > 0) & (values < jnp.inf)


def sqrt(squares: Array) -> Array:
    """The square root, with derivative 0 at 0. Negative rounding error counts as 0."""
    positive = ~(squares <= 0)
    return jnp.where(positive, jnp.sqrt(jnp.where(positive, squares, 1)), 0)

"""The numbers that a `Fit` stores, and the rules that all its statistics share.

A design's arrays broadcast against its responses'. Wherever a result is undefined, the
arithmetic runs on finite stand-ins, so that it adds nothing to another's gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm._linalg.small import matmul, matvec, nonzero, replace, row_sum
from jaxlm._linalg.solution import DesignSolution, ResponseSolution
from jaxlm._linalg.surrogates import stand_in
from jaxlm._linalg.tolerances import estimable_tolerance
from jaxlm._runtime.namespace import NUMPY_TYPES, namespace, nowhere

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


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
        terms = matvec(abs(units), self.meat.diagonal(0, -2, -1) ** 0.5)
        noise = estimable_tolerance(units.dtype) * terms**2 + self.floor[..., None]
        noise = noise + 4 * matvec(abs(units), self.drift) ** 2
        return ~(variance > noise) | (abs(matvec(units, self.lone)) > 1)


class Constraint(NamedTuple):
    """How many independent constraints bind a fit, and its `unit_stderr` without them."""

    equations: Int[Array, "*batch"]
    unit_stderr: Float[Array, "*batch p"]


class Posterior(NamedTuple):
    """A moderated `sigma` and its degrees of freedom; then those of its prior, if known."""

    sigma: Float[Array, "*batch"]
    df: Float[Array, "*batch"]
    prior_sigma: Float[Array, "*batch"] | None = None
    prior_df: Float[Array, "*batch"] | None = None


class Absorbed(NamedTuple):
    """Fixed effects' degrees of freedom; and the response's squares about its mean.

    Those are in units of its `scale**2`, and from before the effects were removed.
    """

    df: Int[Array, "*batch"]
    total: Float[Array, "*batch"]


class _derived[T]:
    """A property of `Estimates`. Of NumPy arrays, it is computed only once."""

    def __init__(self, formula: Callable[[Any], T]) -> None:
        self.formula, self.__doc__ = formula, formula.__doc__

    def __get__(self, fit: Any, owner: type | None = None) -> T:
        if fit is None:
            return self  # pyright: ignore[reportReturnType]
        value = self.formula(fit)
        # A traced value must not outlive its trace.
        if namespace(value) is np:
            vars(fit)[self.formula.__name__] = value
        return value


class _Parts(NamedTuple):
    design: DesignSolution
    response: ResponseSolution
    sandwich: Sandwich | None = None
    constraint: Constraint | None = None
    posterior: Posterior | None = None
    absorbed: Absorbed | None = None


class Estimates(_Parts):
    """Everything that is known of a fit."""

    def __getstate__(self) -> None:
        """Derived values are not stored."""

    @property
    def xp(self) -> Any:
        return np if isinstance(self.response.rss, NUMPY_TYPES) else jnp

    @property
    def dtype(self) -> np.dtype:
        return self.response.rss.dtype

    @_derived
    def root(self) -> Float[Array, "*batch p p"]:
        return self.design.root

    @_derived
    def rank(self) -> Int[Array, "*batch"]:
        aliased = self.design.aliased
        rank = self.design.rank if not nowhere(aliased) else _full_rank(aliased.shape)
        rank = rank + self.absorbed.df if self.absorbed else rank
        return rank - self.constraint.equations if self.constraint else rank

    @property
    def slopes(self) -> Int[Array, "*batch"]:
        """The free coefficients, apart from an intercept and absorbed effects."""
        return self.rank - (self.absorbed.df if self.absorbed else self.design.has_constant)

    @_derived
    def failed(self) -> Bool[Array, "*batch"]:
        """The responses that could not be fitted."""
        return self.response.rss != self.response.rss

    @_derived
    def saturated(self) -> Bool[Array, "*batch"]:
        return self.design.nobs < self.rank + 1

    @property
    def no_sigma(self) -> Bool[Array, "*batch"]:
        """Whether nothing is known of the errors' variance."""
        return self.posterior.df == 0 if self.posterior else self.saturated

    @_derived
    def exact(self) -> Bool[Array, "*batch"]:
        return self.response.rss == 0

    @_derived
    def df_resid(self) -> Float[Array, "*batch"]:
        """`nobs - rank`, or 1 where that is not positive."""
        return self._divisor(self.design.nobs - self.rank)

    @_derived
    def df_test(self) -> Float[Array, "*batch"]:
        """The denominator degrees of freedom of tests and intervals; at least 1."""
        return self.xp.maximum(self.df_reported, 1)

    @_derived
    def df_reported(self) -> Float[Array, "*batch"]:
        if self.posterior:
            return self.posterior.df
        return self.cast(
            self.sandwich.df if self.sandwich else self.design.nobs - self.rank
        )

    @_derived
    def sigma(self) -> Float[Array, "*batch"]:
        if self.posterior:
            return self.posterior.sigma
        root = self.xp.sqrt(nonzero(self.response.rss) / self.df_resid)
        return replace(self.exact, 0, root * self.response.scale)

    @property
    def root_sizes(self) -> Float[Array, "*batch p"]:
        """The sizes to which the rounding in each row of the design's root is relative."""
        return (self.constraint or self.design).unit_stderr

    def with_stand_ins(self) -> tuple["Estimates", Bool[Array, "*batch"]]:
        """The estimates with stand-ins for NaN, and the responses that failed."""
        if nowhere(failed := self.failed):
            return self, failed
        dtype = self.dtype
        return jax.tree.map(lambda a: stand_in(a) if a.dtype == dtype else a, self), failed

    def cast(self, array: Any) -> Array:
        """An argument, in the precision of the fit."""
        return array if array.dtype == self.dtype else array.astype(self.dtype)

    def _divisor(self, count: Array) -> Array:
        return replace(count <= 0, 1, self.cast(count))


def _full_rank(shape: tuple[int, ...]) -> Any:
    return np.full(shape[:-1], shape[-1], np.int32)[()]


def nan_where(undefined: Array, values: Array) -> Array:
    """Unlike a plain `where`, this passes on a derivative that is NaN too."""
    if isinstance(values, NUMPY_TYPES):
        return replace(undefined, np.nan, values)
    return values + jnp.where(undefined, jnp.nan, jnp.zeros((), values.dtype))


def is_positive(values: Array) -> Array:
    return (values > 0) & (values < np.inf)


def sqrt(squares: Array) -> Array:
    """The square root, with derivative 0 at 0. Negative rounding error counts as 0."""
    zero = squares <= 0
    return replace(zero, 0, namespace(squares).sqrt(replace(zero, 1, squares)))


def with_rank(array: Array, rank: int) -> Array:
    """With leading axes of length 1 up to this many axes."""
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def broadcast_all(shape: tuple[int, ...], *arrays: Array) -> list[Array]:
    """The `arrays`, broadcast to `shape`."""
    return [a if a.shape == shape else namespace(a).full(shape, a) for a in arrays]

"""Linear combinations of the coefficients, each alone: errors, tests and intervals."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._distributions import quantiles, student
from jaxlm._linalg.small import if_any, matmul, matvec, nonzero, row_sum
from jaxlm._linalg.solution import DesignSolution
from jaxlm._linalg.tolerances import estimable_tolerance, exact_tolerance
from jaxlm._model.estimates import Estimates, is_positive, nan_where, sqrt
from jaxlm._model.outcomes import TTest

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class Contrasts(NamedTuple):
    """What a fit says of each row of `C @ coef`. The arrays broadcast, and are finite.

    Attributes:
        estimate: Its value.
        stderr: Its standard error.
        rounding: How far rounding alone could move the estimate.
        inestimable: Whether the fit gives no estimate.
        untestable: Whether it gives no standard error.
        df: Degrees of freedom of the standard error.
    """

    estimate: Float[Array, "*batch k"]
    stderr: Float[Array, "*batch k"]
    rounding: Float[Array, "*batch k"]
    inestimable: Bool[Array, "*batch k"]
    untestable: Bool[Array, "*batch k"]
    df: Float[Array, "*batch 1"]

    @classmethod
    def of(
        cls,
        fit: Estimates,
        C: Float[Array, "*batch k p"] | None = None,
        sigma: Float[Array, "*batch"] | None = None,
    ) -> "Contrasts":
        """Without `C`, the coefficient table. A known `sigma` replaces its estimate."""
        fit, failed = fit.harmless()
        design, response = fit.design, fit.response
        if C is None:
            estimate, terms = response.coef, jnp.abs(response.coef)
            directions, length, sizes = design.root, design.unit_stderr, fit.root_sizes
            undefined, untestable = failed[..., None], design.aliased
        else:
            estimate = matvec(C, response.coef)
            terms = matvec(jnp.abs(C), jnp.abs(response.coef))
            directions, sizes = matmul(C, design.root), matvec(jnp.abs(C), fit.root_sizes)
            length = lengths(fit, directions, sizes)
            undefined = untestable = failed[..., None] | inestimable(design, C)
        untestable |= (failed | fit.no_sigma)[..., None]

        spread = (fit.sigma if sigma is None else sigma)[..., None]
        if sigma is not None:
            untestable |= ~is_positive(spread)
        if fit.sandwich:
            units = directions / nonzero(length)[..., None]
            variance = fit.sandwich.variance(units)
            exact = fit.exact[..., None]
            spread = jnp.where(exact, 0, sqrt(variance) * response.scale[..., None])
            untestable |= ~exact & (length > 0) & fit.sandwich.unusable(units, variance)
        rounding = response.rounding[..., None] * jnp.where(length == 0, sizes, length)
        rounding += exact_tolerance(terms.dtype) * terms
        df = fit.df_test[..., None]
        return cls(estimate, spread * length, rounding, undefined, untestable, df)

    def against(self, value: Array | float) -> tuple[Array, Array, Array]:
        """Finite t values, where they stand for infinite ones, and where for none."""
        difference, exact = self.estimate - value, self.stderr == 0
        undefined = self.untestable | (exact & ~(jnp.abs(difference) > self.rounding))
        return difference / nonzero(self.stderr), exact, undefined

    def tvalue(self, value: Array | float = 0) -> Array:
        t, exact, undefined = self.against(value)
        return nan_where(undefined, jnp.where(exact, jnp.copysign(jnp.inf, t), t))

    def pvalue(self) -> Array:
        undefined, log_pvalue = self.tail()
        return nan_where(undefined, jnp.exp(log_pvalue))

    def log_pvalue(self) -> Array:
        return nan_where(*self.tail())

    def tail(
        self, value: Array | float = 0, alternative: str = "two-sided", normal: bool = False
    ) -> tuple[Array, Array]:
        """Where the p-value is undefined, and its logarithm elsewhere."""
        t, exact, undefined = self.against(value)
        t *= {"two-sided": jnp.sign(t), "less": -1, "greater": 1}[alternative]
        both = student.log_normal_tail(t) if normal else student.log_tail(t, self.df)
        both = jnp.where(exact, -jnp.inf, both)
        if alternative == "two-sided":
            return undefined, both
        return undefined, jnp.where(
            t < 0, jnp.log1p(-jnp.exp(both) / 2), both - math.log(2)
        )

    def bounds(self, log_alpha: Array) -> Float[Array, "*batch k 2"]:
        half = jnp.sqrt(quantiles.critical_value(log_alpha, 1, self.df)) * self.stderr
        bounds = self.estimate[..., None] + half[..., None] * jnp.array([-1, 1], half.dtype)
        return nan_where(self.untestable[..., None], bounds)


@partial(jax.jit, static_argnames="alternative")
def single_tests(
    fit: Estimates, c: Array | None, value: Array, sigma: Array | None, *, alternative: str
) -> TTest:
    """The t test of `c @ coef = value`, or the z test if `sigma` is known."""
    c, value, sigma = jax.tree.map(fit.cast, (c, value, sigma))
    single = c is not None and c.ndim == 1
    rows = Contrasts.of(fit, None if c is None else jnp.atleast_2d(c), sigma)
    value = value[..., None] if single else value
    undefined, log_pvalue = rows.tail(value, alternative, normal=sigma is not None)
    df = fit.df_reported[..., None] if sigma is None else jnp.inf
    columns = jnp.broadcast_arrays(
        nan_where(rows.inestimable, rows.estimate),
        nan_where(rows.untestable, rows.stderr),
        rows.tvalue(value),
        jnp.asarray(df, value.dtype),
        nan_where(undefined, jnp.exp(log_pvalue)),
        nan_where(undefined, log_pvalue),
    )
    return TTest(*(a[..., 0] if single else a for a in columns))


def lengths(
    fit: Estimates, directions: Float[Array, "*batch k p"], sizes: Float[Array, "*batch k"]
) -> Float[Array, "*batch k"]:
    """Norms of `directions`, whose terms had these `sizes`; 0 where constraints fix one."""
    sizes = lax.stop_gradient(nonzero(sizes))
    squares = row_sum((directions / sizes[..., None]) ** 2)
    if fit.constraint:
        squares = jnp.where(squares > estimable_tolerance(sizes.dtype) ** 2, squares, 0)
    return sqrt(squares) * sizes


def inestimable(
    design: DesignSolution, C: Float[Array, "*batch k p"]
) -> Bool[Array, "*batch k"]:
    """Whether a row leaves the fitted rows' span by more than rounding can explain."""
    basis, C = lax.stop_gradient((design.basis, C))
    aliased = design.aliased[..., None, :]

    def check() -> Array:
        parts = matmul(C, basis)
        # A null vector is known to rounding on the fitted rows, and less well far away.
        distance = jnp.linalg.norm(jnp.where(aliased, 0, parts), axis=-1, keepdims=True)
        terms = matmul(jnp.abs(C), jnp.abs(basis)) + distance
        return (aliased & (jnp.abs(parts) > estimable_tolerance(C.dtype) * terms)).any(-1)

    shape = (*jnp.broadcast_shapes(basis.shape[:-2], C.shape[:-2]), C.shape[-2])
    return if_any(aliased, check, lambda: jnp.zeros(shape, bool))

"""Linear combinations of the coefficients, each alone: errors, tests and intervals."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlm._distributions import student
from jaxlm._linalg.small import if_any, matmul, matvec, nonzero, replace, row_sum
from jaxlm._linalg.solution import DesignSolution
from jaxlm._linalg.tolerances import estimable_tolerance, exact_tolerance
from jaxlm._model.estimates import Estimates, broadcast_all, is_positive, nan_where, sqrt
from jaxlm._model.outcomes import TTest, interval
from jaxlm._runtime.namespace import namespace, nowhere, stop_gradient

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
    rounding: Float[Array, "*batch k"] | float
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
        fit, failed = fit.with_stand_ins()
        design, response = fit.design, fit.response
        if C is None:
            estimate, length = response.coef, design.unit_stderr
            directions, sizes = fit.root, fit.root_sizes
            undefined, untestable = failed[..., None], design.aliased
        else:
            estimate = matvec(C, response.coef)
            directions, sizes = matmul(C, fit.root), matvec(abs(C), fit.root_sizes)
            length = lengths(fit, directions, sizes)
            undefined = untestable = _either(inestimable(design, C), failed)
        untestable = _either(untestable, failed | fit.no_sigma)

        spread = (fit.sigma if sigma is None else sigma)[..., None]
        if sigma is not None:
            untestable = _either(untestable, ~is_positive(sigma))
        if fit.sandwich:
            units = directions / nonzero(length)[..., None]
            variance = fit.sandwich.variance(units)
            exact = fit.exact[..., None]
            spread = replace(exact, 0, sqrt(variance) * response.scale[..., None])
            unusable = ~exact & (length > 0) & fit.sandwich.unusable(units, variance)
            untestable = untestable | unusable
        stderr, rounding = spread * length, 0.0
        # Rounding matters only to the test of an estimate that has no error.
        if not nowhere(stderr == 0):
            terms = abs(estimate) if C is None else matvec(abs(C), abs(response.coef))
            rounding = response.rounding[..., None] * replace(length == 0, sizes, length)
            rounding = rounding + exact_tolerance(fit.dtype) * terms
        df = fit.df_test[..., None]
        return cls(estimate, stderr, rounding, undefined, untestable, df)

    def against(self, value: Array | None = None) -> "Ratios":
        """The tests that the estimates equal `value`, or 0."""
        difference = self.estimate if value is None else self.estimate - value
        if nowhere(exact := self.stderr == 0):
            return Ratios(difference / self.stderr, exact, self.untestable, self.df)
        undefined = self.untestable | (exact & ~(abs(difference) > self.rounding))
        return Ratios(difference / nonzero(self.stderr), exact, undefined, self.df)

    def tvalue(self) -> Array:
        return self.against().tvalue()

    def pvalue(self) -> Array:
        return self.against().pvalues()[0]

    def log_pvalue(self) -> Array:
        ratios = self.against()
        return nan_where(ratios.undefined, ratios.log_tail())

    def bounds(self, critical: Array) -> Float[Array, "*batch k 2"]:
        """Intervals of `critical` standard errors on each side."""
        bounds = interval(self.estimate, critical * self.stderr)
        return nan_where(self.untestable[..., None], bounds)


class Ratios(NamedTuple):
    """Estimates over their standard errors.

    Attributes:
        t: Finite values.
        exact: Where they stand for infinite ones.
        undefined: Where they stand for none.
        df: Their degrees of freedom.
    """

    t: Float[Array, "*batch k"]
    exact: Bool[Array, "*batch k"]
    undefined: Bool[Array, "*batch k"]
    df: Float[Array, "*batch 1"]

    def tvalue(self) -> Array:
        t = self.t
        if not nowhere(self.exact):
            xp = namespace(t)
            t = xp.where(self.exact, xp.copysign(np.inf, t), t)
        return nan_where(self.undefined, t)

    def pvalues(
        self, alternative: str = "two-sided", normal: bool = False
    ) -> tuple[Array, Array]:
        """The p-values and their logarithms."""
        log_tail = self.log_tail(alternative, normal)
        pvalue = namespace(log_tail).exp(log_tail)
        return nan_where(self.undefined, pvalue), nan_where(self.undefined, log_tail)

    def log_tail(self, alternative: str = "two-sided", normal: bool = False) -> Array:
        """The logarithms of the p-values, with stand-ins where they are undefined."""
        t, xp = self.t, namespace(self.t)
        if alternative != "two-sided":
            t = -t if alternative == "less" else t
        elif xp is not np:
            t = t * xp.sign(t)  # This gives the even function a derivative of 0 at 0.
        both = student.log_normal_tail(t) if normal else student.log_tail(t, self.df)
        both = replace(self.exact, -np.inf, both)
        if alternative == "two-sided":
            return both
        return xp.where(t < 0, xp.log1p(-xp.exp(both) / 2), both - math.log(2))


def single_tests(
    fit: Estimates, c: Array | None, value: Array, sigma: Array | None, *, alternative: str
) -> TTest:
    """The t test of `c @ coef = value`, or the z test if `sigma` is known."""
    single = c is not None and c.ndim == 1
    C = None if c is None else fit.cast(c[None] if single else c)
    rows = Contrasts.of(fit, C, None if sigma is None else fit.cast(sigma))
    return tabulate(fit, rows, value, alternative, single, normal=sigma is not None)


def tabulate(
    fit: Estimates,
    rows: Contrasts,
    value: Array,
    alternative: str,
    single: bool,
    normal: bool = False,
) -> TTest:
    """The tests that `rows` equal `value`; for a `single` row, without the axis of rows."""
    ratios = rows.against(fit.cast(value[..., None] if single else value))
    df = fit.xp.asarray(np.inf, fit.dtype) if normal else fit.df_reported[..., None]
    columns = broadcast_all(
        ratios.t.shape,
        nan_where(rows.inestimable, rows.estimate),
        nan_where(rows.untestable, rows.stderr),
        ratios.tvalue(),
        df,
        *ratios.pvalues(alternative, normal),
    )
    return TTest(*[a[..., 0] for a in columns] if single else columns)


def lengths(
    fit: Estimates, directions: Float[Array, "*batch k p"], sizes: Float[Array, "*batch k"]
) -> Float[Array, "*batch k"]:
    """Norms of `directions`, whose terms had these `sizes`; 0 where constraints fix one."""
    sizes = stop_gradient(nonzero(sizes))
    scaled = directions / sizes[..., None]
    squares = row_sum(scaled * scaled)
    if fit.constraint:
        squares = fit.xp.where(squares > estimable_tolerance(fit.dtype) ** 2, squares, 0)
    return sqrt(squares) * sizes


def inestimable(
    design: DesignSolution, C: Float[Array, "*batch k p"]
) -> Bool[Array, "*batch k"]:
    """Whether a row leaves the fitted rows' span by more than rounding can explain."""
    xp, basis, C = namespace(design.basis, C), stop_gradient(design.basis), stop_gradient(C)
    aliased = design.aliased[..., None, :]

    def check() -> Array:
        parts = matmul(C, basis)
        # A null vector is known to rounding on the fitted rows, and less well far away.
        distance = xp.linalg.norm(xp.where(aliased, 0, parts), axis=-1, keepdims=True)
        terms = matmul(abs(C), abs(basis)) + distance
        return (aliased & (abs(parts) > estimable_tolerance(C.dtype) * terms)).any(-1)

    batch = np.broadcast_shapes if xp is np else jax.numpy.broadcast_shapes
    shape = C.shape[:-1] if basis.ndim == 2 else batch((*basis.shape[:-2], 1), C.shape[:-1])
    return if_any(aliased, check, lambda: xp.zeros(shape, bool))


def _either(each: Bool[Array, "*batch k"], whole: Bool[Array, "*batch"]) -> Array:
    return each if nowhere(whole) else each | whole[..., None]

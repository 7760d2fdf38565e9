"""The attributes of a `Fit`, each computed when first asked."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from jax import Array

from jaxlm._model import statistics
from jaxlm._model.estimates import Estimates
from jaxlm._runtime import calls

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Attributes:
    """In the shapes, `*batch` ends with the axis of responses if there are several."""

    _estimates: Estimates

    @property
    def coef(self) -> Float[Array, "*batch p"]:
        """Least-squares coefficients; 0 where aliased."""
        coef = self._estimates.response.coef
        return self._statistic(statistics.coef) if isinstance(coef, np.ndarray) else coef

    @property
    def stderr(self) -> Float[Array, "*batch p"]:
        """Standard errors of `coef`; NaN where aliased."""
        return self._statistic(statistics.stderr)

    @property
    def tvalue(self) -> Float[Array, "*batch p"]:
        """`coef / stderr`."""
        return self._statistic(statistics.tvalue)

    @property
    def pvalue(self) -> Float[Array, "*batch p"]:
        """Two-sided p-values of the t tests that each coefficient is 0."""
        return self._statistic(statistics.pvalue)

    @property
    def log_pvalue(self) -> Float[Array, "*batch p"]:
        """The natural logarithm of `pvalue`, right even where that underflows to 0."""
        return self._statistic(statistics.log_pvalue)

    @property
    def aliased(self) -> Bool[Array, "*batch p"]:
        """Which columns were dropped because they depend on earlier ones."""
        return self._statistic(statistics.aliased)

    @property
    def cov(self) -> Float[Array, "*batch p p"]:
        """Covariance of `coef`; NaN in aliased rows and columns."""
        return self._statistic(statistics.cov)

    @property
    def cov_unscaled(self) -> Float[Array, "*batch p p"]:
        """`inv(X'WX)` for the kept columns; NaN in aliased rows and columns."""
        return self._statistic(statistics.cov_unscaled)

    @property
    def rss(self) -> Float[Array, "*batch"]:
        """Weighted residual sum of squares."""
        return self._statistic(statistics.rss)

    @property
    def sigma(self) -> Float[Array, "*batch"]:
        """Residual standard error: `sqrt(rss / df_resid)`."""
        return self._statistic(statistics.sigma)

    @property
    def sigma2_mle(self) -> Float[Array, "*batch"]:
        """Maximum-likelihood estimate of the variance: `rss / nobs`."""
        return self._statistic(statistics.sigma2_mle)

    @property
    def nobs(self) -> Int[Array, "*batch"]:
        """Rows used: those of positive weight that were not dropped."""
        return self._statistic(statistics.nobs)

    @property
    def rank(self) -> Int[Array, "*batch"]:
        """Columns that are not aliased, and absorbed effects."""
        return self._statistic(statistics.rank)

    @property
    def df_resid(self) -> Int[Array, "*batch"]:
        """Residual degrees of freedom: `nobs - rank`."""
        return self._statistic(statistics.df_resid)

    @property
    def r_squared(self) -> Float[Array, "*batch"]:
        """Share of the squares explained: centred if `X` has a constant column."""
        return self._statistic(statistics.r_squared)

    @property
    def within_r_squared(self) -> Float[Array, "*batch"]:
        """`r_squared` after absorbed effects are removed; without any, the same."""
        return self._statistic(statistics.within_r_squared)

    @property
    def adj_r_squared(self) -> Float[Array, "*batch"]:
        """`r_squared`, with each sum of squares divided by its degrees of freedom."""
        return self._statistic(statistics.adj_r_squared)

    @property
    def loglik(self) -> Float[Array, "*batch"]:
        """The normal log-likelihood at `coef` and `sigma2_mle`."""
        return self._statistic(statistics.loglik)

    @property
    def aic(self) -> Float[Array, "*batch"]:
        """`2 * (rank + 1) - 2 * loglik`: the variance counts as a parameter."""
        return self._statistic(statistics.aic)

    @property
    def bic(self) -> Float[Array, "*batch"]:
        """`log(nobs) * (rank + 1) - 2 * loglik`."""
        return self._statistic(statistics.bic)

    @property
    def min_norm_coef(self) -> Float[Array, "*batch p"]:
        """The shortest of the least-squares solutions, as the pseudoinverse gives it."""
        return self._statistic(statistics.min_norm_coef)

    @property
    def prior_sigma(self) -> Float[Array, "*batch"]:
        """After `moderate`, the standard deviation toward which `sigma` is shrunk."""
        self._need_prior()
        return self._statistic(statistics.prior_sigma)

    @property
    def prior_df(self) -> Float[Array, "*batch"]:
        """After `moderate`, the degrees of freedom that `prior_sigma` is worth."""
        self._need_prior()
        return self._statistic(statistics.prior_df)

    def _need_prior(self) -> None:
        if getattr(self._estimates.posterior, "prior_df", None) is None:
            raise AttributeError(
                "This fit has no prior. Call `jaxlm.moderate` on it first."
            )

    def _statistic(self, formula: Callable[..., Array]) -> Array:
        fit = self._estimates
        return calls.cached(self, formula.__name__, formula, fit.dtype, fit)

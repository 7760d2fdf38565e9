"""`Fit`: what a fitted linear model can be asked."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, final

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm._display import summary
from jaxlm._inputs import checks, precision
from jaxlm._inputs.arrays import AnyArray, ArrayLike, check_same_rows, is_traced, real_array
from jaxlm._model import indexing, prediction, statistics
from jaxlm._numerics.solution import DesignSolution, ResponseSolution

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Fitted linear models: one, or a batch. Made by `fit`.

    It keeps O(p**2) numbers per dataset, and computes each statistic when first asked.
    In the shapes below, `*batch` ends with the axis of responses if there are several.

    Examples:
        >>> X = jaxlm.add_intercept([0, 1, 2, 3])
        >>> fit = jaxlm.fit(X, [[1, 0], [3, 2], [2, 5], [5, 6]])
        >>> print(len(fit), fit.r_squared.round(4), fit[1].coef.round(4))
        2 [0.6914 0.9692] [0.1 2.1]
    """

    _design: DesignSolution
    _response: ResponseSolution
    _many: bool = dataclasses.field(metadata={"static": True})

    @property
    def coef(self) -> Float[Array, "*batch p"]:
        """Least-squares coefficients; 0 where aliased."""
        return self._response.coef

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
        """Columns that are not aliased."""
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

    def conf_int(self, level: float = 0.95) -> Float[Array, "*batch p 2"]:
        """Confidence intervals for the coefficients, from the t distribution.

        Args:
            level: The chance that each interval covers its coefficient.

        Returns:
            Lower and upper bounds on the last axis.

        Examples:
            >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> fit.conf_int(0.9).round(3).tolist()
            [[-1.739, 3.939], [-0.417, 2.617]]
        """
        checked = checks.read_level(level)
        # On the host, before float32 can round a level close to 1.
        log_alpha = jnp.log1p(-checked) if is_traced(checked) else np.log1p(-float(checked))
        return self._call(statistics.conf_int, real_array("level", log_alpha))

    def predict(
        self, X: Float[ArrayLike, "*batch m p"]
    ) -> Float[Array, "*batch m"] | Float[Array, "*batch m q"]:
        """The fitted mean at each row of `X`; NaN where an aliased design cannot tell.

        Args:
            X: Rows for each dataset, or one matrix for all of them.

        Returns:
            Predictions, laid out like `y`.

        Examples:
            >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> fit.predict(jaxlm.add_intercept([4, 10])).round(4).tolist()
            [5.5, 12.1]
        """
        X = real_array("X", X)
        prediction.prediction_shape(self.coef.shape, self._many, X.shape)
        return self._call(prediction.predict, X, many=self._many)

    def residuals(
        self,
        X: Float[ArrayLike, "*batch m p"],
        y: Float[ArrayLike, "*batch m"] | Float[ArrayLike, "*batch m q"],
    ) -> Float[Array, "*batch m"] | Float[Array, "*batch m q"]:
        """`y - predict(X)`, not weighted.

        Examples:
            >>> X, y = jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5]
            >>> jaxlm.fit(X, y).residuals(X, y).round(4).tolist()
            [-0.1, 0.8, -1.3, 0.6]
        """
        check_same_rows(X=X, y=y)
        X, y = real_array("X", X), real_array("y", y)
        shape = prediction.prediction_shape(self.coef.shape, self._many, X.shape)
        if y.shape != shape:
            raise ValueError(
                f"`y` has shape {y.shape}, but the predictions for `X` have {shape}. Lay "
                "it out like the response that was fitted."
            )
        return self._call(prediction.residuals, X, y, many=self._many)

    def summary(self, names: Sequence[str] | None = None) -> str:
        """The table that R's `summary` prints, or a short overview of a batch. Eager.

        Args:
            names: One for each column of `X`. By default `x0`, `x1` and so on.

        Examples:
            >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> fit.summary(["(Intercept)", "dose"])
            Coefficients:
                        Estimate Std. Error t value Pr(>|t|)
            (Intercept)   1.1000     0.9721   1.132    0.375
            dose          1.1000     0.5196   2.117    0.168
            <BLANKLINE>
            Residual standard error: 1.162 on 2 degrees of freedom
            Multiple R-squared:  0.6914,  Adjusted R-squared:  0.5371
        """
        if is_traced(self):
            raise TypeError(
                "`summary` needs numbers, but this fit is traced. Return the fit from "
                "`jit`, `vmap` or `grad`, and call `summary` outside."
            )
        labels = checks.read_names(names, self.coef.shape[-1])
        with jax.core.eval_context():
            table = summary.Table(
                *(np.asarray(getattr(self, f)) for f in summary.Table._fields)
            )
        return summary.render(table, labels)

    def __getitem__(self, key: Any) -> "Fit":
        """One member or a part of the batch, indexed as NumPy would index `sigma`."""
        return Fit(*indexing.select(self._design, self._response, self._many, key))

    def __len__(self) -> int:
        if self.coef.ndim == 1:
            raise TypeError(
                "This is a single fit, which has no length. `nobs` counts its rows."
            )
        return len(self.coef)

    def __iter__(self) -> Iterator["Fit"]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Fit(coef={self.coef!r})"

    def _statistic(self, formula: Callable[..., Array]) -> Array:
        name = f"_{formula.__name__}"
        if name in vars(self):
            return vars(self)[name]
        value = precision.run(formula, self.coef.dtype, self._design, self._response)
        # A traced value must not outlive its trace.
        if not is_traced(value):
            vars(self)[name] = value
        return value

    def _call(
        self, method: Callable[..., Array], *arrays: AnyArray, **options: Any
    ) -> Array:
        dtype = self.coef.dtype
        copies = (precision.cast(a, dtype) for a in arrays)
        return precision.run(
            method, dtype, self._design, self._response, *copies, **options
        )

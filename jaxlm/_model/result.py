"""`Fit`: what a fitted linear model can be asked."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import jax
import numpy as np
from jax import Array

from jaxlm import stored
from jaxlm._display import summary
from jaxlm._inputs import arguments, checks
from jaxlm._inputs.alignment import (
    check_columns,
    check_entries,
    check_same_rows,
    with_index,
)
from jaxlm._inputs.arguments import Alternative
from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._model import (
    constraints,
    contrasts,
    delta,
    hypotheses,
    indexing,
    prediction,
    reporting,
    statistics,
)
from jaxlm._model.attributes import Attributes
from jaxlm._model.estimates import Estimates
from jaxlm._model.kinds import Kind
from jaxlm._model.outcomes import FTest, Region, TTest
from jaxlm._runtime import calls, precision
from jaxlm._runtime.namespace import AnyArray, is_traced, outside_traces

if TYPE_CHECKING:
    from jaxtyping import Float


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit(Attributes, stored.Unnumbered):
    """Fitted linear models: one, or a batch. Made by `fit`.

    It keeps O(p**2) numbers per dataset, and computes each statistic when first asked.
    In the shapes below, `*batch` ends with the axis of responses if there are several.

    Examples:
        >>> X = jaxlm.add_intercept([0, 1, 2, 3])
        >>> fit = jaxlm.fit(X, [[1, 0], [3, 2], [2, 5], [5, 6]])
        >>> print(len(fit), fit.r_squared.round(4), fit[1].coef.round(4))
        2 [0.6914 0.9692] [0.1 2.1]
    """

    _kind: Kind = dataclasses.field(metadata={"static": True})
    _is_curve: ClassVar[bool] = False

    def t_test(
        self,
        c: Float[ArrayLike, " p"] | Float[ArrayLike, "k p"] | Callable | None = None,
        value: ArrayLike = 0,
        *,
        alternative: Alternative = "two-sided",
    ) -> TTest:
        """Test `c @ beta = value` by `(c @ coef - value) / stderr`, which follows t.

        Args:
            c: A contrast, or several, each tested alone. By default, each coefficient.
                Or a JAX function of one fit's coefficients that gives a number or a
                vector, whose standard errors then come from the delta method.
            value: The null value: one, or one for each contrast or fit.
            alternative: On which side of `value` to look for `c @ beta`.

        Returns:
            Fields of shape `(*batch,)` for one contrast, or else `(*batch, k)`. They are
            NaN for a contrast that an aliased design cannot estimate.

        Examples:
            >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> fit.t_test([0, 1], 0.5, alternative="greater")
            TTest
             estimate stderr statistic df pvalue log_pvalue
                  1.1 0.5196     1.155  2 0.1838     -1.694
            >>> print(fit.t_test(lambda coef: -coef[0] / coef[1]).stderr.round(4))
            1.2937
        """
        if callable(c):
            checks.check_choice("alternative", alternative, arguments.ALTERNATIVES)
            values, jacobians = delta.linearise(c, self._estimates)
            value = arguments.read_values("value", value, values.shape, "estimate")
            options = {"alternative": alternative, "curve": self._is_curve}
            return self._call(delta.tests, values, jacobians, value, **options)
        return self._test_each(c, value, None, alternative)

    def z_test(
        self,
        c: Float[ArrayLike, " p"] | Float[ArrayLike, "k p"] | None = None,
        value: ArrayLike = 0,
        *,
        sigma: Float[ArrayLike, "*#batch"],
        alternative: Alternative = "two-sided",
    ) -> TTest:
        """`t_test` where the errors' standard deviation `sigma` is known.

        Examples:
            >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> print(fit.z_test([0, 1], sigma=1).pvalue.round(4))
            0.0139
        """
        return self._test_each(c, value, self._read_sigma(sigma), alternative)

    def f_test(
        self,
        A: Float[ArrayLike, " p"] | Float[ArrayLike, "k p"] | None = None,
        b: ArrayLike = 0,
        *,
        sigma: Float[ArrayLike, "*#batch"] | None = None,
    ) -> FTest:
        """Test `A @ beta = b` jointly.

        With `d = A @ coef - b`, the statistic is `d @ inv(A @ cov @ A.T) @ d / df_num`.

        Args:
            A: The hypothesis. By default, that every coefficient but the intercept is 0.
                Redundant rows lower `df_num`; contradictory or inestimable ones give NaN.
            b: One value, or one for each row.
            sigma: The errors' standard deviation, if known. The statistic is then not
                divided by `df_num`, and follows chi-squared.

        Examples:
            >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> fit.f_test([[1, 0], [0, 1]], [0, 1])
            FTest
             statistic df_num df_den pvalue log_pvalue
                 2.333      2      2    0.3     -1.204
        """
        known = None if sigma is None else self._read_sigma(sigma)
        return self._call(hypotheses.joint_test, *self._read_hypothesis(A, b), known)

    def lr_test(
        self,
        A: Float[ArrayLike, " p"] | Float[ArrayLike, "k p"] | None = None,
        b: ArrayLike = 0,
    ) -> FTest:
        """`f_test`, with twice the log-likelihood ratio as its statistic.

        That is `nobs * log(1 + F * df_num / df_den)`, so its exact p-value is the F test's.

        Examples:
            >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> print(fit.lr_test().statistic.round(4))
            4.7032
        """
        self._need_likelihood("`lr_test`", "Use `f_test`")
        hypothesis = self._read_hypothesis(A, b)
        return self._call(hypotheses.joint_test, *hypothesis, None, likelihood_ratio=True)

    def constrain(
        self, A: Float[ArrayLike, " p"] | Float[ArrayLike, "k p"], b: ArrayLike = 0
    ) -> "Fit":
        """The least-squares fit under `A @ beta = b`.

        Each independent row lowers `rank` by one. A coefficient that the rows fix has
        `stderr` 0. Contradictory or inestimable rows give NaN.

        Examples:
            >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> print(fit.constrain([0, 1], 1).coef.round(4))
            [1.25 1.  ]
        """
        self._need_likelihood("`constrain`", "Use `f_test`")
        if A is None:
            raise TypeError("`A` is None. Pass the rows of `A @ beta = b`.")
        hypothesis = self._read_hypothesis(A, b)
        return self._with(self._call(constraints.constrain, *hypothesis))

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
        return self._call(statistics.conf_int, arguments.read_level(level))

    def sigma_conf_int(self, level: float = 0.95) -> Float[Array, "*batch 2"]:
        """A confidence interval for sigma, from `rss / sigma**2` following chi-squared.

        Examples:
            >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> fit.sigma_conf_int().round(3).tolist()
            [0.605, 7.302]
        """
        self._kind.need_equal_variances(
            "`sigma_conf_int`", "Use `conf_int` for the coefficients"
        )
        return self._call(statistics.sigma_conf_int, arguments.read_level(level))

    def conf_region(
        self, A: Float[ArrayLike, "k p"] | None = None, level: float = 0.95
    ) -> Region:
        """The confidence ellipsoid for `A @ beta`: the values that `f_test` accepts.

        Args:
            A: By default, the identity: a region for all the coefficients.
            level: The chance that the region covers `A @ beta`.

        Examples:
            >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> print(fit.conf_region().contains([0, 1]))
            True
        """
        rows = np.eye(self.coef.shape[-1]) if A is None else self._read_contrasts("A", A)
        region = self._call(hypotheses.region, rows, arguments.read_level(level))
        return dataclasses.replace(region, _names=self._names if A is None else ())

    def predict(
        self, X: Float[ArrayLike, "*batch m p"]
    ) -> Float[Array, "*batch m"] | Float[Array, "*batch m q"]:
        """The fitted mean at each row of `X`; NaN where an aliased design cannot tell.

        Args:
            X: Rows for each dataset, or one matrix for all of them.

        Returns:
            Predictions, laid out like `y`. For a pandas frame they keep its index.

        Examples:
            >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> fit.predict(jaxlm.add_intercept([4, 10])).round(4).tolist()
            [5.5, 12.1]
        """
        return self._labelled(self._at_rows(prediction.predict, self._read_rows(X)[0]), X)

    def predict_interval(
        self,
        X: Float[ArrayLike, "*batch m p"],
        *,
        kind: Literal["prediction", "confidence"] = "prediction",
        level: float = 0.95,
        weights: ArrayLike | None = None,
        simultaneous: bool = False,
    ) -> Float[Array, "*batch m 2"] | Float[Array, "*batch m q 2"]:
        """Intervals at each row of `X`, for a new response or for its mean.

        Args:
            X: Rows for each dataset, or one matrix for all of them.
            kind: `"prediction"` for a new response, or `"confidence"` for its mean.
            level: The chance that each interval covers its target.
            weights: Inverse variances of the new responses, per row or laid out like
                the predictions. A weighted fit needs them for `"prediction"`.
            simultaneous: With `kind="confidence"`, Working and Hotelling's band, which
                covers the mean at all possible rows at once with chance `level`.

        Returns:
            Laid out like `predict(X)`, with lower and upper bounds on a last axis.

        Examples:
            >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> fit.predict_interval([[1, 4]], kind="confidence").round(3).tolist()
            [[-0.623, 11.623]]
        """
        checks.check_choice("kind", kind, ("prediction", "confidence"))
        if simultaneous and kind == "prediction":
            raise ValueError(
                "`simultaneous` is true, but no band covers all new responses at once. "
                'Pass kind="confidence" for a band around the mean.'
            )
        check_same_rows(X=X, weights=weights)
        check_columns("weights", weights, self._kind.responses, "the fit")
        rows, shape = self._read_rows(X)
        if kind == "prediction":
            self._kind.need_noise(weights, 'kind="confidence"')
        weights = prediction.read_weights(
            1 if weights is None else weights, shape, self._kind.many
        )
        noise = weights if kind == "prediction" else None
        log_alpha = arguments.read_level(level)
        method = prediction.band if simultaneous else prediction.interval
        bounds = self._at_rows(method, rows, noise, log_alpha)
        return (
            with_index(bounds, X, columns=("lower", "upper")) if len(shape) == 1 else bounds
        )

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
        check_columns("y", y, self._kind.responses, "the fit")
        (rows, shape), response = self._read_rows(X), real_array("y", y)
        if response.shape != shape:
            raise ValueError(
                f"`y` has shape {response.shape}, but the predictions for `X` have "
                f"{shape}. Lay it out like the response that was fitted."
            )
        return self._labelled(self._at_rows(prediction.residuals, rows, response), X, y)

    def summary(self, names: Sequence[str] | None = None) -> str:
        """The table that R's `summary` prints, or a short overview of a batch. Eager.

        Args:
            names: One for each column of `X`. By default, those of a frame; or else
                `x0`, `x1` and so on.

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
            F-statistic: 4.481 on 1 and 2 DF,  p-value: 0.1685
        """
        if is_traced(self):
            raise TypeError(
                "`summary` needs numbers, but this fit is traced. Return the fit from "
                "`jit`, `vmap` or `grad`, and call `summary` outside."
            )
        if names is None and self._names:
            names = self._names
        labels = checks.read_names(names, self.coef.shape[-1])
        with outside_traces():
            table, overall = reporting.report(self._estimates, not self._is_curve)
        errors = "moderated" if self._estimates.posterior else self._kind.covariance
        return summary.render(table, labels, overall, errors)

    def __getitem__(self, key: Any) -> "Fit":
        """One member or a part of the batch, indexed as NumPy would index `sigma`."""
        estimates, kind = indexing.select(self._estimates, self._kind, key)
        return self._with(estimates, _kind=kind)

    def __len__(self) -> int:
        if self.coef.ndim == 1:
            raise TypeError(
                "This is a single fit, which has no length. `nobs` counts its rows."
            )
        return len(self.coef)

    def __iter__(self) -> Iterator["Fit"]:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return stored.store("linear", self._estimates, self._kind)

    @classmethod
    def _restored(cls, estimates: Estimates, kind: Kind, **_: Any) -> "Fit":
        return cls(estimates, kind)

    # A copy need not go by way of the host's memory, where traced values cannot.
    def __copy__(self) -> "Fit":
        return self

    def __deepcopy__(self, memo: object) -> "Fit":
        return self

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"{type(self).__name__}(coef={self.coef!r})"

    def _call[T](
        self, method: Callable[..., T], *arrays: AnyArray | None, **options: Any
    ) -> T:
        dtype = self._estimates.dtype
        return calls.run(
            method, dtype, self._estimates, *precision.cast(arrays, dtype), **options
        )

    def _with(self, estimates: Estimates, **changes: Any) -> "Fit":
        return dataclasses.replace(self, _estimates=estimates, **changes)

    @property
    def _names(self) -> tuple[str, ...]:
        """Those of the coefficients, if they have any."""
        return self._kind.columns

    def _read_contrasts(self, name: str, rows: ArrayLike) -> AnyArray:
        check_entries(name, rows, self._names, "the fit")
        return arguments.read_rows(name, rows, self.coef.shape[-1])

    def _read_rows(self, X: ArrayLike) -> tuple[AnyArray, tuple[int, ...]]:
        """New rows, and the shape of their predictions."""
        if self._estimates.absorbed:
            raise ValueError(
                "This fit has absorbed effects, but does not hold them, so it cannot "
                "predict. "
                'Use `jaxlm.lm("y ~ x | firm", data)`, whose model does.'
            )
        check_columns("X", X, self._kind.columns, "the fit")
        X = real_array("X", X)
        return X, prediction.prediction_shape(self.coef.shape, self._kind.many, X.shape)

    def _at_rows(self, method: Callable[..., Array], X: AnyArray, *rest: Any) -> Array:
        return self._call(
            method, X, *rest, many=self._kind.many, linearise=prediction.linear
        )

    def _labelled(self, result: Array, *frames: ArrayLike) -> Any:
        """One dataset's result, laid out like `y`, with the index of a pandas frame."""
        if result.ndim != 1 + self._kind.many:
            return result
        return with_index(result, *frames, columns=self._kind.responses)

    def _test_each(
        self, c: ArrayLike, value: ArrayLike, sigma: AnyArray | None, alternative: str
    ) -> TTest:
        checks.check_choice("alternative", alternative, arguments.ALTERNATIVES)
        shape = self.coef.shape
        if c is None:
            check_entries("value", value, self._names, "the fit")
        else:
            check_same_rows(c=c, value=value)
            c = self._read_contrasts("c", c)
            shape = (*shape[:-1], *c.shape[:-1])
        value = arguments.read_values("value", value, shape, "contrast")
        return self._call(contrasts.single_tests, c, value, sigma, alternative=alternative)

    def _read_hypothesis(self, A: ArrayLike, b: ArrayLike) -> tuple[AnyArray | None, ...]:
        if A is not None:
            check_same_rows(A=A, b=b)
            A = self._read_contrasts("A", A)
            return A, arguments.read_right_side(b, A.shape, self.coef.shape[:-1])
        if not is_traced(b) and np.any(real_array("b", b)):
            raise ValueError(
                f"`b` is {b}, but there is no `A`. Pass the rows that it belongs to."
            )
        return None, (real_array("b", b) if is_traced(b) else None)

    def _read_sigma(self, sigma: ArrayLike) -> AnyArray:
        self._kind.need_equal_variances(
            "A known `sigma`", "Use `t_test` or `f_test` without it"
        )
        check_entries("sigma", sigma, self._kind.responses, "the fit")
        return arguments.check_sigma(
            arguments.read_values("sigma", sigma, self.coef.shape[:-1], "fit")
        )

    def _need_likelihood(self, what: str, remedy: str) -> None:
        self._kind.need_equal_variances(what, remedy)
        if self._estimates.posterior:
            raise ValueError(
                f"{what} needs each response's own variance, but this fit is moderated. "
                f"{remedy}, or call it before `moderate`."
            )

"""`Model`: what `lm` returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, final

import numpy as np

from jaxlm._analysis import anova, by_name, fitting, plotting, printing
from jaxlm._analysis.regression import Regression
from jaxlm._analysis.result_tables import Tables
from jaxlm._display.documents import Text
from jaxlm._formula import terms
from jaxlm._formula.frames import Frame
from jaxlm._formula.sample import Sample
from jaxlm._inputs import checks
from jaxlm._model.job import read_covariance
from jaxlm._model.kinds import Kind
from jaxlm._model.outcomes import FTest
from jaxlm._model.result import Fit
from jaxlm._runtime import calls

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@final
class Model:
    """A formula fitted to a frame. Made by `lm`; it keeps its own copy of the columns.

    Tables come in the frame's library. With `by` or `cbind`, they start with the `by`
    columns and `response`.

    Examples:
        >>> data = {"y": [1, 3, 2, 5, None], "dose": [0, 1, 2, 3, 4]}
        >>> model = jaxlm.lm("y ~ dose", data)
        >>> print(model.names, model.coef["dose"].round(4), model.residuals.round(4))
        ['(Intercept)', 'dose'] 1.1 [-0.1  0.8 -1.3  0.6  nan]
    """

    def __init__(self, regression: Regression) -> None:
        self._regression = regression
        self._sample, self._tables = regression.sample, regression.tables

    @property
    def fit(self) -> Fit:
        """The `Fit`: a batch over the groups, then the responses, if there are any."""
        return self._regression.fit

    @property
    def names(self) -> list[str]:
        """R's names of the coefficients."""
        return self._regression.names

    @property
    def coef(self) -> pd.Series | pd.DataFrame:
        """The coefficients by name; NaN where aliased. A batch has a row for each fit."""
        return self._regression.coef

    @property
    def fitted(self) -> Any:
        """The fitted value of each row of the data; NaN where it was dropped."""
        return self._tables.like_response(self._regression.fitted)

    @property
    def residuals(self) -> Any:
        """The response less `fitted`, not weighted."""
        return self._tables.like_response(self._regression.residuals)

    def summary(self) -> Text:
        """What R's `summary` prints; with `by`, an overview of the groups.

        Examples:
            >>> model = jaxlm.lm("y ~ dose", {"y": [1, 3, 2, 5], "dose": [0, 1, 2, 3]})
            >>> model.summary().splitlines()[-1]
            'F-statistic: 4.481 on 1 and 2 DF,  p-value: 0.1685'
        """
        return printing.summary(self._regression)

    def tidy(self, level: float = 0.95) -> Any:
        """The coefficient table, with confidence intervals at this `level`.

        Examples:
            >>> model = jaxlm.lm("y ~ dose", {"y": [1, 3, 2, 5], "dose": [0, 1, 2, 3]})
            >>> model.tidy().round(3)
                      term  coef  stderr  tvalue  pvalue  lower  upper
            0  (Intercept)   1.1   0.972   1.132   0.375 -3.083  5.283
            1         dose   1.1   0.520   2.117   0.168 -1.136  3.336
        """
        bounds = np.asarray(self.fit.conf_int(level))
        columns = {n: getattr(self.fit, n) for n in ("coef", "stderr", "tvalue", "pvalue")}
        columns |= {"lower": bounds[..., 0], "upper": bounds[..., 1]}
        defined = {name: self._regression.defined(a) for name, a in columns.items()}
        return self._tables.per_fit({"term": np.array(self.names, object), **defined})

    def glance(self) -> Any:
        """A row of statistics for each fit, with its overall F test.

        Examples:
            >>> model = jaxlm.lm("y ~ dose", {"y": [1, 3, 2, 5], "dose": [0, 1, 2, 3]})
            >>> model.glance()[["nobs", "r_squared", "fstatistic"]].round(3)
               nobs  r_squared  fstatistic
            0     4      0.691       4.481
        """
        fit, test = self.fit, self.fit.f_test()
        first = ("nobs", "df_resid", "sigma", "r_squared", "adj_r_squared")
        columns = {name: getattr(fit, name) for name in first}
        columns |= {"fstatistic": test.statistic, "pvalue": test.pvalue}
        columns |= {name: getattr(fit, name) for name in ("loglik", "aic", "bic")}
        return self._tables.per_fit(
            {n: np.asarray(a)[..., None] for n, a in columns.items()}
        )

    def predict(
        self,
        new: Any,
        *,
        interval: Literal["confidence", "prediction"] | None = None,
        level: float = 0.95,
        weights: Any = None,
    ) -> Any:
        """The fitted mean at each row of `new`; NaN where a value is missing.

        Args:
            new: A frame with the columns that the terms read, and those of `by`.
            interval: Also give bounds: for the mean, or for a new response.
            level: The chance that each interval covers its target.
            weights: A column of `new`, or values. A weighted model needs them for
                `"prediction"`.

        Returns:
            A series for a pandas frame, or else an array; with `interval`, a table of
            `fit`, `lower` and `upper`.

        Examples:
            >>> model = jaxlm.lm("y ~ dose", {"y": [1, 3, 2, 5], "dose": [0, 1, 2, 3]})
            >>> model.predict({"dose": [4]}, interval="confidence").round(3)
               fit  lower   upper
            0  5.5 -0.623  11.623
        """
        if interval is not None:
            checks.check_choice("interval", interval, ("confidence", "prediction"))
        if interval == "prediction":
            self._regression.kind.need_noise(weights, 'interval="confidence"')
        frame = Frame("new", new)
        columns = self._regression.predict(frame, interval, level, weights)
        tables = dataclasses.replace(self._tables, library=frame.library, index=frame.index)
        if interval is None:
            return tables.like_response(columns[0])
        return tables.per_row(dict(zip(("fit", "lower", "upper"), columns, strict=True)))

    def test(self, hypotheses: str | Sequence[str]) -> FTest:
        """The joint F test of linear equations in the coefficients, between commas.

        A term's name tests all its coefficients. The test is NaN where aliased columns
        leave it open, and then prints which they are.

        Examples:
            >>> model = jaxlm.lm("y ~ dose", {"y": [1, 3, 2, 5], "dose": [0, 1, 2, 3]})
            >>> model.test("(Intercept) = 0, dose = 1")
            FTest
             statistic df_num df_den pvalue log_pvalue
                 2.333      2      2    0.3     -1.204
        """
        return by_name.test(self._regression, hypotheses)

    def influence(self) -> Any:
        """`jaxlm.influence` as a table, with a row for each row of the data.

        Examples:
            >>> model = jaxlm.lm("y ~ dose", {"y": [1, 3, 2, 5], "dose": [0, 1, 2, 3]})
            >>> model.influence()["leverage"].round(3).tolist()
            [0.7, 0.3, 0.3, 0.7]
        """
        return self._tables.per_row(
            vars(fitting.influence(self._sample, self._regression.estimates))
        )

    def vif(self) -> Any:
        """A table of `term` and `vif`, for each coefficient but the intercept.

        Examples:
            >>> data = {"y": [1, 0, 2, 2], "a": [0, 1, 2, 3], "b": [1, 3, 2, 5]}
            >>> jaxlm.lm("y ~ a + b", data).vif()["vif"].round(4).tolist()
            [3.2407, 3.2407]
        """
        intercept = self._sample.formula.intercept
        factors = anova.inflation(self._regression.estimates, intercept)
        return self._tables.per_fit(
            {"term": np.array(self.names[intercept:], object), "vif": factors}
        )

    def plot(self, *, ax: Any = None) -> Figure:
        """R's four diagnostic plots of the residuals, with the most extreme rows labelled.

        Args:
            ax: Four Matplotlib axes to draw in. By default, those of a new figure.

        Examples:
            >>> model = jaxlm.lm("y ~ dose", {"y": [1, 3, 2, 5], "dose": [0, 1, 2, 3]})
            >>> len(model.plot().axes)
            4
        """
        return plotting.diagnostics(self._regression, ax)

    def plot_fit(self, x: str | None = None, *, ax: Any = None) -> Figure:
        """The data against one column, with the fitted curve and its 95% confidence band.

        A factor of a few levels gets a curve for each. Any other column is held at its
        median or its commonest level.

        Args:
            x: A column that the terms read. By default, the first that holds numbers.
            ax: The Matplotlib axes to draw in. By default, those of a new figure.

        Examples:
            >>> model = jaxlm.lm("y ~ dose", {"y": [1, 3, 2, 5], "dose": [0, 1, 2, 3]})
            >>> model.plot_fit().axes[0].get_xlabel()
            'dose'
        """
        return plotting.curves(self._regression, x, ax)

    def __repr__(self) -> str:
        return str(printing.coefficients(self._regression))

    def _repr_html_(self) -> str:
        return printing.coefficients(self._regression)._repr_html_()


def fit(
    formula: str,
    data: Any,
    caller: Mapping[str, Any],
    *,
    weights: Any,
    by: str | Sequence[str] | None,
    cov: str | None,
    clusters: Any,
) -> Model:
    """`lm`, with the names of its `caller`."""
    covariance, by = read_covariance(cov, clusters), _read_by(by)
    terms.check_text(formula)
    frame = Frame("data", data)
    parsed = terms.parse(formula, [name for name in frame.names if name not in by])
    sample = Sample.of(parsed, frame, caller, weights, by, clusters)
    estimates = fitting.estimate(sample, covariance)
    names, responses = tuple(sample.rows.design.names), sample.responses or ()
    kind = Kind(bool(responses), weights is not None, covariance, names, responses)
    return Model(
        Regression(
            printing.call(parsed.text, weights=weights, by=by, cov=cov, clusters=clusters),
            sample,
            estimates,
            kind,
            Fit(calls.deliver(estimates, np.float64), kind),
            Tables(frame.library, frame.index, sample.grouping, sample.responses),
        )
    )


def analyse(*models: object) -> Any:
    regressions = []
    for model in models:
        if not isinstance(model, Model):
            raise TypeError(
                f"`anova` got a {type(model).__name__}. Pass models from `jaxlm.lm`, each "
                "as its own argument; a `Fit` has `f_test`."
            )
        regressions.append(model._regression)
    return anova.analyse(regressions)


def _read_by(by: Any) -> list[str]:
    names = list(by) if isinstance(by, list | tuple) else [] if by is None else [by]
    for name in names:
        if not isinstance(name, str):
            raise TypeError(
                f"`by` holds a {type(name).__name__}. Pass the name of a column, or a list "
                "of names."
            )
    return names

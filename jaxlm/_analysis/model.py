"""`Model`: what `lm` returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, final

import numpy as np

from jaxlm._analysis import (
    by_name,
    checking,
    marginal_means,
    plotting,
    printing,
    term_tests,
)
from jaxlm._analysis.api import callers_names
from jaxlm._analysis.regression import Regression
from jaxlm._display.documents import Text
from jaxlm._formula import terms
from jaxlm._formula.frames import Frame
from jaxlm._inputs import checks
from jaxlm._model.outcomes import FTest
from jaxlm._model.result import Fit

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class BaseModel:
    """What the models of `lm` and `nls` share."""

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

    def predict(
        self,
        new: Any,
        *,
        interval: Literal["confidence", "prediction"] | None = None,
        level: float = 0.95,
        weights: Any = None,
        simultaneous: bool = False,
    ) -> Any:
        """The fitted mean at each row of `new`; NaN where a value is missing.

        Args:
            new: A frame with the columns that the terms read, and those of `by`.
            interval: Also give bounds: for the mean, or for a new response.
            level: The chance that each interval covers its target.
            weights: A column of `new`, or values. A weighted model needs them for
                `"prediction"`.
            simultaneous: With `"confidence"`, a band that covers the whole curve at once.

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
        if simultaneous and interval != "confidence":
            raise ValueError(
                '`simultaneous` is for a band around the mean. Pass interval="confidence".'
            )
        frame = Frame("new", new)
        columns = self._regression.predict(frame, interval, level, weights, simultaneous)
        tables = dataclasses.replace(self._tables, library=frame.library, index=frame.index)
        if interval is None:
            return tables.like_response(columns[0])
        return tables.per_row(dict(zip(("fit", "lower", "upper"), columns, strict=True)))

    def estimate(self, *expressions: str, level: float = 0.95) -> Any:
        """A table of estimates of expressions in the coefficients' names.

        Those that are not linear get their errors from the delta method.

        Examples:
            >>> model = jaxlm.lm("y ~ dose", {"y": [1, 3, 2, 5], "dose": [0, 1, 2, 3]})
            >>> model.estimate("-(Intercept) / dose").round(3)[["estimate", "stderr"]]
               estimate  stderr
            0      -1.0   1.294
        """
        return by_name.estimate(self._regression, expressions, level)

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


@final
class Model(BaseModel):
    """A formula fitted to a frame. Made by `lm`; it keeps its own copy of the columns.

    Tables come in the frame's library. With `by` or `cbind`, they start with the `by`
    columns and `response`.

    Examples:
        >>> data = {"y": [1, 3, 2, 5, None], "dose": [0, 1, 2, 3, 4]}
        >>> model = jaxlm.lm("y ~ dose", data)
        >>> print(model.names, model.coef["dose"].round(4), model.residuals.round(4))
        ['(Intercept)', 'dose'] 1.1 [-0.1  0.8 -1.3  0.6  nan]
    """

    @property
    def formula(self) -> str:
        """The formula, with each term written out."""
        return self._sample.formula.written_out()

    def matrix(self, new: Any = None) -> np.ndarray:
        """The design, with a row for each row of the data or of `new`; NaN where dropped.

        Examples:
            >>> model = jaxlm.lm("y ~ dose", {"y": [1, 3, 2, 5], "dose": [0, 1, 2, 3]})
            >>> model.matrix({"dose": [7]}).tolist()
            [[1.0, 7.0]]
        """
        sample = self._sample
        return (
            sample.rows if new is None else sample.new_rows(Frame("new", new), False)
        ).matrix()

    def update(self, formula: str) -> Model:
        """Another model of the same data and options. A `.` keeps that side as it is.

        Examples:
            >>> data = {"y": [1, 3, 2, 5, 7, 4], "dose": range(6), "g": list("abacbc")}
            >>> model = jaxlm.lm("y ~ dose + g", data)
            >>> model.update("log(.) ~ . - g").formula
            'log(y) ~ dose'
        """
        given = self._regression.specified("`update`").with_names(callers_names(1))
        changed = given.parse(terms.updated(self._sample.formula, formula))
        return Model(given.fit(changed.written_out()))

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
        if self._sample.absorbed:
            columns["within_r_squared"] = fit.within_r_squared
        columns |= {"fstatistic": test.statistic, "pvalue": test.pvalue}
        columns |= {name: getattr(fit, name) for name in ("loglik", "aic", "bic")}
        return self._tables.per_fit(
            {n: np.asarray(a)[..., None] for n, a in columns.items()}
        )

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

    def drop1(self) -> Any:
        """The F test and the `aic` of dropping each term that no other contains.

        Examples:
            >>> data = {"y": [1, 3, 2, 5, 7, 4], "dose": range(6), "g": list("abacbc")}
            >>> model = jaxlm.lm("y ~ dose + g", data)
            >>> model.drop1()[["term", "df"]].to_numpy().tolist()
            [['dose', 1], ['g', 2]]
        """
        return term_tests.drop1(self._regression)

    def means(
        self,
        factor: str | Sequence[str],
        *,
        by: str | Sequence[str] | None = None,
        level: float = 0.95,
    ) -> Any:
        """A table of the marginal mean at each level of a factor, on the fitted scale.

        Other factors have equal weight on each level. Columns of numbers are at their
        unweighted means over the fitted rows, before any transform.

        Args:
            factor: A column, or several, whose combinations are then taken.
            by: Factors within whose levels the means are taken.
            level: The chance that each interval covers its mean.

        Examples:
            >>> data = {"y": [1, 3, 2, 5, 7, 4], "dose": range(6), "g": list("abacbc")}
            >>> model = jaxlm.lm("y ~ dose + g", data)
            >>> model.means("g")["g"].tolist()
            ['a', 'b', 'c']
        """
        return marginal_means.means(self._regression, factor, by, level)

    def compare(
        self,
        factor: str | Sequence[str],
        *,
        by: str | Sequence[str] | None = None,
        adjust: Literal["tukey", "bonferroni", "holm"] | None = "tukey",
        level: float = 0.95,
    ) -> Any:
        """A table of the pairwise differences of `means`, each the earlier less the later.

        The p-values and intervals `adjust` for the pairs within each level of `by`. Holm's
        p-values come with Bonferroni's intervals.

        Examples:
            >>> data = {"y": [1, 3, 2, 5, 7, 4], "dose": range(6), "g": list("abacbc")}
            >>> model = jaxlm.lm("y ~ dose + g", data)
            >>> model.compare("g")["contrast"].tolist()
            ['a - b', 'a - c', 'b - c']
        """
        return marginal_means.compare(self._regression, factor, by, adjust, level)

    def effects(self) -> Any:
        """A table of the absorbed effects: `factor`, `level` and `effect`.

        Each later factor's first level is 0, in each set of levels that the rows connect.

        Examples:
            >>> data = {"y": [1, 3, 6, 8], "x": [0, 1, 0, 1], "g": list("aabb")}
            >>> jaxlm.lm("y ~ x | g", data).effects().round(3)
              factor level  effect
            0      g     a     1.0
            1      g     b     6.0
        """
        sample = self._sample
        if not sample.absorbed:
            raise ValueError(
                "This model has no absorbed effects. Name them as in `y ~ x | firm`."
            )
        values = np.concatenate(self._regression.effects.values).T
        values = values if sample.responses else values[0]
        factors = np.repeat(
            np.array(sample.formula.factors, object), [*map(len, sample.absorbed)]
        )
        levels = np.concatenate([each.labels for each in sample.absorbed])
        return self._tables.per_fit(
            {"factor": factors, "level": levels, "effect": values}, ~np.isnan(values)
        )

    def influence(self) -> Any:
        """`jaxlm.influence` as a table, with a row for each row of the data.

        Examples:
            >>> model = jaxlm.lm("y ~ dose", {"y": [1, 3, 2, 5], "dose": [0, 1, 2, 3]})
            >>> model.influence()["leverage"].round(3).tolist()
            [0.7, 0.3, 0.3, 0.7]
        """
        return self._tables.per_row(vars(checking.influence(self._regression)))

    def dfbetas(self) -> Any:
        """A table of how far each coefficient moves without each row, in standard errors.

        Examples:
            >>> model = jaxlm.lm("y ~ dose", {"y": [1, 3, 2, 5], "dose": [0, 1, 2, 3]})
            >>> model.dfbetas()["dose"].round(3).tolist()
            [0.137, -0.191, -0.777, 1.095]
        """
        return checking.dfbetas(self._regression)

    def vif(self, terms: bool = False) -> Any:
        """A table of `term` and `vif`, for each coefficient but the intercept.

        Args:
            terms: Instead, one generalised factor for each term, as in R's car.

        Examples:
            >>> data = {"y": [1, 0, 2, 2], "a": [0, 1, 2, 3], "b": [1, 3, 2, 5]}
            >>> jaxlm.lm("y ~ a + b", data).vif()["vif"].round(4).tolist()
            [3.2407, 3.2407]
        """
        return checking.vif(self._regression, terms)

    def checks(self) -> Any:
        """A table of two tests: of equal variances, and of no serial correlation.

        They are Koenker's form of Breusch and Pagan's test, and Durbin and Watson's with
        its two-sided normal approximation. Both take the weighted residuals.

        Examples:
            >>> data = {"y": [1, 3, 2, 5, 7, 4], "dose": range(6), "g": list("abacbc")}
            >>> model = jaxlm.lm("y ~ dose + g", data)
            >>> model.checks()["check"].tolist()
            ['Breusch-Pagan', 'Durbin-Watson']
        """
        return checking.checks(self._regression)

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


def regression_of(function: str, model: object) -> Regression:
    if not isinstance(model, Model):
        raise TypeError(
            f"`{function}` got a {type(model).__name__}. Pass models from `jaxlm.lm`, each "
            "as its own argument; a `Fit` has `f_test`."
        )
    return model._regression

"""The functions of formulas, which load the extra `formula` when they are first called."""

from __future__ import annotations

import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from jaxlm._inputs.arrays import check_eager
from jaxlm._inputs.extras import require

if TYPE_CHECKING:
    from jaxlm._analysis.curve_model import CurveModel
    from jaxlm._analysis.model import Model


def lm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    by: str | Sequence[str] | None = None,
    cov: Literal["HC0", "HC1", "HC2", "HC3", "HAC"] | None = None,
    clusters: Any = None,
    lags: int | None = None,
    time: str | None = None,
    unit: str | Sequence[str] | None = None,
    absorb: str | Sequence[str] | None = None,
    correlation: Any = None,
) -> Model:
    """Fit a formula to a data frame, with R's terms, contrasts and names. Eager.

    Rows with missing values are dropped. A formula is code: it can call NumPy and your own
    functions, so do not take one from someone you do not trust.

    Args:
        formula: As in R, such as `"log(y) ~ x * group + poly(age, 2)"`. Fixed effects
            follow a `|`, as in `"y ~ x | firm + state^year"`.
        data: A pandas or Polars frame, an Arrow table or a dict of columns.
        weights: The column of inverse variances, or their values.
        by: One or more columns. Each group of rows gets its own fit.
        cov: A covariance that allows unequal variances, as for `fit`.
        clusters: Instead of `cov`, the column of cluster labels, or the labels. A list of
            two gives two-way clusters.
        lags: As for `fit`.
        time: The column that orders the rows, for `"HAC"`, `AR1`, `lag(x)` and `diff(x)`.
        unit: With `time`, the column that tells the series of a panel apart.
        absorb: Columns to absorb, as if they followed a `|`.
        correlation: As for `fit`.

    Examples:
        >>> data = {"y": [1, 3, 2, 5, 7], "dose": [0, 1, 2, 3, 4], "sex": list("fmfmm")}
        >>> jaxlm.lm("y ~ dose + sex", data)
        Call:
        lm(formula = y ~ dose + sex)
        <BLANKLINE>
        Coefficients:
        (Intercept)         dose         sexm
               0.45         1.05         1.75
    """
    columns = list(data.values()) if isinstance(data, Mapping) else None
    check_eager("lm", "`fit`", columns, weights, clusters, correlation)
    _load("lm")
    from jaxlm._analysis.model import Frame, Model
    from jaxlm._analysis.specification import Specification, with_effects

    options = {"weights": weights, "by": by, "cov": cov, "clusters": clusters, "lags": lags}
    options |= {"time": time, "unit": unit, "correlation": correlation}
    formula = with_effects(formula, absorb)
    return Model(Specification(Frame("data", data), callers_names(1), options).fit(formula))


def nls(
    formula: str,
    data: Any,
    start: Mapping[str, float],
    *,
    weights: Any = None,
    by: str | Sequence[str] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
) -> CurveModel:
    """Fit a curve to a data frame by least squares, as R's `nls` does. Eager.

    Args:
        formula: The response and its mean, such as `"rate ~ top * dose / (half + dose)"`.
        data: As for `lm`.
        start: A value for each parameter.
        weights: As for `lm`.
        by: As for `lm`. A group that does not converge is flagged in `glance()`.
        bounds: `(lower, upper)` for each parameter that has any; `None` for no bound.

    Examples:
        >>> data = {"y": [8.1, 3.9, 2.1, 0.9], "t": [0, 1, 2, 3]}
        >>> jaxlm.nls("y ~ a * exp(-k * t)", data, {"a": 1, "k": 1}).coef.round(2).to_dict()
        {'a': 8.08, 'k': 0.71}
    """
    _load("nls")
    from jaxlm._analysis.curve_model import fit

    return fit(formula, data, start, bounds, callers_names(1), weights=weights, by=by)


def anova(model: Model, *larger: Model, type: Literal[1, 2, 3] = 1) -> Any:
    """The analysis of variance of one model of `lm`, or between nested ones. Eager.

    Args:
        model: Alone, each of its terms is tested after those before it.
        *larger: Models of the same rows. Each is tested against the one before, with the
            residual variance of the largest.
        type: With 2, each term is tested after all that do not contain it. With 3, after
            all others, under sum-to-zero contrasts whatever the model's are. On a robust
            fit these are Wald tests, without sums of squares.

    Returns:
        A table. For one model: `term`, `df`, `sum_sq`, `mean_sq`, `fstatistic` and
        `pvalue`, ending with the residuals. For several: `model`, `df_resid`, `rss`, `df`,
        `sum_sq`, `fstatistic` and `pvalue`.

    Examples:
        >>> data = {"y": [1, 3, 2, 5, 7], "dose": [0, 1, 2, 3, 4], "sex": list("fmfmm")}
        >>> jaxlm.anova(jaxlm.lm("y ~ dose + sex", data)).round(3)
                term  df  sum_sq  mean_sq  fstatistic  pvalue
        0       dose   1   19.60   19.600      34.087   0.028
        1        sex   1    2.45    2.450       4.261   0.175
        2  Residuals   2    1.15    0.575         NaN     NaN
    """
    _load("anova", type)
    from jaxlm._analysis.anova import analyse
    from jaxlm._analysis.model import regression_of

    return analyse([regression_of("anova", each) for each in (model, *larger)], type)


def manova(
    model: Model,
    *,
    type: Literal[1, 2, 3] = 1,
    test: Literal["Pillai", "Wilks", "Hotelling-Lawley", "Roy"] = "Pillai",
) -> Any:
    """Test each term of a `cbind` model on all its responses together. Eager.

    Args:
        model: From `lm`.
        type: As for `anova`.
        test: The statistic. Roy's p-value is a lower bound.

    Returns:
        A table: `term`, `df`, `statistic`, `fstatistic`, `df_num`, `df_den` and `pvalue`.

    Examples:
        >>> data = {"u": [1, 3, 2, 5, 7], "v": [2, 1, 4, 3, 3], "dose": [0, 1, 2, 3, 4]}
        >>> jaxlm.manova(jaxlm.lm("cbind(u, v) ~ dose", data))["df_num"].tolist()
        [2]
    """
    _load("manova", type)
    from jaxlm._analysis import term_tests
    from jaxlm._analysis.model import regression_of

    return term_tests.manova(regression_of("manova", model), type, test)


def step(model: Model, *, scope: str | None = None, k: float = 2) -> Model:
    """The model that R's `step` chooses, by dropping or adding one term at a time. Eager.

    The p-values of a model that was chosen on the same data are too small.

    Args:
        model: Where to start.
        scope: A formula with the terms that may be added, such as `"~ .^2"`. Without it,
            terms are only dropped. Only rows that are complete for all of it are used.
        k: The penalty for each coefficient: 2 for AIC, or `log(n)` for BIC.

    Examples:
        >>> data = {"y": [1, 3, 4, 7, 9, 10], "x": range(6), "z": [1, 0, 0, 0, 0, 1]}
        >>> jaxlm.step(jaxlm.lm("y ~ 1", data), scope="~ x + z").formula
        'y ~ x'
    """
    _load("step")
    from jaxlm._analysis import stepwise
    from jaxlm._analysis.model import Model, regression_of

    return Model(stepwise.step(regression_of("step", model), scope, k, callers_names(1)))


def callers_names(depth: int) -> Mapping[str, Any]:
    """The variables of the function that is so many calls above this one's caller."""
    caller = sys._getframe(depth + 1)
    return ChainMap(dict(caller.f_locals), caller.f_globals)


def _load(function: str, type: int = 1) -> None:
    if type not in (1, 2, 3):
        raise ValueError(f"`type` is {type!r}, but must be 1, 2 or 3.")
    require(f"`{function}`", "formula", "formulaic", "narwhals", "pandas")

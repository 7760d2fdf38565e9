"""`lm` and `anova`, which load the extra `formula` when they are first called."""

from __future__ import annotations

import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from jaxlm._inputs.arrays import check_eager
from jaxlm._inputs.extras import require

if TYPE_CHECKING:
    from jaxlm._analysis.model import Model


def lm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    by: str | Sequence[str] | None = None,
    cov: Literal["HC0", "HC1", "HC2", "HC3"] | None = None,
    clusters: Any = None,
) -> Model:
    """Fit a formula to a data frame, with R's terms, contrasts and names. Eager.

    Rows with missing values are dropped. A formula is code: it can call NumPy and your own
    functions, so do not take one from someone you do not trust.

    Args:
        formula: As in R, such as `"log(y) ~ x * group + poly(age, 2)"`.
        data: A pandas or Polars frame, an Arrow table or a dict of columns.
        weights: The column of inverse variances, or their values.
        by: One or more columns. Each group of rows gets its own fit.
        cov: A covariance that allows unequal variances, as for `fit`.
        clusters: Instead of `cov`, the column of cluster labels, or the labels.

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
    check_eager("lm", "`fit`", columns, weights, clusters)
    require("`lm`", "formula", "formulaic", "narwhals", "pandas")
    from jaxlm._analysis.model import fit

    caller = sys._getframe(1)
    names = ChainMap(dict(caller.f_locals), caller.f_globals)
    return fit(formula, data, names, weights=weights, by=by, cov=cov, clusters=clusters)


def anova(model: Model, *larger: Model) -> Any:
    """The analysis of variance of one model of `lm`, or between nested ones. Eager.

    Args:
        model: Alone, each of its terms is tested after those before it.
        *larger: Models of the same rows. Each is tested against the one before, with the
            residual variance of the largest.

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
    require("`anova`", "formula", "formulaic", "narwhals", "pandas")
    from jaxlm._analysis.model import analyse

    return analyse(model, *larger)

"""Tests and estimates that name the coefficients."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlm._analysis import expressions
from jaxlm._analysis.regression import Regression
from jaxlm._model.contrasts import inestimable, single_tests
from jaxlm._model.outcomes import FTest, TTest
from jaxlm._runtime import calls

_MOST_NAMED = 4


def test(model: Regression, hypotheses: str | Sequence[str]) -> FTest:
    A, b = expressions.read(hypotheses, model.names, model.terms)
    batch = model.fit.coef.shape[:-1]
    fits = model.tables.fits(batch) if batch else None
    return model.fit.f_test(A, b)._described(fits, _why_open(model, A))


def estimate(model: Regression, texts: Sequence[str], level: float) -> Any:
    trees = expressions.read_functions(texts, model.names)
    forms = expressions.linear_forms(trees, len(model.names))
    if forms is None or model.parameters:
        test = model.fit.t_test(lambda coef: expressions.evaluate(trees, coef, coef.dtype))
    else:
        test = test_rows(model, forms[None, :, :-1], forms[None, :, -1])
    return table(model, {"term": np.array(texts, object)}, calls.to_host(test), level)


def test_rows(model: Regression, rows: np.ndarray, constants: np.ndarray) -> TTest:
    """Of `rows @ coef + constants`. Both start with an axis of groups, or of length 1."""
    index = (slice(None) if model.sample.grouping else 0, *[None] * model.kind.many)
    rows, constants = rows[index], constants[index]
    test = calls.on_host(
        single_tests, model.estimates, rows, -constants, None, alternative="two-sided"
    )
    return dataclasses.replace(test, estimate=test.estimate + constants)


def table(
    model: Regression,
    labels: dict[str, Any],
    test: TTest,
    level: float,
    pvalue: Any = None,
    critical: Any = None,
) -> Any:
    """A table of estimates. An adjusted `pvalue` comes with its `critical` value of t."""
    if critical is None:
        pvalue = test.pvalue
        lower, upper = np.moveaxis(np.asarray(test.conf_int(level)), -1, 0)
    else:
        lower, upper = (test.estimate + side * critical * test.stderr for side in (-1, 1))
    columns = {"estimate": test.estimate, "stderr": test.stderr, "tvalue": test.statistic}
    columns |= {"pvalue": pvalue, "lower": lower, "upper": upper}
    return model.tables.per_fit(labelled(labels, columns))


def labelled(labels: dict[str, Any], columns: dict[str, Any]) -> dict[str, Any]:
    """The `labels`, which have the user's names, and then a table's own `columns`."""
    for name in labels.keys() & columns.keys():
        raise ValueError(
            f"The column `{name}` has the name of a column of this table. Rename it."
        )
    return labels | columns


def _why_open(model: Regression, A: np.ndarray) -> list[str]:
    """The summary has a number for a coefficient that only the dropping of others fixes."""
    design = model.estimates.design
    if not design.aliased.any():
        return []
    open_ = calls.on_host(inestimable, design, A).any(-1)
    if not open_.any():
        return []
    aliased = np.flatnonzero(design.aliased[open_].any(0))
    shown = [f"`{model.names[j]}`" for j in aliased[:_MOST_NAMED]]
    listed = ", ".join(shown + ["..."] * (len(aliased) > _MOST_NAMED))
    return [
        f"NaN: the hypothesis depends on what the data cannot estimate ({listed}).",
        "The summary sets such coefficients to 0. To test under that assumption, remove",
        "their terms; `anova` and `drop1` test the part of a term that can be estimated.",
    ]

"""What printing a model, and its summary, show."""

from __future__ import annotations

from typing import Any

import numpy as np

from jaxlm._analysis.regression import Regression
from jaxlm._display import numbers
from jaxlm._display import summary as layouts
from jaxlm._display.documents import Grid, Section, Text, document, wrapped
from jaxlm._display.tables import row_labels
from jaxlm._model.indexing import select
from jaxlm._model.kinds import Kind
from jaxlm._model.reporting import report
from jaxlm._model.whitening import AR1

_DIGITS = 4
_MOST_GROUPS = 10
# With no more degrees of freedom than this, R lists the residuals.
_FEW = 5


def call(function: str, formula: str, **options: Any) -> str:
    words = [f"formula = {formula}"]
    for name, value in options.items():
        if (
            isinstance(value, list | tuple)
            and len(value) < 9
            and all(isinstance(a, str) for a in value)
        ):
            value = ", ".join(value) or None
        if isinstance(value, AR1) and np.ndim(value.rho) == 0:
            value = f"AR1({float(value.rho):g})"
        if value is not None:
            words.append(f"{name} = {value if isinstance(value, str | int) else '...'}")
    return f"{function}({', '.join(words)})"


def coefficients(model: Regression) -> Text:
    coef, head = model.coef, ["Call:", model.call, ""]
    if not model.names:
        return document([*head, "No coefficients"])
    if coef.ndim == 1:
        return document([*head, "Coefficients:", *wrapped(model.names, _cells(coef), 2)])
    shown = coef.iloc[:_MOST_GROUPS]
    fits = row_labels(shown.index)
    if model.sample.grouping:
        grid = Grid(fits, model.names, [_cells(column) for column in shown.to_numpy().T])
    else:
        grid = Grid(model.names, fits, [_cells(row) for row in shown.to_numpy()])
    more = [f"... {len(coef) - len(shown):,} more: see tidy()"] * (len(coef) > len(shown))
    return document([*head, "Coefficients:", grid, *more])


def summary(model: Regression) -> Text:
    sample, robust = model.sample, layouts.covariance(model.kind.covariance)
    dropped = int((~sample.rows.complete).sum()) - sample.singletons
    noun = "observation" if dropped == 1 else "observations"
    notes = [f"  ({dropped} {noun} deleted due to missingness)"] * (dropped > 0)
    notes += _on_effects(model)
    robust += [
        "Errors: of known correlation (generalised least squares)"
    ] * model.kind.correlated
    head: list[Section] = ["Call:", model.call, ""]
    if sample.grouping:
        table, _ = report(model.estimates, False)
        table = table._replace(aliased=model.undefined, pvalue=model.defined(table.pvalue))
        rest = "For each group: tidy() and glance()"
        return document(
            [*head, *layouts.overview(table, model.names), *notes, rest, *robust]
        )
    blocks: list[Section] = []
    residuals = model.residuals.reshape(len(sample.y), -1)
    for j, name in enumerate(sample.responses or [None]):
        one = (
            model.estimates
            if name is None
            else select(model.estimates, Kind(True, False), j)[0]
        )
        table, overall = report(one, not model.parameters)
        blocks += [""] * (j > 0) + ([] if name is None else [f"Response {name} :", ""])
        blocks += [*head, *_residuals(model, residuals[:, j], table), ""]
        if model.parameters:
            # A parameter on its bound has a value, though it has no error.
            table = table._replace(aliased=np.zeros_like(table.aliased))
        blocks += layouts.single(table, model.names, overall, notes)
        if sample.absorbed:
            blocks.append(
                f"Within R-squared:  {np.ravel(model.fit.within_r_squared)[j]:.4g}"
            )
        blocks += robust
    return document(blocks)


def _on_effects(model: Regression) -> list[str]:
    sample = model.sample
    if not sample.absorbed:
        return []
    counts = (len(np.unique(codes[sample.weights > 0])) for codes in sample.rows.levels)
    factors = (
        f"{name} ({count:,} levels)"
        for name, count in zip(sample.formula.factors, counts, strict=True)
    )
    noun = "observation" if sample.singletons == 1 else "observations"
    alone = [f"  ({sample.singletons} {noun} deleted as singletons)"] * (
        sample.singletons > 0
    )
    return [*alone, f"Absorbed effects: {', '.join(factors)}"]


def _cells(values: Any) -> list[str]:
    return [cell.replace("NaN", "NA") for cell in numbers.column(values, _DIGITS)]


def _residuals(
    model: Regression, residuals: np.ndarray, fit: layouts.Table
) -> list[Section]:
    sample, index = model.sample, model.tables.index
    rows = np.flatnonzero(sample.weights > 0)
    weights = sample.weights[rows]
    values = np.sqrt(weights) * residuals[rows] * (float(fit.rss) > 0)
    title = "Weighted Residuals:" if np.ptp(weights) else "Residuals:"
    if not fit.df_resid:
        return [title, f"ALL {len(rows)} residuals are 0: no residual degrees of freedom!"]
    if fit.df_resid <= _FEW:
        labels = rows if index is None else index[rows]
        return [title, *wrapped(list(map(str, labels)), numbers.column(values, _DIGITS), 1)]
    quartiles = numbers.zap(np.quantile(values, np.linspace(0, 1, 5)), _DIGITS + 1)
    cells = numbers.column(quartiles, _DIGITS)
    return [title, *wrapped(["Min", "1Q", "Median", "3Q", "Max"], cells, 1)]

"""The numbers that a model's plots show."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxlm._analysis import checking
from jaxlm._analysis.regression import Regression
from jaxlm._formula import values
from jaxlm._formula.frames import Frame, suggest
from jaxlm._formula.panel import Steady
from jaxlm._formula.sample import Sample
from jaxlm._formula.values import Factor
from jaxlm._inputs.extras import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CURVES = 8
_POINTS = 200


def diagnostics(model: Regression, ax: Any) -> Figure:
    plots, rows = _prepare(model, "plot")
    sample, index = model.sample, model.tables.index
    measures = checking.influence(model)
    points = plots.Points(
        rows if index is None else index[rows],
        model.fitted[rows],
        model.residuals[rows] * np.sqrt(sample.weights[rows]),
        *(
            a[rows]
            for a in (measures.standardized, measures.leverage, measures.cooks_distance)
        ),
    )
    return plots.diagnostics(points, int(model.fit.rank), sample.formula.text, ax)


def curves(model: Regression, x: str | None, ax: Any) -> Figure:
    plots, rows = _prepare(model, "plot_fit")
    model.need_no_effects("`plot_fit`")
    sample = model.sample
    if not sample.columns:
        raise ValueError("The model has no predictor to plot against. Use `plot()`.")
    columns = {name: _as_used(model, name, rows) for name in sample.columns}
    if x is None:
        x = min(columns, key=lambda name: isinstance(columns[name], Factor))
    if not isinstance(x, str) or x not in columns:
        raise ValueError(
            f"The terms read no column `{x}`. {suggest(str(x), list(columns))}"
        )
    across = columns.pop(x)
    factors = {n: a for n, a in columns.items() if isinstance(a, Factor)}
    split = next((n for n, a in factors.items() if len(a.levels) <= _MOST_CURVES), None)
    held = {name: _typical(a) for name, a in columns.items() if name != split}
    if isinstance(across, Factor):
        at, grid, ticks = across.codes, np.arange(len(across.levels)), across.levels
    else:
        at, ticks = across, None
        grid = np.linspace(np.nanmin(across), np.nanmax(across), _POINTS)
    y = (sample.y + sample.rows.offset)[rows]
    series = []
    for level in columns[split].levels if split else [None]:
        chosen = held | {x: ticks or grid} | ({split: level} if split else {})
        new = {name: _as_read(sample, name, value) for name, value in chosen.items()}
        frame = Frame("new", new)
        frame.panel = Steady(frame.nrows)
        band = model.predict(frame, "confidence")
        own = columns[split].labels == level if split else slice(None)
        series.append(plots.Series(level, at[own], y[own], grid, *band))
    at_values = ", ".join(
        f"{n} = {a if isinstance(a, str) else _shown(_as_read(sample, n, a))}"
        for n, a in held.items()
    )
    title = at_values and f"at {at_values}"
    labels = plots.Labels(x, sample.formula.response.label, split, title)
    return plots.curves(
        series, labels, ticks, sample.units.get(x, "").startswith("dates"), ax
    )


def _prepare(model: Regression, method: str) -> tuple[Any, np.ndarray]:
    """The plotting module, and the rows that count."""
    if model.fit.coef.ndim > 1:
        raise ValueError(
            f"`{method}` shows one fit, but this model has several, from `by` or `cbind`. "
            "Fit the one group or response alone."
        )
    require(f"`{method}`", "plot", "matplotlib")
    from jaxlm._display import plots

    return plots, np.flatnonzero(model.sample.weights > 0)


def _as_used(model: Regression, name: str, rows: np.ndarray) -> Any:
    """A column in these rows: a factor too if a term makes categories of its numbers."""
    sample = model.sample
    column = sample.columns[name]
    if isinstance(column, Factor):
        factor = Factor(column.codes[rows], column.levels)
        return factor.recode(factor.used())
    return values.as_factor(column[rows]) if name in sample.factors else column[rows]


def _typical(column: np.ndarray | Factor) -> Any:
    if isinstance(column, Factor):
        return column.levels[np.bincount(column.codes[column.codes >= 0]).argmax()]
    return np.nanquantile(column, 0.5, method="lower")


def _as_read(sample: Sample, name: str, value: Any) -> Any:
    """A number or a level, in the type that the column had."""
    column = sample.columns[name]
    if isinstance(column, Factor):
        return (np.asarray(value) == "TRUE")[()] if column.kind == "logical" else value
    numbers, unit = np.asarray(value, float)[()], sample.units.get(name)
    if unit in (None, "numbers"):
        return numbers
    duration = np.round(numbers * 86_400e6).astype("timedelta64[us]")
    if unit == "durations":
        return duration
    dates = pd.to_datetime(
        np.ravel(duration) + np.datetime64(0, "s"), utc=unit.endswith("zone")
    )
    dates = dates.time if unit == "times" else dates
    return dates if np.ndim(numbers) else dates[0]


def _shown(value: Any) -> str:
    return (
        f"{value:.4g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
    )

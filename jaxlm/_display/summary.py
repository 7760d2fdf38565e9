"""The layouts of `summary`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlm._display import numbers
from jaxlm._display.documents import Grid, Section, Text, document

_DIGITS = 4


class Table(NamedTuple):
    """The attributes of a `Fit` that a summary shows."""

    coef: np.ndarray
    stderr: np.ndarray
    tvalue: np.ndarray
    pvalue: np.ndarray
    aliased: np.ndarray
    rss: np.ndarray
    sigma: np.ndarray
    df_resid: np.ndarray
    r_squared: np.ndarray
    adj_r_squared: np.ndarray


class Overall(NamedTuple):
    """The F test of a single fit."""

    statistic: float
    df_num: float
    df_den: float
    pvalue: float


def render(
    table: Table, names: Sequence[str], overall: Overall | None, robust: str | None
) -> Text:
    if table.sigma.ndim:
        blocks = [*overview(table, names), "For the table of one fit: fit[i].summary()"]
    else:
        blocks = single(table, names, overall, [])
    return document([*blocks, *covariance(robust)])


def covariance(robust: str | None) -> list[Section]:
    return [f"Standard errors and tests: {robust}"] if robust else []


def single(
    table: Table, names: Sequence[str], overall: Overall | None, notes: Sequence[str]
) -> list[Section]:
    """The `notes` follow the residual standard error."""
    kept = ~table.aliased
    count = kept.sum()
    both = numbers.estimates(
        np.concatenate([table.coef[kept], table.stderr[kept]]), _DIGITS
    )
    t = numbers.column((round(float(t), _DIGITS - 1) for t in table.tvalue[kept]), _DIGITS)
    cells = np.full((4, len(kept)), "NA", object)
    cells[:, kept] = [
        both[:count],
        both[count:],
        t,
        numbers.pvalues(table.pvalue[kept], _DIGITS - 1),
    ]
    headers, columns = ["Estimate", "Std. Error", "t value", "Pr(>|t|)"], cells.tolist()
    marks, legend = list(map(numbers.stars, table.pvalue)), []
    if any(marks):
        headers, legend = [*headers, ""], ["---", numbers.LEGEND]
        columns.append([mark.ljust(3) for mark in marks])

    note = f" ({len(kept) - count} not defined because of singularities)"
    (sigma,) = numbers.column([float(f"{table.sigma:.{_DIGITS}g}")], _DIGITS)
    r2, adjusted = map(_rounded, (table.r_squared, table.adj_r_squared))
    lines: list[Section] = [
        "Coefficients:" + ("" if kept.all() else note),
        Grid(names, headers, columns),
        *legend,
        "",
        f"Residual standard error: {sigma} on {round(float(table.df_resid), 2):.15g} "
        "degrees of freedom",
        *notes,
    ]
    if not overall or overall.df_num:
        lines.append(f"Multiple R-squared:  {r2},\tAdjusted R-squared:  {adjusted}")
    if overall and overall.df_num:
        lines.append(
            f"F-statistic: {_rounded(overall.statistic)} on {overall.df_num:.0f} and "
            f"{round(overall.df_den, 2):.15g} DF,  p-value: "
            f"{numbers.pvalue(overall.pvalue, _DIGITS)}"
        )
    if np.isnan(table.coef).any():
        lines.append('The data hold NaN or infinity. Use weights of 0, or missing="drop".')
    elif np.isnan(table.rss):
        lines.append("The fit did not converge. Try another start, or fewer coefficients.")
    return lines


def _rounded(value: np.ndarray | float) -> str:
    return f"{value:{_DIGITS + 1}.{_DIGITS}g}".replace("nan", "NaN").replace("inf", "Inf")


def overview(table: Table, names: Sequence[str]) -> list[Section]:
    count, p = table.sigma.size, len(names)
    coef = np.where(table.aliased, np.nan, table.coef).reshape(count, p)
    significant = (table.pvalue < 0.05).reshape(count, p).sum(0)
    labels = [*names, "Residual std. error", "R-squared"]
    rows = [_quantiles(values) for values in (*coef.T, table.sigma, table.r_squared)]
    shares = [f"{n / max(count, 1):.1%}" for n in significant]
    columns = [*zip(*rows, strict=True), [*shares, "", ""]]
    problems = {
        "NaN or infinity in the data": np.isnan(table.coef).any(-1),
        "no convergence": np.isnan(table.rss) & ~np.isnan(table.coef).any(-1),
        "aliased columns": table.aliased.any(-1),
        "no residual degrees of freedom": table.df_resid == 0,
    }
    return [
        f"{count:,} fits of {p} coefficients, in a batch of shape {table.sigma.shape}",
        "",
        Grid(labels, ["5%", "Median", "95%", "p < 0.05"], columns),
        "",
        *(
            f"{flags.sum():,} with {what}"
            for what, flags in problems.items()
            if flags.any()
        ),
    ]


def _quantiles(values: np.ndarray) -> list[str]:
    values = values[np.isfinite(values)]
    if not values.size:
        return ["NA"] * 3
    return [numbers.column([v], _DIGITS)[0] for v in np.quantile(values, [0.05, 0.5, 0.95])]

"""Matplotlib figures from plain arrays. Imported only when one is asked for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import scipy.special
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm, to_rgba
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from jaxlm._display.smoother import lowess

_LABELLED = 3
# The height of a label, as a share of the points' range.
_LINE = 0.05
# Past this many, markers hide each other and take long to draw, so density is shaded.
_MOST_MARKERS = 5_000
_BINS = 160
_LONGEST_TITLE = 100
# Names and levels are shown as they are, whatever `$` they hold.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


class Points(NamedTuple):
    """The rows of one fit."""

    labels: Any
    fitted: np.ndarray
    residuals: np.ndarray
    standardized: np.ndarray
    leverage: np.ndarray
    cooks_distance: np.ndarray


class Series(NamedTuple):
    """Some rows, and the curve that was fitted to them with its band."""

    name: str | None
    x: np.ndarray
    y: np.ndarray
    grid: np.ndarray
    fit: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class Labels(NamedTuple):
    x: str
    y: str
    legend: str | None
    title: str


def diagnostics(points: Points, rank: int, title: str, ax: Any) -> Figure:
    """In a new figure, or in the caller's four axes."""
    if ax is None:
        figure, ax = plt.subplots(2, 2, figsize=(9, 7.5), layout="constrained")
        figure.suptitle(_shortened(title), **_PLAIN)
    figure, panels = _read_axes(ax, 4, "plt.subplots(2, 2)")
    z, name = points.standardized, "Standardized residuals"
    fitted, normal, spread, leverage = panels

    fitted.set(title="Residuals vs Fitted", xlabel="Fitted values", ylabel="Residuals")
    _panel(fitted, points.fitted, points.residuals, np.abs(points.residuals), points.labels)
    fitted.axhline(0, color="0.6", linestyle=":", linewidth=1)

    normal.set(title="Normal Q-Q", xlabel="Theoretical quantiles", ylabel=name)
    _panel(normal, _normal_scores(z), z, np.abs(z), points.labels, smooth=False)
    if np.isfinite(z).any():
        quartiles = scipy.special.ndtri([0.25, 0.75]), np.nanquantile(z, [0.25, 0.75])
        normal.axline(
            *zip(*quartiles, strict=True), color="0.6", linestyle=":", linewidth=1
        )

    spread.set(title="Scale-Location", xlabel="Fitted values", ylabel=f"√|{name}|")
    _panel(spread, points.fitted, np.sqrt(np.abs(z)), np.abs(z), points.labels)
    spread.set_ylim(bottom=0)

    leverage.set(title="Residuals vs Leverage", xlabel="Leverage", ylabel=name)
    _panel(leverage, points.leverage, z, points.cooks_distance, points.labels)
    leverage.axhline(0, color="0.6", linestyle=":", linewidth=1)
    _cooks_contours(leverage, rank)
    return figure


def curves(
    series: Sequence[Series],
    labels: Labels,
    ticks: Sequence[str] | None,
    dates: bool,
    ax: Any,
) -> Figure:
    """With `ticks`, the axis holds categories; with `dates`, days from 1970."""
    if own := ax is None:
        _, ax = plt.subplots(figsize=(7, 4.8), layout="constrained")
    figure, (axes,) = _read_axes(ax, 1, "plt.subplots()")
    handles = []
    for i, each in enumerate(series):
        colour = f"C{i}"
        shift = 0 if ticks is None else (i - (len(series) - 1) / 2) * 0.6 / len(series)
        _scatter(axes, each.x + shift, each.y, colour)
        if ticks is None:
            axes.fill_between(
                each.grid, each.lower, each.upper, color=colour, alpha=0.25, lw=0
            )
            edge = [withStroke(linewidth=3.5, foreground="white")]
            handles += axes.plot(each.grid, each.fit, color=colour, lw=2, path_effects=edge)
        else:
            beside = each.grid + shift + 0.2 / len(series)
            axes.vlines(beside, each.lower, each.upper, color=colour, linewidth=2)
            handles += axes.plot(beside, each.fit, "D", color=colour)
    if ticks is not None:
        axes.set_xticks(range(len(ticks)), ticks, rotation=90 * (len(ticks) > 8), **_PLAIN)
    elif dates:
        axes.xaxis.set_major_locator(locator := AutoDateLocator())
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    axes.set_xlabel(labels.x, **_PLAIN)
    axes.set_ylabel(labels.y, **_PLAIN)
    axes.set_title(_shortened(labels.title), fontsize="medium", **_PLAIN)
    if labels.legend is not None:
        # Matplotlib would skip a label that starts with an underscore.
        owner, place = (figure, "outside right upper") if own else (axes, "best")
        legend = owner.legend(handles, ["."] * len(series), title=".", loc=place)
        texts = labels.legend, *(each.name for each in series)
        for artist, text in zip(
            (legend.get_title(), *legend.get_texts()), texts, strict=True
        ):
            artist.set(text=text, **_PLAIN)
    return figure


def _read_axes(ax: Any, count: int, maker: str) -> tuple[Figure, list[Axes]]:
    """The caller's axes in reading order, and their figure."""
    given = np.ravel(np.array(ax, object)).tolist()
    remedy = f"Pass the axes that `{maker}` makes."
    for each in given:
        if not isinstance(each, Axes):
            raise TypeError(f"`ax` holds a {type(each).__name__}. {remedy}")
    if len(given) != count:
        raise ValueError(
            f"`ax` holds {len(given)} axes, but the plot needs {count}. {remedy}"
        )
    return given[0].get_figure(root=True), given


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TITLE else text[: _LONGEST_TITLE - 3] + "..."


def _panel(
    axes: Axes,
    x: np.ndarray,
    y: np.ndarray,
    size: np.ndarray,
    labels: Any,
    smooth: bool = True,
) -> None:
    """Points, their smooth, and labels on those of the greatest `size`."""
    shown = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if not len(shown):
        return
    _scatter(axes, x[shown], y[shown], "C0")
    if smooth:
        axes.plot(*lowess(x[shown], y[shown]), color="C3", linewidth=1.3)
    middle = (x[shown].min() + x[shown].max()) / 2
    worst = shown[np.argsort(-size[shown])[:_LABELLED]]
    above, line = np.inf, _LINE * np.ptp(y[shown])
    for row in worst[np.argsort(-y[worst])]:
        # Labels move down from their points as far as keeps them apart.
        above, left = min(y[row], above - line), x[row] > middle
        axes.annotate(
            str(labels[row]),
            (x[row], y[row]),
            (-5 if left else 5, above),
            textcoords=("offset points", "data"),
            ha="right" if left else "left",
            va="center",
            fontsize=8,
            **_PLAIN,
        )


def _scatter(axes: Axes, x: np.ndarray, y: np.ndarray, colour: str) -> None:
    shown = np.isfinite(x) & np.isfinite(y)
    x, y = x[shown], y[shown]
    if len(x) <= _MOST_MARKERS:
        size, alpha = (22, 0.8) if len(x) < 300 else (8, 0.45)
        axes.scatter(x, y, size, color=colour, alpha=alpha, linewidths=0)
        return
    # One row stands for each occupied cell, so every outlier is drawn where it is.
    i, j = (((a - a.min()) / (np.ptp(a) or 1) * (_BINS - 1)).astype(int) for a in (x, y))
    cells = i * _BINS + j
    counts, example = np.bincount(cells), np.zeros(_BINS**2, int)
    example[cells] = np.arange(len(cells))
    used = np.flatnonzero(counts)
    shades = LinearSegmentedColormap.from_list(
        "", [to_rgba(colour, 0.35), to_rgba(colour, 1)]
    )
    rows, norm = example[used], LogNorm(1, max(int(counts.max()), 2))
    axes.scatter(
        x[rows],
        y[rows],
        6,
        counts[used],
        cmap=shades,
        norm=norm,
        linewidths=0,
        rasterized=True,
    )


def _normal_scores(z: np.ndarray) -> np.ndarray:
    n = int(np.isfinite(z).sum())
    shift = 3 / 8 if n <= 10 else 1 / 2
    scores = np.full(len(z), np.nan)
    scores[np.argsort(z)[:n]] = scipy.special.ndtri(
        (np.arange(n) + 1 - shift) / (n + 1 - 2 * shift)
    )
    return scores


def _cooks_contours(axes: Axes, rank: int) -> None:
    right = min(axes.get_xlim()[1], 1)
    axes.set(xlim=(0, right), ylim=axes.get_ylim())
    h = np.linspace(0, right, 200)[1:]
    for distance, style in ((0.5, "--"), (1, "-.")):
        z = np.sqrt(distance * rank * (1 - h) / h)
        line = {"color": "0.45", "linestyle": style, "linewidth": 1}
        axes.plot(h, z, label=f"Cook's distance {distance}", **line)
        axes.plot(h, -z, **line)
    # Any place inside the axes may hold points, so the legend stands below their label.
    axes.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4.2,
        ncols=2,
        fontsize=8,
        frameon=False,
    )

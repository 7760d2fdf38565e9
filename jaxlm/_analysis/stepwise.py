"""Choosing terms one at a time by a penalised likelihood, as R's `step` does."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxlm._analysis import sample_fits
from jaxlm._analysis.regression import Regression
from jaxlm._formula import terms
from jaxlm._formula.sample import Sample
from jaxlm._linalg import host
from jaxlm._linalg.triangle import Triangle
from jaxlm._many import slices

type Term = frozenset[str]
# For each of some models, the logarithm of its residual sum of squares, and its rank.
type Judge = Callable[[list[list[Term]]], tuple[np.ndarray, np.ndarray]]

# A step must lower the criterion by more than this.
_LEAST_GAIN = 1e-7


def step(
    model: Regression, scope: str | None, k: float, caller: Mapping[str, Any]
) -> Regression:
    model.kind.need_equal_variances("`step`", "Use `drop1`")
    if model.fit.coef.ndim > 1:
        raise ValueError(
            "`step` chooses the terms of one fit, but this model has several, from `by` or "
            "`cbind`. Fit the one group or response alone."
        )
    if not isinstance(k, int | float | np.number) or not 0 <= k < np.inf:
        raise ValueError(f"`k` is {k!r}. Pass 2 for AIC, or `log(n)` for BIC.")
    given, start = model.specified("`step`").with_names(caller), model.sample.formula
    largest = start if scope is None else given.parse(terms.updated(start, scope))
    if set(largest.factors) != set(start.factors):
        raise ValueError(
            f"`scope` is {scope!r}, but absorbed effects cannot be chosen. Put them in the "
            "model, or write them as `factor(g)` among the terms."
        )
    addable = [] if scope is None else largest.labels
    spelling = {frozenset(term): term for term in [*addable, *start.labels][::-1]}
    whole = given.sample(given.parse(start.written_out(spelling.values())), apart=True)
    given = dataclasses.replace(given, dropped=~whole.rows.complete)

    def fit(chosen: list[Term]) -> Regression:
        return given.fit(start.written_out(map(spelling.__getitem__, chosen)))

    judge = (
        _by_refitting(fit)
        if whole.absorbed or model.kind.correlated
        else _by_triangle(whole)
    )
    chosen, n = [frozenset(term) for term in start.labels], (whole.weights > 0).sum()
    if judge([chosen])[0][0] == -np.inf:
        raise ValueError(
            "The model fits exactly, so its AIC is infinite. Start from fewer terms."
        )
    while True:
        drops = [term for term in chosen if not any(term < other for other in chosen)]
        absent = [term for term in map(frozenset, addable) if term not in chosen]
        adds = [term for term in absent if not any(other < term for other in absent)]
        models = [chosen, *([a for a in chosen if a != term] for term in drops)]
        models += [[*chosen, term] for term in adds]
        log_rss, ranks = judge(models)
        criterion = np.where(ranks == ranks[0], np.inf, n * log_rss + k * ranks)
        # A term that adds nothing to the rank goes first, the last such one.
        idle = np.flatnonzero(ranks[1 : len(drops) + 1] == ranks[0])
        best = idle[-1] + 1 if len(idle) else np.nan_to_num(criterion, nan=np.inf).argmin()
        if (
            not len(idle)
            and not criterion[best] < n * log_rss[0] + k * ranks[0] - _LEAST_GAIN
        ):
            return fit(chosen)
        chosen = sorted(models[best], key=len)


def _by_triangle(whole: Sample) -> Judge:
    """The rows are read once. A model is the whole triangle with zeros for absent terms."""
    triangle, formula = sample_fits.reduce(whole), whole.formula
    owners = [None] * formula.intercept + [frozenset(term) for term in formula.labels]
    widths = whole.rows.design.widths

    def some(present: np.ndarray) -> tuple[Any, Any]:
        columns = [a * (present if a.ndim == 1 else present[:, None]) for a in triangle[:5]]
        counts = [np.full(len(present), a) for a in triangle[5:]]
        design, response = host.solve_triangles(Triangle._make(columns + counts))
        with np.errstate(divide="ignore"):
            return (np.log(response.rss) + 2 * np.log(response.scale))[:, 0], design.rank

    def judge(models: list[list[Term]]) -> tuple[np.ndarray, np.ndarray]:
        flags = [
            [term is None or term in model for term in owners] + [True]
            for model in map(set, models)
        ]
        present = np.repeat(flags, [*widths, 1], 1)
        return slices.in_blocks(some, present, max((1 << 20) // triangle.factor.size, 1))

    return judge


def _by_refitting(fit: Callable[[list[Term]], Regression]) -> Judge:
    """For rows that are transformed before they are fitted."""

    def judge(models: list[list[Term]]) -> tuple[np.ndarray, np.ndarray]:
        fits = [fit(model).fit for model in models]
        with np.errstate(divide="ignore"):
            return np.log([each.rss for each in fits]), np.array(
                [each.rank for each in fits]
            )

    return judge

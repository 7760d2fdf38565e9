"""Checks of a model: influential rows, collinear terms, and the errors' assumptions."""

from typing import Any

import numpy as np
import scipy

from jaxlm._analysis import anova, sample_fits, term_tests
from jaxlm._analysis.regression import Regression
from jaxlm._linalg import host
from jaxlm._linalg.triangle import Data
from jaxlm._many import slices
from jaxlm._many.partition import PaddedGroups, Partition
from jaxlm._model import diagnostics
from jaxlm._model.estimates import Estimates
from jaxlm._model.outcomes import Influence
from jaxlm._runtime import calls


def influence(model: Regression) -> Influence:
    fits, X, partition = _prepare(model, "`influence`", model.sample.rows.complete)
    sample = model.sample

    def step(block: PaddedGroups) -> Influence:
        arrays = block.gather(X), block.gather(sample.y), block.weights(sample.weights)
        return calls.on_host(diagnostics.measure, slices.take(fits, block.members), *arrays)

    return partition.per_row(step, (X.shape[1] + 1) * sample.y[0].size)


@np.errstate(all="ignore")
def dfbetas(model: Regression) -> Any:
    fits, X, partition = _prepare(model, "`dfbetas`", model.sample.rows.complete)
    measures, (n, p) = influence(model), X.shape
    root, errors = fits.root.reshape(-1, p, p), fits.design.unit_stderr.reshape(-1, p)

    def step(block: PaddedGroups) -> np.ndarray:
        own = root[block.members]
        rows = block.gather(X) @ own
        rows = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-300)
        return rows @ (own / errors[block.members, :, None]).mT

    changes = (
        partition.per_row(step, p).reshape(n, *[1] * model.kind.many, p)
        * measures.dffits[..., None]
    )
    groups = model.sample.rows.groups
    changes = np.where(
        model.undefined if groups is None else model.undefined[groups], np.nan, changes
    )
    return model.tables.per_row(
        dict(zip(model.names, np.moveaxis(changes, -1, 0), strict=True))
    )


@np.errstate(all="ignore")
def vif(model: Regression, terms: bool) -> Any:
    """For a term, Fox and Monette's generalised factor, which is a ratio of volumes."""
    design, first = model.estimates.design, int(model.sample.formula.intercept)
    owners = (
        model.terms
        if terms
        else {name: [j] for j, name in enumerate(model.names) if j >= first}
    )
    # The rows of the factor below the intercept's hold the centred columns.
    centred = np.linalg.qr(np.linalg.inv(anova.inverse_factor(model.estimates)), mode="r")[
        ..., first:, :
    ]
    dependent = sample_fits.dependent(design)
    factors = np.empty((*model.estimates.failed.shape, len(owners)))
    for i, own in enumerate(owners.values()):
        sides = (
            np.linalg.qr(a[..., own], mode="r").diagonal(0, -2, -1)
            for a in (centred, design.root.mT)
        )
        factors[..., i] = np.where(
            dependent[..., own].any(-1), np.inf, np.multiply(*sides).prod(-1) ** 2
        )
    return model.tables.per_fit({"term": np.array(list(owners), object), "vif": factors})


@np.errstate(all="ignore")
def checks(model: Regression) -> Any:
    """Both tests take the residuals times the roots of their weights."""
    sample = model.sample
    fits, X, partition = _prepare(model, "`checks`", sample.weights > 0)
    if sample.time_and_unit:
        partition = partition.ordered_by(sample.time_and_unit)
    (n, p), roots = X.shape, np.sqrt(sample.weights)[:, None]
    root, residuals = fits.root.reshape(-1, p, p), model.residuals.reshape(n, -1) * roots

    def step(block: PaddedGroups) -> np.ndarray:
        present = block.present[..., None]
        rows, e, w = (np.where(present, block.gather(a), 0) for a in (X, residuals, roots))
        e = e / abs(e).max(-2, keepdims=True)
        tests = (
            _breusch_pagan(rows, e, present),
            _durbin_watson(w * rows @ root[block.members], e, present),
        )
        return np.moveaxis(np.array(tests), (0, 1), (-1, -2))

    results = partition.per_group(step, 4 * p).reshape(*model.estimates.failed.shape, 2, 2)
    results = np.where((np.asarray(model.fit.sigma) > 0)[..., None, None], results, np.nan)
    names = np.array(["Breusch-Pagan", "Durbin-Watson"], object)
    return model.tables.per_fit(
        {"check": names, "statistic": results[..., 0, :], "pvalue": results[..., 1, :]}
    )


def _breusch_pagan(X: np.ndarray, residuals: np.ndarray, present: np.ndarray) -> list[Any]:
    """Koenker's form: the rows times the R-squared of the squared residuals."""
    design = np.concatenate([np.ones(present.shape), X], -1)
    found, fit = host.solve(Data(design, residuals**2, present * 1.0), False)
    statistic = found.nobs[:, None] * fit.explained / (fit.explained + fit.rss)
    df = found.rank[:, None] - 1
    statistic = np.where(df > 0, statistic, np.nan)
    return [statistic, term_tests.tail(statistic / df, df, np.inf)]


def _durbin_watson(Q: np.ndarray, residuals: np.ndarray, present: np.ndarray) -> list[Any]:
    """The p-value is normal, with the exact mean and variance. `Q` is orthonormal."""

    def steps(rows: np.ndarray) -> np.ndarray:
        return np.diff(rows, axis=-2) * present[:, 1:]

    def squares(a: np.ndarray) -> np.ndarray:
        return (a * a).sum((-2, -1))[:, None]

    statistic, D = (steps(residuals) ** 2).sum(-2) / (residuals**2).sum(-2), steps(Q)
    n, twice = present.sum(-2), np.diff(D, axis=-2, prepend=0, append=0)
    spare, trace = n - np.rint(squares(Q)), 2 * (n - 1) - squares(D)
    trace_of_square = 2 * (3 * n - 4) - 2 * squares(twice) + squares(D.mT @ D)
    variance = 2 * (trace_of_square - trace**2 / spare) / (spare * (spare + 2))
    variance = np.where(spare > 1, variance, np.nan)
    return [
        statistic,
        2 * scipy.special.ndtr(-abs(statistic - trace / spare) / np.sqrt(variance)),
    ]


def _prepare(
    model: Regression, what: str, rows: np.ndarray
) -> tuple[Estimates, np.ndarray, Partition]:
    """The fits with an axis of groups, the design, and these `rows` by group."""
    model.need_no_effects(what)
    if model.kind.correlated:
        raise ValueError(f"{what} needs independent rows. Fit again without `correlation`.")
    sample, fits = model.sample, model.estimates._replace(sandwich=None)
    fits = fits if sample.grouping else slices.take(fits, None)
    return fits, sample.rows.matrix(), sample_fits.partition(sample, rows)

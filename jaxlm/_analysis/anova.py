"""Analysis of variance: of terms in sequence, and between nested models."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from jaxlm._analysis import term_tests
from jaxlm._analysis.regression import Regression
from jaxlm._model.estimates import Estimates

# The cosine past which one model's fit is not within another's.
_NOT_NESTED = 1e-6


def analyse(models: list[Regression], type: int) -> Any:
    if type > 1 and len(models) > 1:
        raise ValueError(
            f"`type` is {type}, but there are several models to compare. Pass one, or no "
            "`type`."
        )
    if type > 1:
        return term_tests.anova(models[0], type)
    for model in models:
        model.kind.need_equal_variances(
            "`anova` of type 1", "Pass `type=2`, use the model's `test`"
        )
    return _compare(models) if len(models) > 1 else _sequential(models[0])


def inverse_factor(fit: Estimates) -> np.ndarray:
    """`inv(R)`, up to a rotation, with the identity for aliased columns."""
    aliased = fit.design.aliased[..., None, :]
    return np.where(aliased, np.eye(aliased.shape[-1]), fit.design.basis)


def _sequential(model: Regression) -> Any:
    fit, design = model.estimates, model.sample.rows.design
    inverse = inverse_factor(fit)
    rotation = np.linalg.qr(np.linalg.inv(inverse)).Q
    effects = (rotation.mT @ np.linalg.solve(inverse, fit.response.coef[..., None]))[..., 0]
    effects[np.abs(effects) <= fit.response.rounding[..., None]] = 0
    first = int(model.sample.formula.intercept)
    owner = np.repeat(np.arange(len(design.terms)), design.widths)
    member = owner[:, None] == np.arange(first, len(design.terms))
    df = np.broadcast_to(~fit.design.aliased, effects.shape).astype(int) @ member
    squares = effects**2 @ member
    rss, df_resid = (np.asarray(a)[..., None] for a in (model.fit.rss, model.fit.df_resid))
    tests = _f_tests(squares, df, rss, df_resid)
    df, squares = np.concatenate([df, df_resid], -1), np.concatenate([squares, rss], -1)
    columns = {"df": df, "sum_sq": squares, "mean_sq": term_tests.divide(squares, df)}
    columns |= {k: np.concatenate([a, rss * np.nan], -1) for k, a in tests.items()}
    terms = np.array([*list(design.terms)[first:], "Residuals"], object)
    # As in R, a term whose columns are all aliased has no row.
    shown = (df > 0) | (np.arange(len(terms)) == len(terms) - 1)
    return model.tables.per_fit({"term": terms, **columns}, shown)


def _compare(models: list[Regression]) -> Any:
    first = models[0]
    gains = [np.full(first.fit.coef.shape[:-1], np.nan)]
    gains += itertools.starmap(_gain, itertools.pairwise(models))
    rss, df_resid = (
        np.stack([np.asarray(getattr(model.fit, name)) for model in models], -1)
        for name in ("rss", "df_resid")
    )
    df, squares = -np.diff(df_resid, prepend=np.nan), np.stack(gains, -1)
    largest = df_resid.argmin(-1, keepdims=True)
    noise = (np.take_along_axis(a, largest, -1) for a in (rss, df_resid))
    columns = {
        "model": np.array([model.sample.formula.text for model in models], object),
        **{"df_resid": df_resid, "rss": rss, "df": df, "sum_sq": squares * np.sign(df)},
        **_f_tests(squares, np.abs(df), *noise),
    }
    return first.tables.per_fit(columns)


def _gain(a: Regression, b: Regression) -> np.ndarray:
    """The sum of squares between the fits of two nested models."""
    _check_same_data(a, b)
    if a.kind.correlated or b.kind.correlated:
        raise ValueError(
            "`anova` cannot compare models with a `correlation`. Use the larger one's "
            "`test`."
        )
    sample = a.sample
    counted = sample.weights > 0
    groups = (
        np.zeros(counted.sum(), int)
        if sample.rows.groups is None
        else sample.rows.groups[counted]
    )
    shape = a.fit.coef.shape[:-1]
    ra, rb = (model.residuals[counted].reshape(len(groups), -1) for model in (a, b))

    def inner(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(sample.grouping or [0]), u.shape[1]))
        np.add.at(sums, groups, sample.weights[counted, None] * u * v)
        return sums.reshape(shape)

    # The larger model's residuals are orthogonal to all that either model can fit.
    gap = ra - rb
    gain, b_larger = inner(gap, gap), np.asarray(a.fit.rank) <= np.asarray(b.fit.rank)
    overlap = np.where(b_larger, inner(gap, rb), inner(gap, ra))
    size = np.sqrt(np.where(b_larger, inner(rb, rb), inner(ra, ra)))
    rounding = 10 * (a.estimates.response.rounding + b.estimates.response.rounding)
    if (
        np.abs(overlap) > (_NOT_NESTED * size + rounding) * np.sqrt(gain) + rounding * size
    ).any():
        raise ValueError(
            f"`{sample.formula.text}` and `{b.sample.formula.text}` are not nested, so "
            "there is no F test between them. Compare the `aic` of their `glance()` "
            "instead."
        )
    return np.where(gain <= rounding**2, 0, gain)


def _check_same_data(a: Regression, b: Regression) -> None:
    first, second = a.sample, b.sample
    counted = first.weights > 0
    if not np.array_equal(counted, second.weights > 0):
        raise ValueError(
            f"The models were fitted to different rows ({counted.sum():,} and "
            f"{(second.weights > 0).sum():,}). Drop the rows that either lacks, and fit "
            "both to the rest."
        )
    ya, yb = ((s.y.T + s.rows.offset).T[counted] for s in (first, second))
    size = max(np.abs(s.y[counted]).max() for s in (first, second))
    same = {
        "responses": ya.shape == yb.shape and np.allclose(ya, yb, 1e-14, 1e-14 * size),
        "weights": np.array_equal(first.weights, second.weights),
        "groups": np.array_equal(
            np.asarray(first.rows.groups), np.asarray(second.rows.groups)
        ),
    }
    for what, alike in same.items():
        if not alike:
            raise ValueError(f"The models have different {what}. Fit all with the same.")


def _f_tests(
    squares: np.ndarray, df: np.ndarray, rss: np.ndarray, df_resid: np.ndarray
) -> dict[str, np.ndarray]:
    f = term_tests.divide(
        np.where(df > 0, term_tests.divide(squares, df), np.nan),
        np.where(df_resid > 0, term_tests.divide(rss, df_resid), np.nan),
    )
    return {"fstatistic": f, "pvalue": term_tests.tail(f, df, df_resid)}

"""Tests of whole terms, from the fit alone: `anova` of types 2 and 3, `drop1` and `manova`.

In the coordinates in which the design is orthonormal, a hypothesis is a subspace, and its
sum of squares is the squared length of the fit's component there.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxlm._analysis import grids, sample_fits
from jaxlm._analysis.regression import Regression
from jaxlm._distributions import snedecor
from jaxlm._inputs import checks
from jaxlm._linalg.orthogonal import orthonormalise
from jaxlm._linalg.small import matmul, matvec
from jaxlm._model.contrasts import inestimable
from jaxlm._model.hypotheses import Hypothesis
from jaxlm._runtime import calls

_TESTS = "Pillai", "Wilks", "Hotelling-Lawley", "Roy"
# A null vector has no part in a column whose share of it is less than this.
_NEGLIGIBLE = 1e-9


class Component(NamedTuple):
    """Of each fit, under one hypothesis.

    Attributes:
        vector: The component; NaN if the hypothesis cannot be estimated.
        df: The hypothesis's dimension.
        wald: Under a robust covariance, the chi-squared statistic.
    """

    vector: Any
    df: np.ndarray
    wald: Any

    def less(self, other: "Component") -> "Component":
        return Component(*(a - b for a, b in zip(self, other, strict=True)))


def anova(model: Regression, type: int) -> Any:
    """A table of type 2 or 3, ending with the residuals."""
    columns = _f_columns(model, list(_components(model, type)))
    rss, df_resid = (np.asarray(a)[..., None] for a in (model.fit.rss, model.fit.df_resid))
    last = {"df": df_resid, "sum_sq": rss * (np.nan if model.kind.covariance else 1)}
    columns = {
        k: np.concatenate([a, last.get(k, rss * np.nan)], -1) for k, a in columns.items()
    }
    df, squares = columns.pop("df"), columns.pop("sum_sq")
    terms = np.array([*model.terms, "Residuals"], object)
    return model.tables.per_fit(
        {
            "term": terms,
            "df": df,
            "sum_sq": squares,
            "mean_sq": divide(squares, df),
            **columns,
        }
    )


def drop1(model: Regression) -> Any:
    names = [name for name in model.terms if not _containing(model, name)]
    components = [_without(model, [name]) for name in names]
    columns, fit = _f_columns(model, components), model.fit
    rss, nobs, aic = (np.asarray(a)[..., None] for a in (fit.rss, fit.nobs, fit.aic))
    with np.errstate(all="ignore"):
        aic = aic + nobs * np.log1p(_squares(model, components) / rss) - 2 * columns["df"]
    first = {
        "term": np.array(names, object),
        "df": columns["df"],
        "sum_sq": columns["sum_sq"],
    }
    return model.tables.per_fit({**first, "aic": aic, **columns})


def manova(model: Regression, type: int, test: str) -> Any:
    checks.check_choice("test", test, _TESTS)
    model.kind.need_equal_variances("`manova`", "Use `anova` of type 2 for each response")
    if model.kind.correlated or len(model.sample.responses or ()) < 2:
        raise ValueError(
            "`manova` needs several responses and independent rows. Fit `cbind(a, b) ~ "
            "...` without `correlation`; for one response, use `anova`."
        )
    components, q = list(_components(model, type)), len(model.sample.responses or ())
    errors = sample_fits.residual_fit(model.sample, model.residuals).design
    # With dependent residuals, or too few of them, the error matrix has no inverse.
    spare = np.asarray(model.fit.df_resid)[..., 0]
    usable = (
        ~errors.aliased.any(-1) & (spare >= q) & (np.asarray(model.fit.rss) > 0).all(-1)
    )
    rows = []
    for component in components:
        relative = np.asarray(errors.root).mT @ component.vector
        known = usable & np.isfinite(relative).all((-2, -1))
        roots = (
            np.linalg.svd(np.where(known[..., None, None], relative, 0), compute_uv=False)
            ** 2
        )
        df = component.df[..., 0]
        with np.errstate(all="ignore"):
            statistic, f, df_num, df_den = _approximate(test, roots, df, q, spare)
        statistic, f = (np.where(known & (df > 0), a, np.nan) for a in (statistic, f))
        rows.append(
            np.broadcast_arrays(df, statistic, f, df_num, df_den, tail(f, df_num, df_den))
        )
    names = "df", "statistic", "fstatistic", "df_num", "df_den", "pvalue"
    columns = {
        name: _side_by_side([row[i] for row in rows], spare.shape)
        for i, name in enumerate(names)
    }
    return model.tables.joint.per_fit(
        {"term": np.array(list(model.terms), object), **columns}
    )


def tail(f: np.ndarray, df_num: Any, df_den: Any) -> np.ndarray:
    """The upper tail of F; NaN where that or a degree of freedom is undefined."""
    f, df_num, df_den = np.broadcast_arrays(f, df_num, df_den)
    known = np.isfinite(f) & (df_num > 0) & (df_den > 0)
    pvalue = np.where(f == np.inf, 0, np.nan)
    logs = calls.on_host(
        snedecor.log_tail, *(a[known].astype(float) for a in (f, df_num, df_den))
    )
    pvalue[known] = np.exp(logs)
    return pvalue


@np.errstate(divide="ignore", invalid="ignore")
def divide(a: Any, b: Any) -> np.ndarray:
    return a / b


def _approximate(
    test: str, roots: np.ndarray, df: Any, q: int, spare: Any
) -> tuple[Any, ...]:
    """The statistic of these eigenvalues, its F, and that F's degrees of freedom."""
    s, larger = np.minimum(df, q), np.maximum(df, q)
    if test == "Pillai":
        statistic = (roots / (1 + roots)).sum(-1)
        df_num = s * larger
        df_den = s * (spare - q + s)
        odds = statistic / (s - statistic)
    elif test == "Wilks":
        log_lambda, spread = -np.log1p(roots).sum(-1), q * q + df * df - 5
        power = np.where(spread > 0, np.sqrt(((q * df) ** 2 - 4) / spread), 1)
        df_num, df_den = q * df, (spare - (q - df + 1) / 2) * power - (q * df - 2) / 2
        statistic, odds = np.exp(log_lambda), np.expm1(-log_lambda / power)
    elif test == "Hotelling-Lawley":
        statistic, df_num, df_den = roots.sum(-1), s * larger, s * (spare - q - 1) + 2
        odds = statistic / s
    else:
        statistic, df_num, df_den = roots.max(-1), larger, spare - larger + df
        odds = statistic
    return statistic, odds * df_den / df_num, df_num, df_den


def _components(model: Regression, type: int) -> Iterator[Component]:
    names = list(model.terms)
    for i, name in enumerate(names):
        # A term is tested in the model that lacks the terms that are to come after it.
        later = names[i + 1 :] if type == 1 else _containing(model, name)
        if type == 3 and later:
            A = grids.balanced_hypothesis(
                model.sample, model.sample.rows.design.terms[name]
            )
            component = _component(model, A)
            open_ = calls.on_host(inestimable, model.estimates.design, A).any(-1)
            yield Component(
                np.where(open_[..., None], np.nan, component.vector),
                np.full_like(component.df, len(A)),
                np.where(open_, np.nan, component.wald),
            )
        else:
            yield _without(model, [name, *later]).less(_without(model, later))


def _containing(model: Regression, name: str) -> list[str]:
    variables = {
        n: {part.variable for part in parts}
        for n, parts in model.sample.rows.design.terms.items()
    }
    return [other for other in model.terms if variables[name] < variables[other]]


def _without(model: Regression, names: list[str]) -> Component:
    """What the fit loses without these terms: the estimable part of their effects."""
    design, p = model.estimates.design, len(model.names)
    columns = np.concatenate([np.zeros(0, int), *(model.terms[name] for name in names)])
    A = np.eye(p)[columns]
    if design.aliased.any() and len(columns):
        null = (
            np.where(design.aliased[..., None, :], design.basis, 0)
            * model.column_sizes[:, None]
        )
        null = null / np.maximum(abs(null).max(-2, keepdims=True), np.finfo(float).tiny)
        axes, sizes, _ = np.linalg.svd(
            np.nan_to_num(null[..., columns, :]), full_matrices=False
        )
        A = (axes * (sizes <= _NEGLIGIBLE)[..., None, :]).mT @ (A * model.column_sizes)
    return _component(model, A)


@np.errstate(all="ignore")
def _component(model: Regression, A: Any) -> Component:
    fit, failed = model.estimates.with_stand_ins()
    directions = matmul(A, fit.root)
    axes = orthonormalise(directions, matvec(abs(A), fit.root_sizes))
    axes = axes.repeated()
    along = matvec(axes.transform, matvec(A, fit.response.coef)) * axes.kept
    along = np.where(abs(along) <= fit.response.rounding[..., None], 0, along)
    along = np.where(failed[..., None], np.nan, along)
    wald = np.zeros(failed.shape)
    whitener, unknown = Hypothesis(fit, A, directions, axes, failed).whitener()
    if whitener is not None and A.shape[-2]:
        wald = (matvec(whitener, along / fit.response.scale[..., None]) ** 2).sum(-1)
        wald = np.where(unknown & axes.kept.any(-1), np.nan, wald)
    return Component(
        matvec(axes.rows.mT, along), np.broadcast_to(axes.kept.sum(-1), failed.shape), wald
    )


def _squares(model: Regression, components: list[Component]) -> np.ndarray:
    return _side_by_side(
        [(c.vector**2).sum(-1) for c in components], model.estimates.failed.shape
    )


def _f_columns(model: Regression, components: list[Component]) -> dict[str, np.ndarray]:
    fit, squares = model.estimates, _squares(model, components)
    df, wald = (_side_by_side([c[i] for c in components], fit.failed.shape) for i in (1, 2))
    if not fit.sandwich:
        wald = divide(squares, np.asarray(model.fit.sigma)[..., None] ** 2)
    f = np.where(df > 0, divide(wald, df), np.nan)
    return {
        "df": df.astype(int),
        "sum_sq": squares * (np.nan if fit.sandwich else 1),
        "fstatistic": f,
        "pvalue": tail(f, df, np.asarray(fit.df_reported)[..., None]),
    }


def _side_by_side(columns: list[Any], batch: tuple[int, ...]) -> np.ndarray:
    return np.stack(columns, -1) if columns else np.zeros((*batch, 0))

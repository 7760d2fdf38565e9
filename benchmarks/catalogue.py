"""Every public function as a job on one dataset, beside the fastest other way to do it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.special
import scipy.stats

import jaxlm
from benchmarks.timing import installed

Call = Callable[[Any, Any], Any]


class Entry(NamedTuple):
    """Both calls take `X` and `y`, and give the same numbers unless they are random."""

    ours: Call
    peer: str
    theirs: Call
    eager: bool = False


def _ols(X: np.ndarray, y: np.ndarray) -> Any:
    return installed("statsmodels.regression.linear_model").OLS(y, X).fit()


def _formula(X: np.ndarray, y: np.ndarray) -> tuple[str, Any]:
    columns = {f"x{j}": X[:, j] for j in range(1, X.shape[1])}
    return "y ~ " + " + ".join(columns), installed("pandas").DataFrame({"y": y, **columns})


def _formula_ols(X: np.ndarray, y: np.ndarray) -> Any:
    return installed("statsmodels.formula.api").ols(*_formula(X, y)).fit()


def _last(X: Any, k: int = 2) -> np.ndarray:
    return np.eye(X.shape[-1], dtype=X.dtype)[-k:]


def _coef(X: Any) -> np.ndarray:
    return np.full(X.shape[-1], 0.01, X.dtype)


def _unscaled(X: np.ndarray) -> np.ndarray:
    root = np.linalg.inv(np.linalg.qr(X, mode="r"))
    return root @ root.T


def _power(X: np.ndarray, _: np.ndarray) -> Any:
    shift, df = _coef(X)[-2:], len(X) - X.shape[1]
    noncentrality = shift @ np.linalg.solve(_unscaled(X)[-2:, -2:], shift)
    return scipy.stats.ncf.sf(scipy.stats.f.isf(0.05, 2, df), 2, df, noncentrality)


def _curve(coef: Any, X: Any, xp: Any = jnp) -> Any:
    return coef[0] + coef[1] * xp.tanh(coef[2] * X[:, 1])


def _curve_fit(X: np.ndarray, y: np.ndarray) -> Any:
    y = 0.1 * y + np.tanh(X[:, 1])
    return scipy.optimize.curve_fit(lambda X, *coef: _curve(coef, X, np), X, y, [0, 2, 2])[
        0
    ][1]


def _logistic(coef: Any, X: Any, y: Any) -> Any:
    return jax.nn.log_sigmoid(jnp.sign(y) * (X @ coef)).sum()


def _scan(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    Q, left = np.linalg.qr(X[:, :2])[0], np.c_[y, X[:, 2:]]
    left -= Q @ (Q.T @ left)
    left /= np.sqrt(np.einsum("nk,nk->k", left, left))
    r, df = left[:, 0] @ left[:, 1:], len(X) - 3
    return 2 * scipy.special.stdtr(df, -np.abs(r) * np.sqrt(df / (1 - r * r)))


def _permute(X: np.ndarray, y: np.ndarray) -> Any:
    Q, rng = np.linalg.qr(X)[0], np.random.default_rng(0)
    residuals = y - Q[:, :-1] @ (y @ Q[:, :-1])
    effects = np.array([residuals] + [rng.permutation(residuals) for _ in range(99)]) @ Q
    scores = effects[:, -1] ** 2 / (residuals @ residuals - (effects**2).sum(1))
    return (scores >= scores[0]).mean()


def _groups(X: Any) -> np.ndarray:
    return np.arange(len(X)) % (len(X) // 40)


def _each_group(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    groups = _groups(X)
    rows = np.split(np.argsort(groups), np.bincount(groups).cumsum()[:-1])
    return np.array([_ols(X[i], y[i]).bse for i in rows])


def _chunks(X: Any, y: Any) -> list[tuple[Any, Any]]:
    return [(X[i : i + 50_000], y[i : i + 50_000]) for i in range(0, len(X), 50_000)]


def _merged(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    R = np.linalg.qr(
        np.vstack([np.linalg.qr(np.c_[c], mode="r") for c in _chunks(X, y)]), "r"
    )
    return np.linalg.solve(R[:-1, :-1], R[:-1, -1])


def _score(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    r = y - X @ _coef(X)
    return np.r_[r @ X, (r @ r - len(r)) / 2]


_KEY = jax.random.key(0)
_SM, _NP = "statsmodels", "NumPy"

ENTRIES = {
    "fit": Entry(lambda X, y: jaxlm.fit(X, y).pvalue, _SM, lambda X, y: _ols(X, y).pvalues),
    "f_test": Entry(
        lambda X, y: jaxlm.fit(X, y).f_test(_last(X)).pvalue,
        _SM,
        lambda X, y: _ols(X, y).f_test(_last(X)).pvalue,
    ),
    "predict_interval": Entry(
        lambda X, y: jaxlm.fit(X, y).predict_interval(X),
        _SM,
        lambda X, y: _ols(X, y).get_prediction(X).conf_int(obs=True),
    ),
    "add_intercept": Entry(
        lambda X, _: jaxlm.add_intercept(X), _NP, lambda X, _: np.insert(X, 0, 1, axis=1)
    ),
    "influence": Entry(
        lambda X, y: jaxlm.influence(X, y).standardized,
        _SM,
        lambda X, y: _ols(X, y).get_influence().resid_studentized_internal,
    ),
    "vif": Entry(
        lambda X, _: jaxlm.vif(X)[1:],
        _NP,
        lambda X, _: np.diag(_unscaled(X))[1:] * X[:, 1:].var(0) * len(X),
    ),
    "power": Entry(lambda X, _: jaxlm.power(_coef(X), 1.0, X, _last(X)), "SciPy", _power),
    "simulate": Entry(
        lambda X, _: jaxlm.simulate(_KEY, _coef(X), 1.0, X, draws=10),
        _NP,
        lambda X, _: np.random.default_rng(0).normal(
            (X @ _coef(X))[:, None], 1, (len(X), 10)
        ),
    ),
    "log_likelihood": Entry(
        lambda X, y: jaxlm.log_likelihood(_coef(X), 1.0, X, y),
        "SciPy",
        lambda X, y: scipy.stats.norm.logpdf(y, X @ _coef(X)).sum(),
    ),
    "score": Entry(lambda X, y: jaxlm.score(_coef(X), 1.0, X, y), _NP, _score),
    "fisher_information": Entry(
        lambda X, _: jaxlm.fisher_information(_coef(X), 1.0, X)[:-1, :-1],
        _NP,
        lambda X, _: X.T @ X,
    ),
    "cramer_rao_bound": Entry(
        lambda X, _: jaxlm.cramer_rao_bound(_coef(X), 1.0, X)[:-1, :-1],
        _NP,
        lambda X, _: _unscaled(X),
    ),
    "fit_nonlinear": Entry(
        lambda X, y: jaxlm.fit_nonlinear(
            _curve, [0, 2, 2], X, 0.1 * y + X.__array_namespace__().tanh(X[:, 1])
        ).coef[1],
        "SciPy",
        _curve_fit,
    ),
    "maximize_likelihood": Entry(
        lambda X, y: jaxlm.maximize_likelihood(_logistic, _coef(X), X, y).stderr,
        _SM,
        lambda X, y: installed("statsmodels.api").Logit(y > 0, X).fit(disp=0).bse,
    ),
    "scan": Entry(lambda X, y: jaxlm.scan(X[:, :2], y, X[:, 2:]).pvalue, _NP, _scan),
    "scan_hits": Entry(
        lambda X, y: jaxlm.scan_hits(X[:, :2], y, X[:, 2:], max_pvalue=1).pvalue,
        _NP,
        _scan,
        True,
    ),
    "permutation_test": Entry(
        lambda X, y: jaxlm.permutation_test(_KEY, X, y, _last(X, 1), draws=99).pvalue,
        _NP,
        _permute,
    ),
    "adjust_pvalues": Entry(
        lambda _, y: jaxlm.adjust_pvalues(abs(y) % 1),
        "SciPy",
        lambda _, y: scipy.stats.false_discovery_control(abs(y) % 1),
    ),
    "moderate": Entry(
        lambda X, _: jaxlm.moderate(jaxlm.fit(X[: X.shape[1], :2], X.T)).sigma,
        "its plain fit",
        lambda X, _: jaxlm.fit(X[: X.shape[1], :2], X.T).sigma,
    ),
    "fit_groups": Entry(
        lambda X, y: jaxlm.fit_groups(X, y, _groups(X))[1].stderr, _SM, _each_group, True
    ),
    "fit_chunks": Entry(
        lambda X, y: jaxlm.fit_chunks(_chunks(X, y)).coef, _NP, _merged, True
    ),
    "fit_rolling": Entry(
        lambda X, y: jaxlm.fit_rolling(X, y, 5 * X.shape[1]).coef[-1],
        _SM,
        lambda X, y: (
            installed("statsmodels.regression.rolling")
            .RollingOLS(y, X, 5 * X.shape[1])
            .fit(params_only=True)
            .params[-1]
        ),
    ),
    "compress": Entry(lambda X, y: jaxlm.compress(X, y).fit().coef, _NP, _merged),
    "ridge": Entry(
        lambda X, y: jaxlm.ridge(X, y, 1.0).loo_rss,
        "scikit-learn",
        lambda X, y: (
            -len(y)
            * installed("sklearn.linear_model").RidgeCV([1.0]).fit(X[:, 1:], y).best_score_
        ),
    ),
    "lm": Entry(
        lambda X, y: jaxlm.lm(*_formula(X, y)).tidy()["pvalue"],
        _SM,
        lambda X, y: _formula_ols(X, y).pvalues,
        True,
    ),
    "anova": Entry(
        lambda X, y: jaxlm.anova(jaxlm.lm(*_formula(X, y)))["sum_sq"],
        _SM,
        lambda X, y: installed("statsmodels.api").stats.anova_lm(_formula_ols(X, y))[
            "sum_sq"
        ],
        True,
    ),
}
UNCOMPARED = {"simulate", "permutation_test", "moderate"}

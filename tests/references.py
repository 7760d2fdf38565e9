"""Answers from outside jaxlm, and the data to ask them of."""

from pathlib import Path
from types import SimpleNamespace

import mpmath
import numpy as np
import pytest
import scipy.linalg
import scipy.stats

SHARED = Path(__file__).parents[2] / "shared" / "data"


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"the reference data {name} are absent")
    return SHARED / name


def problem(batch=(), n=30, p=3, q=None, seed=0):
    """A design with an intercept, and noisy responses."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(*batch, n, p))
    X[..., :1] = 1
    Y = X @ rng.normal(size=(*batch, p, q or 1)) + rng.normal(size=(*batch, n, q or 1))
    return X, Y if q else Y[..., 0]


def householder(X, y):
    """Coefficients and standard errors by LAPACK's QR, in the precision of the data."""
    n, p = X.shape
    R = scipy.linalg.qr(np.column_stack([X, y]), mode="r")[0]
    inverse = scipy.linalg.solve_triangular(R[:p, :p], np.eye(p, dtype=X.dtype))
    coef = scipy.linalg.solve_triangular(R[:p, :p], R[:p, p])
    return coef, abs(R[p, p]) / np.sqrt(n - p) * np.linalg.norm(inverse, axis=1)


def exact(X, y):
    """Coefficients and standard errors to 80 digits."""
    with mpmath.workdps(80):
        A, b = mpmath.matrix(X.tolist()), mpmath.matrix(y.tolist())
        inverse = (A.T * A) ** -1
        coef = inverse * (A.T * b)
        variance = mpmath.norm(b - A * coef) ** 2 / (A.rows - A.cols)
        stderr = [mpmath.sqrt(variance * inverse[j, j]) for j in range(A.cols)]
        return np.array(list(coef), float), np.array(stderr, float)


def textbook(X, y, weights=None):
    """Every statistic of one well-conditioned fit whose first column is constant."""
    w = np.ones(len(y)) if weights is None else weights
    X, y, w = X[w > 0], y[w > 0], w[w > 0]
    n, p = X.shape
    coef, stderr = householder(X * np.sqrt(w)[:, None], y * np.sqrt(w))
    residuals = y - X @ coef
    rss, unscaled = w @ residuals**2, np.linalg.inv(X.T * w @ X)
    r_squared = 1 - rss / (w @ (y - np.average(y, weights=w)) ** 2)
    loglik = scipy.stats.norm.logpdf(residuals, scale=np.sqrt(rss / n / w)).sum()
    pvalue = 2 * scipy.stats.t.sf(abs(coef / stderr), n - p)
    return SimpleNamespace(
        coef=coef,
        stderr=stderr,
        tvalue=coef / stderr,
        pvalue=pvalue,
        cov=unscaled * rss / (n - p),
        cov_unscaled=unscaled,
        rss=rss,
        sigma=np.sqrt(rss / (n - p)),
        sigma2_mle=rss / n,
        nobs=n,
        rank=p,
        df_resid=n - p,
        r_squared=r_squared,
        adj_r_squared=1 - (1 - r_squared) * (n - 1) / (n - p),
        loglik=loglik,
        aic=2 * (p + 1) - 2 * loglik,
        bic=np.log(n) * (p + 1) - 2 * loglik,
    )


def assert_matches(fit, expected, at=(), rtol=1e-9):
    """Compare the member `at` of a fit with what `textbook` gave."""
    for name, value in vars(expected).items():
        actual = np.asarray(getattr(fit, name))[at]
        floor = rtol * 1e-2 * np.abs(value).max()
        np.testing.assert_allclose(actual, value, rtol=rtol, atol=floor, err_msg=name)


def digits(actual, expected):
    """NIST's score: the fewest correct digits, counted absolutely where 0 is right."""
    error = np.abs(np.asarray(actual, float) - expected) / np.where(
        expected, abs(expected), 1
    )
    return -np.log10(np.maximum(error.max(), 1e-16))


def differences(function, h):
    def jacobian(s):
        return np.stack(
            [(function(s + e) - function(s - e)) / (2 * h) for e in h * np.eye(len(s))], -1
        )

    return jacobian


def parabola(coef, x):
    """The mean in the stored nonlinear fits, which name it."""
    return (coef[0] * x + coef[1]) * x + coef[2]


def as_fit(result):
    """A `Fit` as it is, or that of some `Compressed` rows."""
    return result.fit() if hasattr(result, "discount") else result

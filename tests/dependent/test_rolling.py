"""Rolling and online fits equal plain fits of the same rows."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import problem

import jaxlm

close = functools.partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-12)
FIELDS = "coef", "stderr", "r_squared", "loglik", "nobs", "aliased"


def assert_same(fit, expected):
    for name in FIELDS:
        close(getattr(fit, name), getattr(expected, name), err_msg=name)


def each_window(X, y, window, weights, **options):
    """By masks, so that nothing is merged."""
    age = np.arange(len(X))[:, None] - np.arange(len(X))
    inside = (age >= 0) & (age < (window or len(X)))
    X, y = (np.broadcast_to(a, (len(a), *a.shape)) for a in (X, y))
    return jaxlm.fit(X, y, weights=inside * weights, **options)


@pytest.mark.parametrize("missing", ["propagate", "drop"])
@pytest.mark.parametrize("window", [8, 39, 40, 101, 250, 900, None])
def test_a_row_that_has_left_leaves_no_trace(window, missing):
    X, y = problem(n=1500)
    weights = np.random.default_rng(0).choice([0, 1, 1, 1, 2], 1500)
    y[1100], X[1300, 1], X[100:160, 2], weights[[1100, 1300]] = 1e13, np.nan, 3, 1

    fit = jaxlm.fit_rolling(X, y, window, weights=weights, missing=missing)

    expected = each_window(X, y, window, weights, missing=missing)
    rows = np.arange(1500)
    full = (expected.nobs >= 4) & (rows >= (window or 0) - 1)
    beside_outlier = (rows >= 1100) & (rows < 1100 + (window or 1500))
    assert_same(fit[full & ~beside_outlier], expected[full & ~beside_outlier])
    close(fit.sigma[full], expected.sigma[full], rtol=1e-6)
    assert np.isnan(fit.coef[~full]).all()


@pytest.mark.parametrize("window", [5, 50, None])
def test_batches_and_responses(window):
    X, Y = problem((2,), 130, 2, 3)
    Y[1, 20, 2] = np.nan

    fit = jaxlm.fit_rolling(X, Y, window, min_nobs=4, missing="drop")

    assert fit.coef.shape == (2, 130, 3, 2)
    assert_same(fit[1, 3:, 2], each_window(X[1], Y[1, :, 2], window, 1, missing="drop")[3:])
    assert_same(jaxlm.fit_rolling(X, Y, window, min_nobs=4)[0], fit[0])


@pytest.mark.parametrize("window", [20, None])
def test_rolling_derivatives(x64, window):
    X, y = problem(n=50, p=2)
    first = 31 - (window or 31)

    def rolled(X, y):
        return jaxlm.fit_rolling(X, y, window).tvalue[30].sum()

    def direct(X, y):
        return jaxlm.fit(X[first:31], y[first:31]).tvalue.sum()

    jax.tree.map(
        close, *(jax.jit(jax.value_and_grad(f, (0, 1)))(X, y) for f in (rolled, direct))
    )


def test_sums_of_compressed_rows():
    X, Y = problem((2,), 40, 3, 2)
    X[..., 2] += 1.7e9

    parts = [
        jaxlm.compress(X[:, a:b], Y[:, a:b]) for a, b in [(0, 0), (0, 1), (1, 25), (25, 40)]
    ]

    assert_same(pickle.loads(pickle.dumps(sum(parts))).fit(), jaxlm.fit(X, Y))
    assert_same((parts[1].discount(0) + parts[3]).fit(), jaxlm.fit(X[:, 25:], Y[:, 25:]))
    with pytest.raises(ValueError, match="Cannot add"):
        parts[0] + jaxlm.compress(X[..., :2], Y)


def test_an_online_fit_and_its_derivatives(x64):
    X, y = problem(n=25)

    def online(y, factor):
        def step(rows, new):
            return rows.discount(factor) + jaxlm.compress(*new), None

        fit = jax.lax.scan(step, jaxlm.compress(X[:0], y[:0]), (X[:, None], y[:, None]))[
            0
        ].fit()
        return fit.coef.sum() + fit.sigma + fit.cov_unscaled.sum() + fit.r_squared

    def direct(y, factor):
        fit = jaxlm.fit(X, y, weights=(weights := factor ** jnp.arange(25)[::-1]))
        sigma = jnp.sqrt(fit.rss / (weights.sum() - 3))
        return fit.coef.sum() + sigma + fit.cov_unscaled.sum() + fit.r_squared

    jax.tree.map(
        close, *(jax.jit(jax.value_and_grad(f, (0, 1)))(y, 0.9) for f in (online, direct))
    )

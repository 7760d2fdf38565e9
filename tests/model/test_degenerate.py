import mpmath
import numpy as np
import pytest
from references import assert_matches, problem, textbook

import jaxlm

INFERENCE = [
    "stderr",
    "tvalue",
    "pvalue",
    "log_pvalue",
    "cov",
    "sigma",
    "adj_r_squared",
    "loglik",
    "aic",
]


@pytest.mark.parametrize("q", [2, 9])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_value_spoils_only_its_dataset_or_response(bad, q):
    X, Y = problem((2, 3), q=q)
    clean = jaxlm.fit(X, Y)
    X[0, 1, 5, 1] = Y[1, 0, 15, 0] = Y[1, 2, :, 1] = bad
    spoilt = np.zeros((2, 3, q), bool)
    spoilt[0, 1] = spoilt[1, 0, 0] = spoilt[1, 2, 1] = True

    fit = jaxlm.fit(X, Y)

    for name in ["coef", "rss", "r_squared", *INFERENCE]:
        assert np.isnan(getattr(fit, name)[spoilt]).all()
        # On a GPU, infinity sends the other responses of its dataset the stable way.
        ours, alone = (getattr(each, name)[~spoilt] for each in (fit, clean))
        np.testing.assert_allclose(ours, alone, 1e-11)


def test_infinity_is_not_a_missing_value():
    X, Y = problem((2,), q=2)
    X[0, 4, 1] = Y[1, 4, 0] = np.inf

    fit = jaxlm.fit(X, Y, missing="drop")

    assert np.isnan(fit.sigma).tolist() == [[True, True], [True, False]]


def test_too_few_rows_are_interpolated():
    X, y = problem(n=3, p=5)

    fit = jaxlm.fit(X, y)

    np.testing.assert_allclose(fit.coef, [*np.linalg.solve(X[:, :3], y), 0, 0], rtol=1e-11)
    assert fit.aliased.tolist() == [False, False, False, True, True]
    assert (fit.rank, fit.df_resid, fit.rss) == (3, 0, 0)
    assert all(np.isnan(getattr(fit, name)).all() for name in INFERENCE)
    assert np.isnan(fit.conf_int()).all()


def test_an_aliased_column_leaves_the_fit_without_it():
    X, y = problem(p=4)
    X[:, 2] = 3 * X[:, 1] - 1
    kept = [0, 1, 3]

    fit = jaxlm.fit(X, y)

    expected = textbook(X[:, kept], y)
    assert (fit.coef[2], fit.rank, fit.df_resid) == (0, 3, 27)
    assert np.isnan([fit.stderr[2], fit.pvalue[2], *fit.cov[2], *fit.conf_int()[2]]).all()
    np.testing.assert_allclose(fit.cov[np.ix_(kept, kept)], expected.cov, rtol=1e-10)
    np.testing.assert_allclose(fit.pvalue[kept], expected.pvalue, rtol=1e-10)
    np.testing.assert_allclose(
        [fit.aic, fit.adj_r_squared], [expected.aic, expected.adj_r_squared]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_only_estimable_rows_are_predicted(dtype):
    X = np.c_[np.ones(6), np.repeat(np.eye(2), 3, 0), np.zeros(6)].astype(dtype)
    new = [
        [1, 1, 0, 0],
        [1, 0.3, 0.7, 0],
        [0, 1, -1, 0],
        [0, 0, 0, 0],
        [1, 0, 0, 0],
        [1, 1, 0, 1e-9],
        [1, 1, 1e-3, 0],
    ]

    fit = jaxlm.fit(X, np.array([1, 2, 3, 7, 8, 9], dtype))

    np.testing.assert_allclose(fit.predict(new), [2, 6.2, -6, 0, *[np.nan] * 3], rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("q", [3, 9])
def test_exact_fits_and_constant_responses(dtype, q):
    X, Y = problem((50,), p=4, q=q)
    X[..., 1] += 100
    X = X.astype(dtype)
    Y[..., 0], Y[..., 1], Y[..., 2] = X @ np.array([0.1, 3, 0, -7], dtype), 0.7, 0

    fit = jaxlm.fit(X, Y.astype(dtype))[:, :3]

    assert not np.any([fit.rss, fit.sigma])
    assert not np.any(fit.stderr)
    nan = np.nan
    for member in range(50):
        np.testing.assert_array_equal(
            fit.pvalue[member], [[0, 0, nan, 0], [0, nan, nan, nan], [nan] * 4]
        )
        np.testing.assert_array_equal(fit.r_squared[member], [1, nan, nan])


def test_slight_noise_is_not_an_exact_fit():
    X, y = problem()
    noise = 1e-12 * y

    fit = jaxlm.fit(X, X @ [1, 2, 3] + noise)

    np.testing.assert_allclose(fit.sigma, textbook(X, noise).sigma, rtol=1e-2)


def test_rows_of_weight_zero_are_absent_whatever_they_hold():
    X, y = problem((3,))
    weights = np.ones((3, 30))
    weights[0, 12:] = weights[1, :20] = weights[2] = 0
    X[0, 12:], y[0, 12:], X[1, :20], y[1, :20] = np.nan, np.inf, 1e300, -1e300

    fit = jaxlm.fit(X, y, weights=weights)

    assert_matches(fit, textbook(X[0, :12], y[0, :12]), 0)
    assert_matches(fit, textbook(X[1, 20:], y[1, 20:]), 1)
    assert (fit.nobs[2], fit.rank[2]) == (0, 0)
    assert np.isnan([fit.sigma[2], *fit.pvalue[2], *fit.predict(X[2])[2]]).all()


def test_log_pvalue_outlives_pvalue():
    X, y = problem(n=2000, p=2)

    fit = jaxlm.fit(X, y + 100 * X[:, 1])

    t = textbook(X, y + 100 * X[:, 1]).tvalue[1]
    tail = mpmath.betainc(999, 0.5, 0, 1998 / (1998 + t * t), regularized=True)
    assert fit.pvalue[1] == 0
    np.testing.assert_allclose(fit.log_pvalue[1], float(mpmath.log(tail)), rtol=1e-11)


def test_no_columns():
    y = np.array([1.0, -2, 2])

    fit = jaxlm.fit(np.empty((3, 0)), y)

    assert fit.pvalue.shape == (0,)
    np.testing.assert_allclose([fit.rss, fit.df_resid, fit.r_squared], [9, 3, 0])
    assert fit.residuals(np.empty((3, 0)), y).tolist() == y.tolist()


@pytest.mark.parametrize(
    ("X", "y", "coef"),
    [((0, 2), (0,), (2,)), ((0, 5, 2), (0, 5), (0, 2)), ((5, 2), (5, 0), (0, 2))],
)
def test_empty_axes(X, y, coef):
    fit = jaxlm.fit(np.ones(X), np.ones(y))

    assert fit.coef.shape == fit.pvalue.shape == coef
    assert np.isnan(fit.pvalue).all()
    assert fit.predict(np.ones(X)).shape == y
    assert fit.summary()


def test_noise_of_a_dozen_last_places_is_no_exact_fit():
    x = np.arange(30, dtype=np.float32)
    response = np.float32(1e6 + np.sin(7 * x))

    fit = jaxlm.fit(jaxlm.add_intercept(x), response)

    rss = np.polyfit(x, response.astype(float) - 1e6, 1, full=True)[1]
    np.testing.assert_allclose(fit.rss, rss[0], 1e-4)

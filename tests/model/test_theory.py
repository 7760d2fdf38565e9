"""The theory of the normal linear model, on one large simulated batch."""

import jax
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import jaxlm

DRAWS, N, SIGMA = 100_000, 12, 2.0
X = jaxlm.add_intercept(np.random.default_rng(0).normal(1, 1, (N, 2)))
BETA, SLOPES = np.array([1.0, -1.5, 0.0]), np.eye(3)[1:]
V = SIGMA**2 * np.linalg.inv(X.T @ X)


@pytest.fixture(scope="module")
def Y():
    return jaxlm.simulate(jax.random.key(0), BETA, SIGMA, X, draws=DRAWS)


@pytest.fixture(scope="module")
def fit(Y):
    return jaxlm.fit(X, Y)


def assert_rate(events, chance):
    assert_allclose(events.mean(0), chance, atol=4 * np.sqrt(chance * (1 - chance) / DRAWS))


def covers(bounds, target):
    return (bounds[..., 0] < target) & (target < bounds[..., 1])


def test_estimates_are_unbiased_with_the_stated_covariance(fit):
    errors = (fit.coef - BETA) @ np.linalg.inv(np.linalg.cholesky(V)).T

    assert_allclose(errors.mean(0), 0, atol=4 / np.sqrt(DRAWS))
    assert_allclose(np.cov(errors.T), np.eye(3), atol=6 / np.sqrt(DRAWS))


def test_rss_is_chi_squared_and_independent_of_the_estimates(fit):
    assert scipy.stats.kstest(fit.rss / SIGMA**2, scipy.stats.chi2(N - 3).cdf).pvalue > 1e-3
    for values in (*fit.coef.T, *((fit.coef - BETA) ** 2).T):
        assert abs(np.corrcoef(values, fit.rss)[0, 1]) < 4 / np.sqrt(DRAWS)


def test_intervals_and_ellipsoids_cover_at_their_level(fit):
    row = np.array([[1, 3.0, -2]])
    new = jaxlm.simulate(jax.random.key(1), BETA, SIGMA, row, draws=DRAWS)

    assert_rate(covers(fit.conf_int(0.9), BETA), 0.9)
    assert_rate(covers(fit.sigma_conf_int(0.9), SIGMA), 0.9)
    assert_rate(fit.conf_region(level=0.9).contains(BETA), 0.9)
    assert_rate(covers(fit.predict_interval(row, level=0.9), new)[0], 0.9)
    assert_rate(covers(fit.predict_interval(row, kind="confidence"), row @ BETA)[0], 0.95)


def test_null_pvalues_are_uniform(fit):
    for pvalue in (
        fit.pvalue[:, 2],
        fit.t_test(SLOPES[0], -1.5, alternative="less").pvalue,
        fit.z_test(SLOPES[1], sigma=SIGMA).pvalue,
        fit.f_test(SLOPES, BETA[1:]).pvalue,
        fit.f_test(SLOPES, BETA[1:], sigma=SIGMA).pvalue,
    ):
        assert scipy.stats.kstest(pvalue, "uniform").pvalue > 1e-3


def test_rejection_rates_match_power(fit):
    for test, A, options in (
        (fit.f_test(SLOPES), SLOPES, {}),
        (fit.f_test(SLOPES, sigma=SIGMA), SLOPES, {"known_sigma": True}),
        (fit.t_test(SLOPES[0], alternative="less"), SLOPES[0], {"alternative": "less"}),
    ):
        assert_rate(test.pvalue < 0.05, jaxlm.power(BETA, SIGMA, X, A, **options))


def test_f_is_t_squared_and_the_likelihood_ratio_rises_with_it(fit):
    f, ratio = fit.f_test(SLOPES).statistic, fit.lr_test(SLOPES).statistic

    assert_allclose(fit.f_test(SLOPES[0]).statistic, fit.tvalue[:, 1] ** 2, rtol=1e-10)
    assert_allclose(ratio, N * np.log1p(f * 2 / (N - 3)), rtol=1e-10)
    assert_allclose(ratio, 2 * (fit.loglik - fit.constrain(SLOPES).loglik), atol=1e-10)


def test_the_projections_are_idempotent_with_traces_p_and_n_minus_p():
    fit = jaxlm.fit(X, np.eye(N))

    for projection, trace in ((fit.predict(X), 3), (fit.residuals(X, np.eye(N)), N - 3)):
        assert_allclose(projection @ projection, projection, atol=1e-14)
        assert_allclose(np.trace(projection), trace)


def test_r_squared_is_the_squared_correlation_of_fitted_and_observed(fit, Y):
    correlation = scipy.stats.pearsonr(fit.predict(X), Y).statistic

    assert_allclose(fit.r_squared, correlation**2, atol=1e-13)

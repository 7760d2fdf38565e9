"""The delta method, intervals of tests and simultaneous bands, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from references import problem, textbook

import jaxlm

X, y = problem()


def ratio(coef):
    return coef[1] / coef[2]


def delta_stderr(coef, cov):
    gradient = np.array([0, 1 / coef[2], -coef[1] / coef[2] ** 2])
    return np.sqrt(gradient @ cov @ gradient)


def test_the_delta_method_for_each_response():
    X, Y = problem(q=3)

    test = jaxlm.fit(X, Y).t_test(ratio, 0.5)

    for j, known in enumerate(textbook(X, y) for y in Y.T):
        estimate, stderr = ratio(known.coef), delta_stderr(known.coef, known.cov)
        law = scipy.stats.t(27, estimate, stderr)
        assert_allclose(test.stderr[j], stderr, 1e-10)
        assert_allclose(test.pvalue[j], 2 * min(law.cdf(0.5), law.sf(0.5)), 1e-9)
        assert_allclose(test.conf_int(0.9)[j], law.interval(0.9), 1e-10)


def test_the_delta_method_under_jit_and_a_robust_covariance(x64):
    fit = jaxlm.fit(X, y, cov="HC1")

    test = jax.jit(lambda fit: fit.t_test(lambda b: jnp.stack([ratio(b), b[0]])))(fit)

    expected = delta_stderr(np.array(fit.coef), np.array(fit.cov)), fit.stderr[0]
    assert_allclose(test.stderr, expected, 1e-10)


def test_a_function_of_an_aliased_coefficient_is_undefined():
    fit = jaxlm.fit(np.c_[X, X[:, 2]], y)

    test = fit.t_test(lambda b: jnp.stack([b[3] ** 2, b[1] / (b[2] + b[3])]))

    known = textbook(X, y)
    assert_allclose(test.stderr, [np.nan, delta_stderr(known.coef, known.cov)], 1e-9)


def test_a_function_that_jax_cannot_trace_is_refused():
    with pytest.raises(TypeError, match=r"jax\.numpy"):
        jaxlm.fit(X, y).t_test(lambda coef: np.exp(coef[0]))


def test_the_interval_of_a_z_test_is_normal():
    test = jaxlm.fit(X, y).z_test([0, 1, 0], sigma=2, alternative="less")

    law = scipy.stats.norm(test.estimate, test.stderr)
    assert_allclose(test.conf_int(), law.interval(0.95), 1e-12)


def test_working_and_hotellings_band():
    fit, known = jaxlm.fit(X, y), textbook(X, y)

    band = fit.predict_interval(X, kind="confidence", level=0.9, simultaneous=True)

    half = np.sqrt(3 * scipy.stats.f.ppf(0.9, 3, 27) * (X @ known.cov * X).sum(1))
    assert_allclose(band, (X @ known.coef)[:, None] + np.outer(half, [-1, 1]), 1e-10)
    with pytest.raises(ValueError, match="confidence"):
        fit.predict_interval(X, simultaneous=True)


def test_an_index_past_the_coefficients_is_refused():
    fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])

    with pytest.raises(ValueError, match="count from 0"):
        fit.t_test(lambda coef: coef[1] / coef[2])

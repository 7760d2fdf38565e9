import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from references import differences, digits, shared

import jaxlm
from jaxlm._optimize import lockstep

RNG = np.random.default_rng(0)
x = np.linspace(0, 4, 12)
y = 5 * np.exp(-0.7 * x) + 0.2 * RNG.normal(size=12)
W = RNG.uniform(0.5, 2, 12)


def decay(coef, x):
    return coef[0] * jnp.exp(-coef[1] * x)


def by_scipy(x, y, weights):
    """Coefficients and their covariance."""

    def jacobian(x, a, k):
        return np.exp(-k * x)[:, None] * np.c_[np.ones(len(x)), -a * x]

    coef, cov = scipy.optimize.curve_fit(
        lambda x, a, k: a * np.exp(-k * x), x, y, [5, 1], weights**-0.5, jac=jacobian
    )
    # It stops too early for finite differences, so Gauss-Newton steps finish the job.
    for _ in range(20):
        J, r = jacobian(x, *coef), y - coef[0] * np.exp(-coef[1] * x)
        cov = np.linalg.inv(J.T * weights @ J)
        coef = coef + cov @ J.T @ (weights * r)
    return coef, cov * (weights @ r**2) / (len(x) - 2)


@pytest.mark.parametrize("p", range(2, 10))
def test_nist(p):
    cases = json.loads(shared("nist_nonlinear.json").read_text())
    cases = {name: case for name, case in cases.items() if len(case["coef"]) == p}

    def formula(text, coef, X):
        names = {f"b{j + 1}": b for j, b in enumerate(coef)}
        return eval(text, vars(jnp) | names | {"x": X[:, 1], "x1": X[:, 1], "x2": X[:, 2]})

    # The first column chooses the formula, so that problems of one size compile once.
    formulas = [functools.partial(formula, case["mean"]) for case in cases.values()]

    def mean(coef, X):
        return jax.lax.switch(X[0, 0].astype(int), formulas, coef, X)

    for i, (name, case) in enumerate(cases.items()):
        n, X, y = len(case["y"]), np.full((250, 3), np.nan), np.full(250, np.nan)
        X[:, 0], X[:n, 1:], y[:n] = i, np.array(case["x"], float), case["y"]
        for init in np.array(case["starts"], float):
            fit = jaxlm.fit_nonlinear(mean, init, X, y, weights=np.arange(250) < n)
            assert fit.converged, name
            assert digits(fit.coef, np.array(case["coef"], float)) >= 6, name
            if name != "Lanczos1":
                assert digits(fit.stderr, np.array(case["stderr"], float)) >= 4, name


def test_inference_matches_scipy():
    fit = jaxlm.fit_nonlinear(decay, [1, 1], x, y, weights=W)

    coef, cov = by_scipy(x, y, W)
    t, r = scipy.stats.t(10), y - coef[0] * np.exp(-coef[1] * x)
    slope = np.exp(-coef[1]) * np.array([1, -coef[0]])
    bounds = coef[0] * slope[0] + np.sqrt(slope @ cov @ slope) * np.array(t.interval(0.95))
    assert_allclose(fit.cov, cov)
    assert_allclose(
        fit.t_test([0, 1], 0.7).pvalue,
        2 * t.sf(abs(coef[1] - 0.7) / cov[1, 1] ** 0.5),
        1e-6,
    )
    assert_allclose(fit.predict_interval([1], kind="confidence"), [bounds])
    assert_allclose(fit.residuals(x, y), r, atol=1e-8)
    assert_allclose(
        fit.loglik, scipy.stats.norm.logpdf(r, scale=(W @ r**2 / 12 / W) ** 0.5).sum()
    )
    assert_allclose(fit.r_squared, 1 - W @ r**2 / (W @ (y - np.average(y, weights=W)) ** 2))
    assert "F-statistic" not in fit.summary()
    for call in (fit.f_test, fit.lr_test, lambda: fit.constrain([0, 1])):
        with pytest.raises(ValueError, match="linear model"):
            call()


def test_a_member_that_diverges_spoils_no_other(monkeypatch):
    monkeypatch.setattr(lockstep, "CPU_BLOCK_BYTES", 40_000)
    Y = 5 * np.exp(-0.7 * x) + 0.2 * RNG.normal(size=(200, 12))
    Y[3], Y[4, 2], Y[5], Y[6] = x == 0, np.nan, 3 * np.exp(-x / 2), 0

    fit = jaxlm.fit_nonlinear(decay, [1, 1], np.tile(x, (200, 1)), Y)

    assert_array_equal(np.flatnonzero(~fit.converged), [3, 4, 6])
    assert np.isnan(fit.pvalue[[3, 4, 6]]).all()
    assert np.isnan(fit.predict(x)[[3, 4, 6]]).all()
    assert np.isnan(fit.coef[4]).all()
    assert_allclose(np.r_[fit.coef[5], fit.stderr[5]], [3, 0.5, 0, 0])
    for i in (0, 7, 199):
        assert_allclose(fit[i].cov, by_scipy(x, Y[i], np.ones(12))[1], rtol=1e-6)
    assert "did not converge" in fit[3].summary()


def test_float32_responses_that_share_a_predictor():
    fit = jaxlm.fit_nonlinear(decay, [1, 1], np.float32(x), np.float32(np.c_[y, 2 * y]))

    coef, cov = by_scipy(x, y, np.ones(12))
    assert fit.coef.dtype == np.float32
    assert_allclose(fit.coef, [coef, coef * [2, 1]], rtol=1e-4)
    assert_allclose(fit.cov[0], cov, rtol=1e-3)


def test_second_derivatives_in_the_data_and_in_a_closure(x64):
    directions = 0.1 * RNG.normal(size=(2, 12))

    def moved(s):
        return y + s[0] * directions[0], W + s[0] * directions[1]

    def ours(s):
        y, weights = moved(s)
        fit = jaxlm.fit_nonlinear(
            lambda c, x: decay(c, x + s[1] * x**2), [1, 1], x, y, weights=weights
        )
        return jnp.r_[fit.coef, fit.stderr]

    def theirs(s):
        coef, cov = by_scipy(x + s[1] * x**2, *moved(s))
        return np.r_[coef, np.sqrt(np.diag(cov))]

    def in_scan(s):
        return jax.lax.scan(lambda c, _: (c, ours(c)), s, length=2)[1][1]

    actual = jax.jit(jax.hessian(in_scan))(np.zeros(2))

    expected = differences(differences(theirs, 1e-4), 1e-4)(np.zeros(2))
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


def test_a_failed_member_reaches_a_gradient_only_if_it_is_used(x64):
    Y = np.stack([y, y * np.nan, x == 0])

    @jax.jit
    @jax.grad
    def gradient(x, i):
        return jax.vmap(lambda y: jaxlm.fit_nonlinear(decay, [1, 1], x, y).coef[1])(Y)[i]

    expected = differences(lambda x: by_scipy(x, y, np.ones(12))[0][1], 1e-5)(x)
    assert_allclose(gradient(x, 0), expected, rtol=1e-5)
    assert np.isnan(gradient(x, 1)).any()
    assert np.isnan(gradient(x, 2)).any()


def test_a_dose_of_zero_is_the_limit_of_small_ones():
    dose = np.r_[0, 0, np.geomspace(0.1, 100, 10)]
    response = 100 / (1 + (dose / 3) ** 0.7) + 10 * (y - 5 * np.exp(-0.7 * x))

    def hill(coef, dose):
        return coef[0] / (1 + (dose / coef[1]) ** coef[2])

    fit = jaxlm.fit_nonlinear(hill, [90, 1, 1], dose, response)

    coef, cov = scipy.optimize.curve_fit(
        lambda d, *c: hill(c, d), dose, response, [90, 1, 1]
    )
    assert_allclose(fit.coef, coef, rtol=1e-5)
    assert_allclose(fit.stderr, np.sqrt(np.diag(cov)), rtol=1e-4)


def test_a_mean_written_in_numpy_is_refused():
    with pytest.raises(TypeError, match=r"`mean.coef, X.` uses NumPy.*jax\.numpy"):
        jaxlm.fit_nonlinear(lambda coef, x: np.exp(coef[0] * x), [1], x, y)


def stretched(factor):
    return jaxlm.fit_nonlinear(lambda coef, x: decay(coef, x * factor), [1, 1], x, y).coef


def test_vmap_over_a_value_that_the_mean_closes_over(x64):
    coef = by_scipy(x, y, np.ones(12))[0]

    assert_allclose(jax.vmap(stretched)(np.array([1.0, 2])), [coef, coef / [1, 2]])


def test_a_traced_closure_cannot_meet_float64_that_jax_would_round():
    with pytest.raises(TypeError, match="jax_enable_x64"):
        jax.grad(lambda factor: stretched(factor)[1])(1.0)

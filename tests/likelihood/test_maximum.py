import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import problem, textbook

import jaxlm

X, y = problem()


def normal(params, X, y):
    r = y - X @ params["coef"]
    return jax.scipy.stats.norm.logpdf(r, scale=jnp.exp(params["log_sigma"])).sum()


def logistic(coef, X, y):
    return jnp.sum(y * (X @ coef) - jax.nn.softplus(X @ coef))


@pytest.mark.parametrize(
    ("optimizer", "dtype", "rtol"),
    [(None, np.float64, 1e-9), (optax.adam(0.1), np.float32, 1e-4)],
)
def test_finds_least_squares(optimizer, dtype, rtol):
    init = {"coef": [0, 0, 0], "log_sigma": 0}

    result = jaxlm.maximize_likelihood(
        normal, init, dtype(X), dtype(y + 9), optimizer=optimizer
    )

    expected = textbook(X, y + 9)
    assert result.converged
    assert result.cov.dtype == dtype
    assert_allclose(result.params["coef"], expected.coef, rtol)
    assert_allclose(result.cov[:3, :3], expected.cov * 27 / 30, 10 * rtol)
    assert_allclose(
        [result.stderr["log_sigma"], result.loglik], [60**-0.5, expected.loglik], rtol
    )


def test_members_without_a_maximum_are_flagged(x64):
    Xs = np.tile(jaxlm.add_intercept(np.arange(10) // 5.0), (4, 1, 1))
    ys = np.tile([0.0, 0, 0, 0, 1, 0, 0, 1, 1, 1], (4, 1))
    ys[1], ys[2, 0], Xs[3, :, 1] = Xs[1, :, 1], np.nan, 1

    result = jax.vmap(lambda X, y: jaxlm.maximize_likelihood(logistic, jnp.zeros(2), X, y))(
        Xs, ys
    )

    assert_array_equal(result.converged, [True, False, False, False])
    assert np.isnan(result.stderr[1:]).all()
    # The log odds ratio of a two-by-two table, and Woolf's standard error.
    assert_allclose(result.params[0, 1], np.log(6))
    assert_allclose(result.stderr[0, 1], np.sqrt(1 / 4 + 1 + 1 / 2 + 1 / 3))


def test_derivatives_match_a_closed_form(x64):
    waits = np.array([0.5, 2, 1, 4])

    def estimates(shift):
        result = jaxlm.maximize_likelihood(
            lambda rate, t: jnp.sum(jnp.log(rate) - rate * t), 1.0, waits + shift
        )
        return jnp.stack([result.params, result.stderr])

    curvature = jax.jit(jax.hessian(estimates))(0.0)

    # The rate is 1 / mean, and its standard error half that.
    assert_allclose(curvature, np.array([2, 1]) / waits.mean() ** 3)


def test_a_loglik_for_each_row_is_refused():
    with pytest.raises(ValueError, match=r"shape \(30,\).*sum"):
        jaxlm.maximize_likelihood(lambda m, y: -((y - m) ** 2), 0.0, y)


def test_float32_stays_float32_where_jax_has_float64(x64):
    def loglik(mean, y):
        return -((y - mean) ** 2).sum() / 2

    result = jaxlm.maximize_likelihood(loglik, 0.0, np.float32([1, 2, 6]))

    assert result.params.dtype == np.float32
    assert_allclose([result.params, result.stderr], [3, 3**-0.5], 1e-6)

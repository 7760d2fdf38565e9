import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from numpy.testing import assert_allclose
from references import digits, exact, problem

import jaxlm

X, y = problem(n=20)
W = np.r_[0, np.random.default_rng(1).uniform(0.5, 2, 19)]
COEF, SIGMA2 = np.array([0.5, -1, 2]), 1.7
PADDED = np.r_[np.full((1, 3), np.nan), X[1:]]
INFORMATION = scipy.linalg.block_diag(X.T * W @ X / SIGMA2, 19 / (2 * SIGMA2**2))


def test_closed_forms_with_weights_and_an_absent_row():
    r, arguments = y - X @ COEF, (COEF, SIGMA2, PADDED)

    value = scipy.stats.norm.logpdf(r[1:], scale=np.sqrt(SIGMA2 / W[1:])).sum()
    score = np.r_[X.T @ (W * r) / SIGMA2, (W @ r**2 / SIGMA2 - 19) / (2 * SIGMA2)]
    observed = INFORMATION.copy()
    observed[-1, :-1] = observed[:-1, -1] = score[:-1] / SIGMA2
    observed[-1, -1] = W @ r**2 / SIGMA2**3 - INFORMATION[-1, -1]
    assert_allclose(jaxlm.log_likelihood(*arguments, y, weights=W), value)
    assert_allclose(jaxlm.score(*arguments, y, weights=W), score)
    assert_allclose(jaxlm.fisher_information(*arguments, weights=W), INFORMATION)
    assert_allclose(jaxlm.fisher_information(*arguments, y, weights=W), observed)
    assert_allclose(
        jaxlm.cramer_rao_bound(*arguments, weights=W), np.linalg.inv(INFORMATION)
    )


def test_the_score_is_zero_at_each_fit_of_a_batch():
    X, Y = problem((2,), q=2)
    fit = jaxlm.fit(X, Y)

    assert_allclose(
        jaxlm.score(fit.coef, fit.sigma2_mle, X, Y), np.zeros((2, 2, 4)), atol=1e-12
    )
    assert_allclose(jaxlm.log_likelihood(fit.coef, fit.sigma2_mle, X, Y), fit.loglik)


def test_simulated_scores_have_the_information_as_covariance():
    Y = jaxlm.simulate(jax.random.key(0), COEF, SIGMA2**0.5, X, draws=100_000)

    scores = jaxlm.score(COEF, SIGMA2, X, Y)

    root = np.linalg.cholesky(jaxlm.fisher_information(COEF, SIGMA2, X))
    assert_allclose(np.cov(np.linalg.solve(root, scores.T)), np.eye(4), atol=0.025)


def test_a_nonlinear_mean_of_one_predictor():
    def decay(coef, x):
        return coef[0] * jnp.exp(-coef[1] * x)

    x = np.linspace(0, 3, 9)

    information = jaxlm.fisher_information([2, 0.5], 3, x, mean=decay)

    J = np.exp(-0.5 * x)[:, None] * np.c_[np.ones(9), -2 * x]
    assert_allclose(information, scipy.linalg.block_diag(J.T @ J / 3, 0.5))
    assert_allclose(
        jaxlm.cramer_rao_bound([2, 0.5], 3, x, mean=decay), np.linalg.inv(information)
    )


def test_the_bound_does_not_square_the_condition_number():
    design = np.vander(np.linspace(10, 12, 20), 7)

    bound = jaxlm.cramer_rao_bound(np.ones(7), 1, design)

    stderr = exact(design, y)[1]
    assert digits(np.sqrt(bound.diagonal()[:-1] / bound[0, 0]), stderr / stderr[0]) > 7


def test_information_takes_memory_in_proportion_to_the_data(x64):
    X = jax.ShapeDtypeStruct((1_000_000, 8), float)

    compiled = jax.jit(jaxlm.fisher_information).lower(np.ones(8), 1.0, X).compile()

    assert compiled.memory_analysis().temp_size_in_bytes < 5 * 8 * X.size


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxlm.score([1, 2], 1, X, y), r"`coef` has shape \(2,\)"),
        (lambda: jaxlm.score(COEF, -1, X, y), "`sigma2` is -1"),
        (lambda: jaxlm.score(np.ones((2, 3)), np.ones(5), X, y), "do not broadcast"),
        (lambda: jaxlm.score(COEF, 1, X, y, mean=lambda c, X: c * X), "one value per row"),
    ],
)
def test_errors_name_the_fault(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(("sigma2", "unit"), [(1e-22, 1), (1e30, 1e22)])
def test_the_bound_keeps_to_the_range_of_float32(sigma2, unit):
    design = np.float32([[1, 0], [1, 1], [1, 2], [1, 3]]) * np.float32(unit)

    bound = jaxlm.cramer_rao_bound([1, 1], sigma2, design)

    np.testing.assert_allclose(
        bound.diagonal()[:2], np.r_[0.7, 0.2] * sigma2 / unit**2, 1e-5
    )

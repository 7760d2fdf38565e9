import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import differences, problem, textbook

import jaxlm

pytestmark = pytest.mark.usefixtures("x64")

NAMES = ["coef", "stderr", "pvalue", "cov", "sigma", "loglik", "r_squared"]


def flatten(fit, xp):
    return xp.concatenate([xp.ravel(getattr(fit, name)) for name in NAMES])


def along_a_line():
    """All the statistics, by jaxlm and by LAPACK, as the data move in two directions."""
    rng = np.random.default_rng(0)
    data = (*problem(n=12), rng.uniform(0.5, 2, 12))
    directions = [0.3 * rng.normal(size=(*a.shape, 2)) for a in data]
    directions[0][:, 0] = 0

    def moved(s):
        return [a + d @ s for a, d in zip(data, directions, strict=True)]

    def ours(s):
        X, y, weights = moved(s)
        return flatten(jaxlm.fit(X, y, weights=weights), jnp)

    return ours, lambda s: flatten(textbook(*moved(s)), np)


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_first_derivatives(jacobian):
    ours, theirs = along_a_line()

    actual = jax.jit(jacobian(ours))(np.zeros(2))

    np.testing.assert_allclose(
        actual, differences(theirs, 1e-5)(np.zeros(2)), rtol=1e-6, atol=1e-9
    )


def in_scan(function):
    return lambda s: jax.lax.scan(lambda c, _: (c, function(c)), s, length=2)[1][1]


@pytest.mark.parametrize(
    "hessian",
    [
        lambda f: jax.hessian(in_scan(f)),
        lambda f: jax.jacrev(jax.jacrev(f)),
        lambda f: jax.jacrev(jax.jacfwd(lambda s: jax.vmap(f)(s[None])[0])),
    ],
    ids=["scan", "reverse twice", "vmap"],
)
def test_second_derivatives(hessian):
    ours, theirs = along_a_line()

    actual = jax.jit(hessian(ours))(np.zeros(2))

    expected = differences(differences(theirs, 1e-4), 1e-4)(np.zeros(2))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


def test_a_weight_of_zero_has_the_one_sided_derivative():
    X, y = problem()
    weights = np.r_[0, 0, np.ones(28)]
    X[1] = np.nan

    slope = jax.jit(jax.jacrev(lambda w: jaxlm.fit(X, y, weights=w).coef))(weights)

    rest = textbook(X, y, weights)
    np.testing.assert_allclose(
        slope[:, 0], rest.cov_unscaled @ X[0] * (y[0] - X[0] @ rest.coef)
    )
    assert np.isfinite(slope).all()


def test_gradients_ignore_dropped_rows_and_aliased_columns():
    X, y = problem(p=4)
    X[:, 3], y[0] = X[:, 1] + X[:, 2], np.nan

    @jax.jit
    @jax.grad
    def gradient(X, y):
        fit = jaxlm.fit(X, y, missing="drop")
        return (fit.coef[:3] + fit.stderr[:3] + fit.log_pvalue[:3]).sum() + fit.loglik

    expected = np.pad(gradient(X[1:, :3], y[1:]), [(1, 0), (0, 1)])
    np.testing.assert_allclose(gradient(X, y), expected, rtol=1e-8, atol=1e-12)


def test_a_balanced_design_at_t_zero_has_finite_gradients():
    X = jaxlm.add_intercept(np.array([-1.0, -1, 1, 1]))

    gradient = jax.jit(jax.grad(lambda X, y: jaxlm.fit(X, y).pvalue.sum(), (0, 1)))

    assert all(np.isfinite(g).all() for g in gradient(X, np.array([1.0, 2, 2, 1])))


def test_a_failed_response_reaches_a_gradient_only_if_it_is_used():
    X, Y = problem(q=3)
    clean = Y.copy()
    Y[4, 1], Y[:, 2] = np.nan, 1

    gradient = jax.jit(jax.grad(lambda X, Y, j: jaxlm.fit(X, Y).pvalue[j].sum()))

    np.testing.assert_allclose(gradient(X, Y, 0), gradient(X, clean, 0), rtol=1e-10)
    assert np.isnan(gradient(X, Y, 1)).any()


def inference(X, y, weights):
    fit = jaxlm.fit(X, y, weights=weights)
    robust = jaxlm.fit(X, y, weights=weights, cov="HC3")
    A = np.array([[0, 1, 1], [1, 0, 2]])
    return (
        fit.t_test(A, 0.5, alternative="less").log_pvalue,
        fit.f_test().pvalue,
        fit.constrain(A[0], 1).stderr,
        fit.predict_interval(X[:2], weights=2),
        robust.f_test(A, [0.1, 0.2]).log_pvalue,
        jaxlm.power([0, 0.3, 0.3], fit.sigma, X, A),
    )


def test_inference_has_the_derivatives_of_its_values():
    rng = np.random.default_rng(0)
    data = (*problem(n=12), np.r_[0, rng.uniform(0.5, 2, 11)])
    directions = [0.3 * rng.normal(size=a.shape) * (a != 0) * (a != 1) for a in data]

    def moved(s):
        results = inference(*(a + s[0] * d for a, d in zip(data, directions, strict=True)))
        return jnp.concatenate([a.ravel() for a in results])

    slope = jax.jacrev(moved)
    first, second = jax.jit(lambda s: jax.jvp(slope, (s,), (np.ones(1),)))(np.zeros(1))

    values = jax.jit(moved)
    np.testing.assert_allclose(first, differences(values, 1e-5)(np.zeros(1)), rtol=1e-6)
    expected = differences(differences(values, 1e-4), 1e-4)(np.zeros(1))[..., 0]
    np.testing.assert_allclose(second, expected, rtol=1e-4, atol=1e-6)


def test_min_norm_coef_follows_a_moving_null_vector():
    X, y = problem()

    def design(s):
        return jnp.c_[X, X[:, 1] + s[0] * X[:, 2]]

    slope = jax.jit(jax.jacrev(lambda s: jaxlm.fit(design(s), y).min_norm_coef))(np.ones(1))

    expected = differences(lambda s: np.linalg.pinv(design(s), 1e-10) @ y, 1e-5)(np.ones(1))
    np.testing.assert_allclose(slope, expected, rtol=1e-6, atol=1e-9)


def test_float32_gradient_of_rss_on_an_ill_conditioned_design():
    x = np.linspace(-2, 2, 70)
    y = np.sin(2 * x) + 0.1 * np.random.default_rng(0).normal(size=70)
    at = np.array([0.45, 0.6, 0.85, 1])

    def design(a, xp):
        return jaxlm.add_intercept(xp.tanh(x[:, None] * a))

    slope = jax.grad(lambda a: jaxlm.fit(design(a, jax.numpy), y.astype("f4")).rss)(at)

    def rss(a):
        return np.linalg.lstsq(design(a, np), y)[1][0]

    expected = [(rss(at + step) - rss(at - step)) / 2e-5 for step in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(slope, expected, 0.02)


def test_gradient_of_the_shortest_solution_with_nearly_equal_columns():
    X, y = np.array([[2, 2, 0], [1, 1.0002, 1]]), np.array([1.0, 3])

    slope = jax.grad(lambda X: jaxlm.fit(X, y.astype("f4")).min_norm_coef[0])(X)

    steps = 1e-6 * np.eye(6).reshape(2, 3, 2, 3)
    expected = ((np.linalg.pinv(X + steps) - np.linalg.pinv(X - steps)) @ y)[..., 0] / 2e-6
    np.testing.assert_allclose(slope, expected, atol=1e-3)

"""`ridge`, against the normal equations and against really leaving rows out."""

import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from references import problem

import jaxlm

close = functools.partial(np.testing.assert_allclose, rtol=1e-8, atol=1e-11)
SHAPES = pytest.mark.parametrize(("n", "p"), [(25, 4), (9, 30)], ids=["tall", "wide"])


def by_hand(X, y, penalty, weights, xp=np):
    def solve(weights):
        return xp.linalg.solve(X.T * weights @ X + xp.diag(penalty), X.T * weights)

    coef, rows = solve(weights) @ y, np.arange(len(y))
    left_out = xp.stack([y[i] - X[i] @ solve(weights * (rows != i)) @ y for i in rows])
    return (
        coef,
        weights @ (y - X @ coef) ** 2,
        xp.trace(X @ solve(weights)),
        weights @ left_out**2,
    )


def fields(fit):
    return fit.coef, fit.rss, fit.df, fit.loo_rss


@SHAPES
@pytest.mark.parametrize("scalar", [True, False])
def test_values(n, p, scalar):
    X, Y = problem((2,), n, p, 3)
    X, rng = X[..., ::-1] + 2, np.random.default_rng(0)
    weights = rng.choice([0, 1, 1, 2, 5.0], (2, n))
    penalty = (
        np.r_[np.full(p - 1, 0.7), 0]
        if scalar
        else rng.uniform(0.1, 3, p) * (np.arange(p) != 1)
    )

    fit = jaxlm.ridge(
        X,
        np.where(weights[..., None] == 0, np.nan, Y),
        0.7 if scalar else penalty,
        weights=weights,
    )

    jax.tree.map(
        lambda a, b: close(a[1, 2], b),
        fields(fit),
        by_hand(X[1], Y[1, :, 2], penalty, weights[1]),
    )
    close(fit.predict(X), X @ fit.coef.mT)


@SHAPES
def test_no_penalty_gives_the_plain_fit(n, p):
    X, y = problem(n=n, p=p)
    X[:, 2] = X[:, 1]

    fit, plain = jaxlm.ridge(X, y, 0), jaxlm.fit(X, y)

    jax.tree.map(close, fields(fit)[:3], (plain.coef, plain.rss, plain.rank))


@SHAPES
def test_many_penalties_at_once(x64, n, p):
    X, y = problem(n=n, p=p)
    penalties = np.array([1e-3, 1, 50])

    fits = jax.jit(jax.vmap(lambda a: jaxlm.ridge(X, y, a)))(penalties)

    for i, penalty in enumerate(penalties):
        expected = by_hand(X, y, penalty * (np.arange(p) > 0), np.ones(n))
        jax.tree.map(lambda a, b, i=i: close(a[i], b, rtol=1e-7), fields(fits), expected)


@pytest.mark.parametrize(("n", "p"), [(6, 3), (4, 6)], ids=["tall", "wide"])
def test_second_derivatives(x64, n, p):
    (X, y), rng = problem(n=n, p=p), np.random.default_rng(1)
    point = X[:, 1:], y, 0.8, rng.uniform(1, 2, n)
    step = jax.tree.map(lambda a: rng.normal(size=np.shape(a)), point)

    def ours(X, y, penalty, weights):
        return sum(
            a.sum()
            for a in fields(
                jaxlm.ridge(jaxlm.add_intercept(X), y, penalty, weights=weights)
            )
        )

    def theirs(X, y, penalty, weights):
        return sum(
            a.sum()
            for a in by_hand(
                jaxlm.add_intercept(X), y, penalty * (np.arange(p) > 0), weights, jnp
            )
        )

    def both_orders(f):
        return jax.jit(lambda *at: jax.jvp(jax.grad(f, range(4)), at, step))(*point)

    jax.tree.map(close, both_orders(ours), both_orders(theirs))


def test_does_not_square_the_condition_number():
    X = np.vander(np.linspace(0, 1, 40), 12, True)
    y, penalty = np.sin(9 * X[:, 1]), np.full(12, 1e-20)

    expected = np.linalg.lstsq(np.r_[X, np.diag(penalty**0.5)], np.r_[y, np.zeros(12)])[0]

    close(jaxlm.ridge(X, y, penalty).coef, expected, rtol=1e-5)


def test_a_traced_penalty_gives_the_same_on_awkward_data(x64):
    X, Y = problem((8,), 25, 4, 2)
    weights = np.ones((8, 25))
    X[0, :, 0], X[1, :, 2], X[2, :, 3] = X[0, :, 1] ** 2, 3, X[2, :, 1]
    X[3, 0, 1], Y[4, 0, 1], weights[5], weights[6, 3:] = np.nan, np.nan, 0, 0
    X[7] = X[7, :, ::-1] * 2 + [1e9, 0, 0, 0]

    traced = jax.jit(lambda penalty: jaxlm.ridge(X, Y, penalty, weights=weights))

    for penalty in (0.5, 1e-4):
        bare = jaxlm.ridge(X, Y, penalty, weights=weights)
        jax.tree.map(functools.partial(close, atol=1e-9), traced(penalty), bare)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("dtype", "mean", "spread", "tolerance"),
    [
        ("f4", 5e4, 1e4, 1e-4),
        ("f4", 1.7e9, 1e7, 2e-3),
        ("f8", 1.7e12, 1e9, 1e-9),
        ("f8", 0, 1e12, 1e-11),
    ],
)
def test_a_wide_design_with_a_huge_column(x64, traced, dtype, mean, spread, tolerance):
    X, y = problem(n=12, p=30)
    X[0, 5] = 0
    X[:, 5] = mean + spread * X[:, 5]
    X, y = X.astype(dtype), y.astype(dtype)
    with mpmath.workdps(70):
        A, b = (mpmath.matrix(a.tolist()) for a in (X, y))
        coef = mpmath.lu_solve(A.T * A + mpmath.diag([0] + [10] * 29), A.T * b)
        rss = float(mpmath.norm(b - A * coef) ** 2)

    fit = (jax.jit(jaxlm.ridge) if traced else jaxlm.ridge)(X, y, 10.0)

    sizes, coef = X.std(0) + 1, np.array(list(coef), float)
    np.testing.assert_allclose(fit.coef * sizes, coef * sizes, tolerance, tolerance)
    np.testing.assert_allclose(fit.rss, rss, tolerance)


def test_smooth_random_features_in_float32():
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 20)
    X = np.cos(np.outer(x, rng.normal(size=500)) + rng.uniform(0, 7, 500)).astype("f4")
    y = rng.normal(size=20).astype("f4")

    fit = jaxlm.ridge(X, y, 1e-3)

    expected = by_hand(X.astype(float), y, np.full(500, 1e-3), np.ones(20))[0]
    np.testing.assert_allclose(fit.predict(X), X @ expected, atol=1e-3)


def test_no_rows():
    np.testing.assert_array_equal(
        jaxlm.ridge(np.ones((0, 3)), np.ones(0), 1.0).coef, [0] * 3
    )

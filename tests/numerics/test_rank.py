import mpmath
import numpy as np
import pytest
from references import exact, householder, problem

import jaxlm


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_finds_a_dummy_trap_in_either_order(dtype):
    rng = np.random.default_rng(0)
    n = 200_000
    dummies, x = np.eye(4)[rng.integers(4, size=n)], rng.normal(size=n)
    y = dummies @ [1, 2, 3, 4] + x + rng.normal(size=n)
    X = np.stack([np.c_[np.ones(n), dummies, x], np.c_[dummies, np.ones(n), x]])

    fit = jaxlm.fit(X.astype(dtype), np.stack([y, y]).astype(dtype))

    kept = np.arange(6) != 4
    for i in range(2):
        coef, stderr = householder(X[i][:, kept], y)
        assert np.array_equal(fit.aliased[i], ~kept)
        np.testing.assert_allclose(fit.coef[i][kept], coef, rtol=1e3 * np.finfo(dtype).eps)
        np.testing.assert_allclose(
            fit.stderr[i][kept], stderr, rtol=1e3 * np.finfo(dtype).eps
        )


def test_finds_a_duration_between_timestamps():
    rng = np.random.default_rng(0)
    start = 1.7e9 + rng.uniform(0, 1, (6, 500)) * np.logspace(2, 7, 6)[:, None]
    length = rng.uniform(1, 60, start.shape)
    end = start + length
    # The second kind differs from `end - start` by the rounding of `end`.
    X = np.stack([np.stack([start**0, start, end, d], -1) for d in (end - start, length)])

    fit = jaxlm.fit(X, rng.normal(size=X.shape[:-1]))

    assert (fit.aliased == [False, False, False, True]).all()


def test_keeps_consecutive_timestamps():
    X, y = jaxlm.add_intercept(1.7e9 + np.arange(6)), np.array([1.0, 3, 2, 5, 4, 7])
    X = np.stack([X, X[:, ::-1]])

    fit = jaxlm.fit(X, np.stack([y, y]))

    for i in range(2):
        np.testing.assert_allclose((fit.coef[i], fit.stderr[i]), exact(X[i], y), rtol=1e-12)


def test_keeps_calendar_years_in_float32():
    rng = np.random.default_rng(0)
    X = jaxlm.add_intercept(rng.integers(2019, 2024, 300_000).astype(np.float32))
    y = (X[:, 1] - 2000 + rng.normal(size=len(X))).astype(np.float32)

    fit = jaxlm.fit(X, y)

    expected = householder(X.astype(float), y.astype(float))
    np.testing.assert_allclose((fit.coef, fit.stderr), expected, rtol=1e-5)


@pytest.mark.parametrize("q", [1, 7])
@pytest.mark.parametrize(
    ("dtype", "big"), [(np.float64, 1e120), (np.float64, 1e200), (np.float32, 1e25)]
)
def test_ignores_the_scale_of_columns_and_responses(dtype, big, q):
    X, Y = problem(p=4, q=q)
    X[:, 3] = X[:, 1] - X[:, 2]
    root = big**0.5
    scales = np.array(
        [
            [1, big, 1 / big, 1, 1],
            [big] * 5,
            [1 / big] * 5,
            [1, root, 1, 1 / big, 1 / root],
            [1 / big, 1, big, big, 1],
        ]
    )

    fit = jaxlm.fit(
        (X * scales[:, None, :4]).astype(dtype), (Y * scales[:, None, 4:]).astype(dtype)
    )[:, -1]

    coef, stderr = householder(X[:, :3], Y[:, -1])
    units, rtol = scales[:, 4:] / scales[:, :3], 1e3 * np.finfo(dtype).eps
    assert (fit.aliased == np.array([False, False, False, True])).all()
    np.testing.assert_allclose(fit.coef[:, :3], coef * units, rtol=rtol)
    np.testing.assert_allclose(fit.stderr[:, :3], stderr * units, rtol=rtol)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "p"), [(40, 8), (5, 8), (90, 30)])
def test_drops_the_later_of_any_dependent_columns(dtype, n, p):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(200, n, p)) + rng.choice([0, 0, 10], (200, 1, p))
    X[::2, :, 0] = 1
    dependent = rng.random((200, p)) < 0.25
    for i, j in zip(*dependent.nonzero(), strict=True):
        X[i, :, j] = X[i, :, :j] @ (rng.normal(size=j) * (rng.random(j) < 2 / (j + 1)))
    aliased = dependent | ((~dependent).cumsum(1) > n)
    X, y = X.astype(dtype), rng.normal(size=(200, n)).astype(dtype)

    fit = jaxlm.fit(X, y)

    assert np.array_equal(fit.aliased, aliased)
    fitted = np.asarray(fit.predict(X))
    for i in range(200):
        Q = np.linalg.qr(X[i][:, ~aliased[i]].astype(float))[0]
        size = (abs(X[i]) @ abs(np.asarray(fit.coef[i]))).max() + 1
        np.testing.assert_allclose(
            fitted[i], Q @ (Q.T @ y[i]), atol=200 * size * np.finfo(dtype).eps
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(200, 100, 4), (4, 50_000, 5), (2, 3000, 150)])
def test_sums_of_equal_values_hide_no_dependence(dtype, shape):
    (count, n, k), rng = shape, np.random.default_rng(4)
    groups = np.sort(rng.integers(k, size=(count, n)))
    X = jaxlm.add_intercept(groups[..., None] == np.arange(k)).astype(dtype)

    fit = jaxlm.fit(X, (groups**2 % 7).astype(dtype))

    assert (fit.aliased == (np.arange(k + 1) == k)).all()
    assert (fit.sigma == 0).all()


def bumps(n, p):
    return np.exp(-100 * (np.linspace(0, 1, n)[:, None] - np.linspace(0, 1, p)) ** 2)


@pytest.mark.parametrize(("dtype", "p"), [(np.float64, 60), (np.float32, 32)])
def test_keeps_an_independent_column_after_a_smooth_basis(fit_by, dtype, p):
    z, noise = np.random.default_rng(5).normal(size=(2, 300))
    X, y = np.c_[bumps(300, p), z], np.cos(np.linspace(0, 5, 300)) + 3 * z + 0.02 * noise

    fit = fit_by(X.astype(dtype), y.astype(dtype))

    np.testing.assert_allclose(fit.coef[-1], 3, 0.002)
    np.testing.assert_allclose(fit.sigma, 0.02, 0.15)


def test_shortest_solution_of_a_wide_smooth_design(fit_by):
    X, y = bumps(12, 90), np.cos(np.arange(12.0))

    np.testing.assert_allclose(fit_by(X, y).min_norm_coef, np.linalg.pinv(X) @ y, atol=1e-9)


def test_float32_resolves_whole_years_and_their_squares(fit_by):
    year = np.tile(np.arange(2001.0, 2008), 9)
    y = (year - 2003) ** 2 / 8 + np.random.default_rng(6).normal(size=63) / 4
    coef, stderr = householder(np.vander(year - 2004, 3, True), y)

    fit = fit_by(np.vander(year, 3, True).astype("f4"), y.astype("f4"))

    np.testing.assert_allclose([fit.coef[2], fit.stderr[2]], [coef[2], stderr[2]], 0.01)


def test_noise_in_nanosecond_timestamps_is_not_rounding():
    t = 1_650_000_000_000_000_000 + np.arange(80) * 10**9
    noise = np.random.default_rng(7).integers(-5000, 5000, 80)

    fit = jaxlm.fit(jaxlm.add_intercept(t), t + noise)

    np.testing.assert_allclose(fit.sigma, noise.std(), 0.05)


@pytest.mark.parametrize("heavy", [1, 2, 3])
@pytest.mark.parametrize("ratio", [1e12, 1e20])
def test_very_unequal_weights_cost_no_digits(heavy, ratio):
    rng = np.random.default_rng(8)
    X, y = jaxlm.add_intercept(rng.normal(size=(250, 3))), rng.normal(size=250)
    weights = np.ones(250)
    weights[[240, 3, 111][:heavy]] = ratio
    roots = np.frompyfunc(mpmath.mpf, 1, 1)(np.sqrt(weights))
    with mpmath.workdps(80):
        coef, stderr = exact(X * roots[:, None], y * roots)

    for fit in (
        jaxlm.fit(X, y, weights=weights),
        jaxlm.fit_chunks([(X, y, weights)]),
        jaxlm.fit_groups(X, y, np.zeros(250), weights=weights)[1][0],
    ):
        np.testing.assert_allclose([fit.coef, fit.stderr], [coef, stderr], 1e-10)

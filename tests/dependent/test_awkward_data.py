"""The rules for rank, exactness and units hold under every option for dependent rows."""

import jax
import mpmath
import numpy as np
import pytest
from references import problem

import jaxlm

X, y = problem(n=60, p=3)
ROWS = np.arange(60)
OPTIONS = {
    "AR(1)": {"correlation": jaxlm.AR1(0.99)},
    "matrix": {"correlation": 0.99 ** abs(ROWS[:, None] - ROWS)},
    "one factor": {"absorb": ROWS % 6},
    "two factors": {"absorb": (ROWS % 6, ROWS // 7)},
}
each_option = pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)


def temperatures(stored):
    celsius = (100 + X[:, 1]).astype(stored)
    return np.c_[np.ones(60), celsius, celsius * 1.8 + 32]


@each_option
@pytest.mark.parametrize("stored", ["f4", "f8"])
def test_a_rounded_dependence_is_found(options, stored):
    design = temperatures(stored)

    fit, without = (jaxlm.fit(a, y, **options) for a in (design, design[:, :2]))

    assert fit.aliased[2]
    np.testing.assert_allclose(fit.tvalue[:2], without.tvalue, 1e-9)
    assert np.isnan(fit.t_test([0, 1, 0]).pvalue)


@pytest.mark.parametrize("stored", ["f4", "f8"])
def test_a_scan_finds_it_too(stored):
    design = temperatures(stored)

    assert np.isnan(jaxlm.scan(design[:, :2], y, design[:, 2:]).stderr)


@each_option
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_constant_and_exact_responses(options, dtype):
    design = X.astype(dtype)
    Y = np.c_[np.full(60, 7.1), design @ [100, 2, 0]].astype(dtype)

    fit = jaxlm.fit(design, Y, **options)

    np.testing.assert_array_equal(fit.sigma, 0)
    np.testing.assert_array_equal(fit.pvalue[:, 1:], [[np.nan, np.nan], [0, np.nan]])
    np.testing.assert_array_equal(fit.r_squared, [np.nan, 1])


@each_option
def test_units_and_origins_change_no_test(options):
    design = np.c_[X, ROWS**2]
    expected = jaxlm.fit(design, y, **options)

    moved = design * [1, 1e170, 1e-170, 1] + [0, 0, 0, 1.7e15]
    fit = jaxlm.fit(moved, y * 1e-100, weights=np.full(60, 1e153), **options)

    np.testing.assert_allclose(fit.tvalue[1:], expected.tvalue[1:], 1e-8)
    np.testing.assert_allclose(fit.r_squared, expected.r_squared, 1e-8)


@pytest.mark.parametrize(("p", "traced"), [(4, False), (4, True), (28, False)])
def test_two_way_clusters_in_very_different_units(x64, p, traced):
    rng, (design, response) = np.random.default_rng(6), problem(n=60, p=p)
    a, b = rng.integers(0, 8, 60), rng.integers(0, 6, 60)
    units = 10.0 ** np.resize([0, 12, 0, 5, -3] if p < 9 else [0, 9, 0], p)
    inverse = np.linalg.pinv(design)
    scores = inverse.T * (response - design @ inverse @ response)[:, None]
    sums = [(codes == np.unique(codes)[:, None]) @ scores for codes in (a, b, 6 * a + b)]
    raw = (
        (sums[0].T @ sums[0] + sums[1].T @ sums[1] - sums[2].T @ sums[2])
        * 1.2
        * 59
        / (60 - p)
    )
    with mpmath.workdps(60):
        values, vectors = mpmath.eigsy(
            mpmath.matrix((raw / units / units[:, None]).tolist())
        )
    values, vectors = (np.array(m.tolist(), float) for m in (values, vectors))

    def stderr(design):
        return jaxlm.fit(design, response, clusters=(a, b)).stderr

    assert values.min() < 0
    actual = (jax.jit(stderr) if traced else stderr)(design * units)
    np.testing.assert_allclose(actual**2, vectors**2 @ values.clip(0)[:, 0], 1e-7)


def test_times_of_a_small_type():
    data = {"y": y, "x": X[:, 1], "t": (4 * ROWS - 120).astype("i1")}

    expected = jaxlm.fit(X[:, :2], y, cov="HAC", lags=9, time=4 * ROWS).stderr

    options = {"cov": "HAC", "lags": 9}
    np.testing.assert_allclose(
        jaxlm.fit(X[:, :2], y, time=data["t"], **options).stderr, expected
    )
    np.testing.assert_allclose(
        jaxlm.lm("y ~ x", data, time="t", **options).fit.stderr, expected
    )

"""Tests, intervals and diagnostics against R: see `data/inference.R`."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from references import problem

import jaxlm
from jaxlm._linalg import blocks

R = json.loads((Path(__file__).parents[1] / "data/inference.json").read_text())
X, NEW = (
    jaxlm.add_intercept(np.c_[R[k]["x1"], R[k]["x2"], R[k]["x3"]]) for k in ("data", "new")
)
y, A, b = np.array(R["data"]["y"]), np.array(R["A"]), np.array(R["b"])
WEIGHTS = {"plain": None, "weighted": np.array(R["data"]["w"])}
COVS = {
    "classical": {},
    **{kind: {"cov": kind} for kind in ("HC0", "HC1", "HC2", "HC3")},
    "clusters": {"clusters": R["data"]["g"]},
}
weightings = pytest.mark.parametrize("weighting", WEIGHTS)


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("weighting", "cov"),
    [*(("weighted", c) for c in COVS), ("plain", "classical"), ("plain", "clusters")],
)
def test_covariances_and_their_tests(weighting, cov):
    fit = jaxlm.fit(X, y, weights=WEIGHTS[weighting], **COVS[cov])

    coef, V = np.array(R[weighting]["coef"]), np.array(R[weighting]["cov"][cov])
    df = 6 if cov == "clusters" else 36
    t, stderr = scipy.stats.t(df), np.sqrt(np.diag(V))
    close(fit.cov, V)
    close(fit.pvalue, 2 * t.sf(abs(coef / stderr)))
    close(fit.conf_int(), coef[:, None] + np.outer(stderr, t.interval(0.95)))
    close(
        fit.t_test(A, b).pvalue, 2 * t.sf(abs(A @ coef - b) / np.diag(A @ V @ A.T) ** 0.5)
    )
    for test, name, k in ((fit.f_test(A, b), "f_test", 2), (fit.f_test(), "overall", 3)):
        f = R[weighting][name][cov][0]
        close([test.statistic, test.pvalue], [f, scipy.stats.f.sf(f, k, df)])
        assert (test.df_num, test.df_den) == (k, df)
    rim = fit.conf_region(A).boundary(7) - A @ coef
    distances = (rim @ np.linalg.inv(A @ V @ A.T) * rim).sum(1)
    close(distances, 2 * scipy.stats.f.ppf(0.95, 2, df))
    inside = fit.conf_region(A).contains(A @ coef + rim * [[[0.999]], [[1.001]]])
    np.testing.assert_array_equal(inside, [[True] * 7, [False] * 7])


@pytest.mark.parametrize("side", ["two-sided", "less", "greater"])
def test_t_and_z_tests_on_each_side(side):
    fit, V = jaxlm.fit(X, y), np.array(R["plain"]["cov"]["classical"])

    t, z = fit.t_test(A, b, alternative=side), fit.z_test(A, b, sigma=2, alternative=side)

    statistic = (A @ R["plain"]["coef"] - b) / np.sqrt(np.diag(A @ V @ A.T))
    for test, law, s in (
        (t, scipy.stats.t(36), statistic),
        (z, scipy.stats.norm, statistic * fit.sigma / 2),
    ):
        p = {"two-sided": 2 * law.sf(abs(s)), "less": law.cdf(s), "greater": law.sf(s)}[
            side
        ]
        close([test.statistic, test.pvalue, test.log_pvalue], [s, p, np.log(p)])


def test_known_sigma_gives_chi_squared_tests_and_intervals():
    fit = jaxlm.fit(X, y)

    test = fit.f_test(A, b, sigma=2)

    chi2 = 2 * R["plain"]["f_test"]["classical"][0] * (fit.sigma / 2) ** 2
    close([test.statistic, test.pvalue], [chi2, scipy.stats.chi2.sf(chi2, 2)])
    close(
        fit.sigma_conf_int(0.9), np.sqrt(fit.rss / scipy.stats.chi2.isf([0.05, 0.95], 36))
    )


@weightings
def test_constrained_fit_and_likelihood_ratio(weighting):
    fit, expected = jaxlm.fit(X, y, weights=WEIGHTS[weighting]), R[weighting]

    under, test = fit.constrain(A, b), fit.lr_test(A, b)

    table = np.c_[under.coef, under.stderr, under.tvalue, under.pvalue]
    close(table[[0, 3]], expected["under"]["table"])
    close([under.sigma, under.aic], [expected["under"]["sigma"], expected["under"]["aic"]])
    close(A @ under.coef, b)
    close(
        [test.statistic, test.pvalue], [expected["lr"], expected["f_test"]["classical"][1]]
    )
    close(fit.constrain(A[0], b[0]).constrain(A, b).cov, under.cov)
    close(under.f_test([*A, [0, 0, 0, 1]], [*b, 0]).pvalue, under.pvalue[3])


@weightings
def test_prediction_intervals(weighting):
    fit = jaxlm.fit(X, y, weights=WEIGHTS[weighting])
    weights = R["new"]["w"] if weighting == "weighted" else None

    for kind in ("confidence", "prediction"):
        bounds = fit.predict_interval(NEW, kind=kind, level=0.9, weights=weights)
        close(bounds, R[weighting][kind])


@weightings
def test_influence(weighting):
    result = jaxlm.influence(X, y, weights=WEIGHTS[weighting])

    for name in ("leverage", "standardized", "studentized", "cooks_distance"):
        close(getattr(result, name), R[weighting][name])


def test_vif():
    close(jaxlm.vif(X), [np.nan, *R["plain"]["vif"]])
    close(jaxlm.vif(X + np.array([0, 1e5, 0, 0])), [np.nan, *R["plain"]["vif"]])


def test_power():
    design, coef = jaxlm.add_intercept([0, 1] * 8), np.c_[np.ones(4), [-0.5, 0, 1, 3]]

    def power(**options):
        return jaxlm.power(coef, 1.5, design, [0, 1], **options)

    shift = coef[:, 1] / 1.5 * 2
    close(power(), R["power"]["two.sided"])
    close(power(alternative="greater"), R["power"]["one.sided"])
    close(power(alternative="less", alpha=0.95), 1 - np.array(R["power"]["one.sided"]))
    close(power(alternative="less", alpha=0.5), scipy.stats.norm.sf(shift))
    z = scipy.stats.norm.isf(0.025)
    close(power(known_sigma=True), scipy.stats.norm.sf([z - shift, z + shift]).sum(0))


def everything(X, y, weights, clusters):
    fit = jaxlm.fit(X, y, weights=weights)
    robust = jaxlm.fit(X, y, weights=weights, clusters=clusters)
    return (
        fit.z_test(A, b, sigma=1, alternative="less"),
        fit.constrain(A, b).lr_test([1, 0, 0, 0]),
        fit.sigma_conf_int(),
        robust.f_test(),
        robust.conf_region(A).boundary(3),
    )


def test_batches_responses_and_vmap_agree(x64):
    X, Y = problem((2,), 30, 4, 3)
    rng = np.random.default_rng(0)
    weights = rng.choice([0, 1.0, 2.0], Y.shape)
    clusters = rng.integers(-4, 4, (2, 30)) * 10**12

    batched = everything(X, Y, weights, clusters)
    mapped = jax.jit(jax.vmap(jax.vmap(everything, (None, 1, 1, None))))(
        X, Y, weights, clusters
    )
    rows = weights[1, :, 2] > 0
    single = everything(X[1, rows], Y[1, rows, 2], weights[1, rows, 2], clusters[1, rows])

    jax.tree.map(close, batched, mapped)
    jax.tree.map(lambda a, one: close(a[1, 2], one), batched, single)


def test_many_responses_are_laid_out_like_y(monkeypatch):
    monkeypatch.setattr(blocks, "CACHE_BYTES", 1300)
    Y = np.c_[np.random.default_rng(0).normal(size=(40, 6)), y]
    weights, expected = WEIGHTS["weighted"], R["weighted"]

    bounds = jaxlm.fit(X, Y, weights=weights).predict_interval(
        NEW, level=0.9, weights=R["new"]["w"]
    )

    close(bounds[:, -1], expected["prediction"])
    close(jaxlm.fit(X, Y, weights=weights, cov="HC2")[-1].cov, expected["cov"]["HC2"])
    close(
        jaxlm.influence(X, Y, weights=weights).studentized[:, -1], expected["studentized"]
    )


@pytest.mark.parametrize("q", [1, 9])
def test_a_tiny_overall_statistic_keeps_its_digits(q):
    noise = y - X @ np.linalg.lstsq(X, y)[0]
    signal = 1e-6 * (X[:, 1] - X[:, 1].mean())

    fit = jaxlm.fit(X, np.repeat((noise + signal)[:, None], q, 1))

    ratio = (signal @ signal) / (noise @ noise)
    assert_allclose(fit.f_test().statistic, ratio * 36 / 3, rtol=1e-8)
    assert_allclose(fit.r_squared, ratio / (1 + ratio), rtol=1e-8)


def test_a_hypothesis_of_many_rows():
    X, y = problem(n=200, p=70)

    test = jaxlm.fit(X, y).f_test(np.eye(70)[[*range(1, 70), 5]])

    rss = np.linalg.lstsq(X, y)[1][0]
    close(test.statistic, (200 * y.var() - rss) / 69 / (rss / 130))


def test_float32_stays_float32():
    fit = jaxlm.fit(np.float32(X), np.float32(y), cov="HC3")

    test = fit.f_test(A, b)

    assert test.pvalue.dtype == fit.conf_int().dtype == np.float32
    assert_allclose([test.statistic, test.pvalue], R["plain"]["f_test"]["HC3"], rtol=1e-4)


def test_a_batch_taken_in_blocks_has_the_same_values_and_gradient(monkeypatch, x64):
    X, y = problem((23,), 10, 4)

    def total(y):
        fit = jaxlm.fit(X[: len(y)], y)
        b = np.arange(2.0 * len(y)).reshape(-1, 2)
        parts = fit.f_test(A, b).log_pvalue[1], fit.constrain(A, b).sigma[1]
        return sum(parts) + fit.conf_region(A).boundary(3)[1].sum()

    expected = jax.jit(jax.value_and_grad(total))(y[:2])
    monkeypatch.setattr(blocks, "CACHE_BYTES", 700)

    value, gradient = jax.jit(jax.value_and_grad(total))(y)

    close(value, expected[0])
    close(gradient, np.pad(expected[1], [(0, 21), (0, 0)]))

"""Against R 4.2.2 and limma 3.54.1: see `tests/data/many.R`."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxlm

R = json.loads((Path(__file__).parents[1] / "data/many.json").read_text())
P = np.array(R["p"], float)


def close(actual, expected, rtol=1e-9):
    np.testing.assert_allclose(actual, np.array(expected, float), rtol=rtol, atol=1e-300)


@pytest.mark.parametrize("method", R["adjusted"])
@pytest.mark.parametrize("n", [None, 100])
def test_adjust_pvalues(method, n, x64):
    expected = R["adjusted"][method]["n100" if n else "all"]
    both = np.stack([P, P[::-1]], 1)

    close(jaxlm.adjust_pvalues(P, method, n=n), expected)
    close(jaxlm.adjust_pvalues(both, method, axis=0, n=n)[::-1, 1], expected)
    close(jax.vmap(lambda p: jaxlm.adjust_pvalues(p, method, n=n), 1)(both)[0], expected)


def test_adjust_keeps_float64_and_takes_any_count():
    assert jaxlm.adjust_pvalues([1e-100, 0.5], n=10**12).tolist() == [1e-100 * 1e12, 1]
    assert jaxlm.adjust_pvalues([]).shape == (0,)


@pytest.mark.parametrize(
    ("p", "options", "message"),
    [
        ([[0.1]], {}, "Pass the axis"),
        ([0.1, -3], {}, "holds -3"),
        ([0.1, 0.2], {"n": 1}, "there are 2"),
        ([0.1], {"method": "BH"}, "Did you mean 'bh'"),
    ],
)
def test_adjust_refuses(p, options, message):
    with pytest.raises(ValueError, match=message):
        jaxlm.adjust_pvalues(p, **options)


@pytest.mark.parametrize("name", R["moderated"])
def test_moderate_matches_ebayes(name):
    case = R["moderated"][name]
    plain = jaxlm.fit(R["X"], np.array(case["Y"], float), missing="drop")

    fit = jaxlm.moderate(plain)

    close((fit.sigma**2)[plain.nobs > 0], np.array(case["s2"])[plain.nobs > 0])
    close(fit.t_test().df[:, 0], case["df"])
    close(fit.tvalue, case["tvalue"])
    close(fit.pvalue, case["pvalue"])
    np.testing.assert_array_equal(fit.rss, plain.rss)
    if name != "gaps":  # There limma takes the correlations of the complete design.
        close(fit.f_test().statistic, case["f"])
        close(fit[7].pvalue, case["pvalue"][7])


def test_moderate_under_transformations(x64):
    case = R["moderated"]["spread"]
    Y = np.array(case["Y"])

    def tvalue(Y):
        return jaxlm.moderate(jaxlm.fit(R["X"], Y)).tvalue

    close(jax.jit(jax.vmap(tvalue))(np.stack([Y, Y * 1e200]))[1], case["tvalue"])
    step = np.random.default_rng(0).normal(size=Y.shape) * 1e-6
    gradient = jax.grad(lambda Y: tvalue(Y)[0, 1])(Y)
    close(np.vdot(gradient, step), (tvalue(Y + step) - tvalue(Y - step))[0, 1] / 2, 1e-6)


def test_moderate_refuses():
    fit = jaxlm.fit(R["X"], R["moderated"]["spread"]["Y"])
    with pytest.raises(ValueError, match="single fit"):
        jaxlm.moderate(fit[0])
    with pytest.raises(ValueError, match="before `moderate`"):
        jaxlm.moderate(fit).lr_test()


def test_moderation_ignores_the_units_where_most_responses_are_constant():
    rng = np.random.default_rng(0)
    X, Y = jaxlm.add_intercept(np.arange(12)), rng.normal(size=(12, 6)) * [0, 0, 0, 0, 1, 1]

    plain, tiny = (jaxlm.moderate(jaxlm.fit(X, Y * unit)) for unit in (1, 1e-6))

    np.testing.assert_allclose(tiny.pvalue, plain.pvalue, 1e-9)

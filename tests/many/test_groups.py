import jax
import numpy as np
import pandas as pd
import pytest
from references import assert_matches, problem, textbook

import jaxlm

SIZES = {"a": 5, "b": 32, "c": 33, "d": 1, "e": 100}


@pytest.fixture
def data():
    groups = np.random.default_rng(0).permutation(
        np.repeat(list(SIZES), list(SIZES.values()))
    )
    return *problem(n=len(groups)), groups


def test_each_group_is_its_own_fit(data):
    X, y, groups = data
    weights = np.random.default_rng(1).uniform(0.1, 9, len(y))
    X[groups == "c", 2] = 2 * X[groups == "c", 1]
    y[groups == "a"] = np.nan

    labels, fit = jaxlm.fit_groups(X, y, groups, weights=weights)

    assert labels.tolist() == list(SIZES)
    for i in (1, 4):
        assert_matches(fit, textbook(X, y, weights * (groups == labels[i])), i)
    np.testing.assert_allclose(
        fit.pvalue[2], [*textbook(X[:, :2], y, weights * (groups == "c")).pvalue, np.nan]
    )
    assert np.isnan(fit.pvalue[[0, 3]]).all()
    np.testing.assert_allclose(fit.coef[3], [y[groups == "d"].item(), 0, 0])


@pytest.mark.parametrize(
    "options",
    [
        {"missing": "drop"},
        {"weights": np.arange(342).reshape(171, 2) % 5},
        {"cov": "HC3", "missing": "drop"},
        {"clusters": np.arange(171) % 9 * 1000},
    ],
    ids=["gaps", "weights", "HC3", "clusters"],
)
def test_options_and_responses_match_fit(data, options):
    X, y, groups = data
    Y, rows = np.c_[y, y**2], groups == "e"
    Y[rows.argmax(), 0] = np.nan
    own = {k: v[rows] if isinstance(v, np.ndarray) else v for k, v in options.items()}

    _, fit = jaxlm.fit_groups(X, Y, groups, **options)

    alone = jaxlm.fit(X[rows], Y[rows], **own)
    assert np.isfinite(alone.pvalue[1]).all()
    for name in ("coef", "pvalue", "nobs", "r_squared", "loglik"):
        np.testing.assert_allclose(getattr(fit[4], name), getattr(alone, name), rtol=1e-9)


def test_a_huge_group_among_small_ones_in_float32():
    X, y = (a.astype(np.float32) for a in problem(n=300_000))
    groups = np.minimum(np.arange(len(y)) // 10, 3000)

    _, fit = jaxlm.fit_groups(X, y, groups)

    assert isinstance(fit.coef, jax.Array)
    assert fit.coef.dtype == np.float32
    for i in (2999, 3000):
        expected = textbook(X.astype(float), y.astype(float), 1.0 * (groups == i))
        np.testing.assert_allclose(fit.tvalue[i], expected.tvalue, rtol=1e-5)


def test_labels(data):
    X, y, groups = data
    labels = np.where(groups == "a", None, groups)

    assert jaxlm.fit_groups(X, y, labels, missing="drop")[0].tolist() == list("bcde")
    assert len(jaxlm.fit_groups(X[:0], y[:0], groups[:0])[1]) == 0
    ids = pd.array([[2**60, 2**60 + 1, None][i % 3] for i in range(len(y))], "Int64")
    assert jaxlm.fit_groups(X, y, ids, missing="drop")[0].tolist() == [2**60, 2**60 + 1]
    with pytest.raises(ValueError, match="no label in row"):
        jaxlm.fit_groups(X, y, labels)
    with pytest.raises(ValueError, match="one label per row"):
        jaxlm.fit_groups(X, y, groups[1:])

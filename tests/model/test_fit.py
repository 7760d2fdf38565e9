import dataclasses
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from references import assert_matches, problem, shared, textbook

import jaxlm


def test_german_credit():
    data = pd.read_csv(shared("german.csv"))

    fit = jaxlm.fit(jaxlm.add_intercept(data.Duration), data.Amount)

    # R 4.2.2: summary(lm(Amount ~ Duration))
    np.testing.assert_allclose(fit.coef, [213.2160, 146.2968], rtol=5e-7)
    np.testing.assert_allclose(fit.stderr, [139.568636, 5.784287], rtol=5e-7)
    np.testing.assert_allclose(fit.pvalue, [0.1269092, 1.862851e-109], rtol=5e-7)
    np.testing.assert_allclose([fit.sigma, fit.r_squared], [2204.638, 0.3906052], rtol=5e-7)
    assert fit.df_resid == 998


@pytest.mark.parametrize("q", [None, 2, 9])
@pytest.mark.parametrize("weighting", ["none", "rows", "values"])
def test_batches_responses_and_weights(q, weighting):
    X, y = problem((2, 3), q=q)
    shape = y.shape if weighting == "values" else X.shape[:-1]
    weights = np.random.default_rng(1).choice([0, 0.1, 1, 7], shape)

    fit = jaxlm.fit(X, y, weights=None if weighting == "none" else weights)

    assert fit.coef.shape == ((2, 3, q, 3) if q else (2, 3, 3))
    for at in np.ndindex(fit.sigma.shape):
        column = (*at[:2], slice(None), *at[2:])
        w = None if weighting == "none" else weights[column[: len(shape)]]
        assert_matches(fit, textbook(X[at[:2]], y[column], w), at)


@pytest.mark.parametrize("own_gaps", [False, True])
@pytest.mark.parametrize("q", [2, 9])
def test_missing_rows_are_dropped_per_dataset_and_response(q, own_gaps):
    X, Y = problem((2,), q=q)
    X[0, [5, 15, 25], 1] = np.nan
    Y[1, 3:9] = np.nan
    if own_gaps:
        Y[:, 20:24, 1] = np.nan

    fit = jaxlm.fit(X, Y, missing="drop")

    for i, j in np.ndindex(2, q):
        complete = ~np.isnan(X[i].sum(1) + Y[i, :, j])
        assert_matches(fit, textbook(X[i, complete], Y[i, complete, j]), (i, j))


def test_r_squared_is_uncentred_without_a_constant_column():
    X, y = problem((3,))
    X[0, :, 0] = np.linspace(1, 2, 30)
    X[1] = X[1, :, ::-1] * -2.5

    fit = jaxlm.fit(X, y)

    rss = [np.linalg.lstsq(X[i], y[i])[1][0] for i in range(2)]
    share = np.array([rss[0] / (y[0] @ y[0]), rss[1] / (30 * y[1].var())])
    np.testing.assert_allclose(fit.r_squared[:2], 1 - share, rtol=1e-12)
    np.testing.assert_allclose(fit.adj_r_squared[:2], 1 - share * [30, 29] / 27, rtol=1e-12)


def test_conf_int():
    X, Y = problem((2,), q=2)

    bounds = jaxlm.fit(X, Y).conf_int(0.99)

    expected = textbook(X[1], Y[1, :, 0])
    interval = scipy.stats.t.interval(0.99, 27, expected.coef, expected.stderr)
    assert bounds.shape == (2, 2, 3, 2)
    np.testing.assert_allclose(bounds[1, 0].T, interval, rtol=1e-11)


@pytest.mark.parametrize("q", [None, 2])
def test_predictions_are_laid_out_like_y(q):
    X, y = problem((2,), q=q)
    new = problem(n=5, seed=1)[0]
    coef = np.stack([np.linalg.lstsq(X[i], y[i])[0] for i in range(2)])

    fit = jaxlm.fit(X, y)

    np.testing.assert_allclose(fit.predict(new), [new @ b for b in coef], rtol=1e-10)
    np.testing.assert_allclose(
        fit.residuals(X, y), [y[i] - X[i] @ coef[i] for i in range(2)], atol=1e-12
    )


@pytest.mark.parametrize(
    "key",
    [
        1,
        -1,
        np.s_[:1],
        np.s_[1, 2],
        np.s_[1, 2, 8],
        np.s_[..., 3],
        np.s_[:, :, 2:5],
        np.s_[0, :, [1, 2]],
        np.s_[0, 1, [1, 2]],
        np.s_[[1, 0], [2, 2]],
        np.s_[None, 1],
        [True, False],
        np.arange(54).reshape(2, 3, 9) % 5 == 0,
    ],
    ids=str,
)
def test_indexing_follows_numpy(key):
    fit = jaxlm.fit(*problem((2, 3), q=9))
    index = np.arange(54).reshape(2, 3, 9)[key]

    part = fit[key]

    np.testing.assert_allclose(part.stderr, fit.stderr.reshape(54, 3)[index], rtol=1e-14)


def test_a_member_predicts_like_its_own_fit():
    X, Y = problem((2,), q=2)
    fit = jaxlm.fit(X, Y)

    np.testing.assert_allclose(fit[1].predict(X[1]), fit.predict(X)[1], rtol=1e-12)
    np.testing.assert_allclose(fit[:, 1].predict(X), fit.predict(X)[..., 1], rtol=1e-12)


def test_a_batch_has_a_length_and_an_end():
    fit = jaxlm.fit(*problem((3,)))

    assert len(fit) == len(list(fit)) == 3
    for key in (3, -4, [0, 3], (0, 0)):
        with pytest.raises(IndexError, match=r"shape \(3,\)"):
            fit[key]
    with pytest.raises(TypeError, match="single fit"):
        len(fit[0])


def test_a_shared_design_is_stored_once():
    X, Y = problem(n=60, p=20, q=500)
    Y[3] = np.nan

    fit = jaxlm.fit(X, Y, missing="drop")

    for part in (fit, fit[:400]):
        assert sum(a.size for a in jax.tree.leaves(part)) < 500 * 3 * 20


def test_a_fit_is_frozen_and_survives_pickling():
    fit = jaxlm.fit(*problem((3,)))

    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.coef = 0
    assert np.array_equal(pickle.loads(pickle.dumps(fit)).pvalue, fit.pvalue)

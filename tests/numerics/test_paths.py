"""However the work is cut, the answer is the textbook's."""

import jax
import numpy as np
import pytest
from references import assert_matches, problem, textbook

import jaxlm


@pytest.mark.parametrize(
    ("batch", "n", "p", "q"),
    [(53, 23, 4, 1), (5, 1531, 3, 2), (5, 211, 27, 1), (5, 701, 5, 131)],
)
def test_hard_members_among_easy_ones(fit_by, batch, n, p, q):
    X, Y = problem((batch,), n, p, q)
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 3], (batch, n))
    X[1, :, -1] = X[1, :, 1] - 2
    X[2, weights[2].argmax(), 1] = np.nan
    Y[3] += 1e4 * X[3, :, 1:2]
    X[4, weights[4] == 0] = np.inf

    fit = fit_by(X, Y, weights=weights)

    assert np.isnan(fit.coef[2]).all()
    for j in {0, q - 1}:
        expected = textbook(X[1, :, :-1], Y[1, :, j], weights[1])
        np.testing.assert_allclose(fit.coef[1, j], [*expected.coef, 0], rtol=1e-10)
        np.testing.assert_allclose(fit.stderr[1, j], [*expected.stderr, np.nan], rtol=1e-10)
        for i in {0, 3, 4, batch - 1}:
            assert_matches(fit, textbook(X[i], Y[i, :, j], weights[i]), (i, j), 1e-8)


@pytest.mark.parametrize(("p", "q"), [(1, 1), (7, 1), (8, 1), (9, 3), (12, 11), (33, 2)])
def test_every_layout_of_columns(p, q):
    X, Y = problem((3,), 1100, p, q)
    Y[1] += 1e4 * X[1, :, -1:]
    Y[1, 5, 1:2] = np.nan

    fit = jaxlm.fit(X, Y)

    for i in range(3):
        expected = textbook(X[i], Y[i, :, 0])
        np.testing.assert_allclose(fit.coef[i, 0], expected.coef, rtol=1e-9)
        np.testing.assert_allclose(fit.stderr[i, 0], expected.stderr, rtol=1e-9)


@pytest.mark.parametrize("share", [0.05, 0.25, 1])
def test_any_share_of_a_batch_may_be_hard(fit_by, share):
    X, y = problem((3001,), 12, 3)
    kind = np.random.default_rng(0).choice(4, len(X), p=[1 - share, *[share / 3] * 3])
    X[kind == 1, :, 2] = X[kind == 1, :, 1] + 1
    y[kind == 2] += 1e5 * X[kind == 2, :, 1]
    expected = (np.linalg.pinv(X) @ y[..., None])[..., 0]
    expected[kind == 1, :2] += expected[kind == 1, 2:]
    expected[kind == 1, 2] = 0
    scale = np.where(kind == 3, 1e200, 1)[:, None]

    fit = fit_by(X, y * scale)

    np.testing.assert_array_equal(fit.rank, np.where(kind == 1, 2, 3))
    np.testing.assert_allclose(fit.coef / scale, expected, rtol=1e-9, atol=1e-9)


def test_outliers_in_the_sampled_rows_cost_no_digits(fit_by):
    X, y = problem(n=6000)
    X[[1000, 3000, 5000], 1] = 1e3
    weights = np.ones(6000)
    weights[[3000, 5000]] = 1e-12

    assert_matches(fit_by(X, y, weights=weights), textbook(X, y, weights), rtol=1e-10)


@pytest.mark.parametrize("shape", [(100_000, 32, 4), (1, 2_000_000, 16), (1, 100_000, 200)])
def test_needs_less_memory_than_the_data(x64, shape):
    X, y = jax.ShapeDtypeStruct(shape, float), jax.ShapeDtypeStruct(shape[:-1], float)

    memory = jax.jit(jaxlm.fit).lower(X, y).compile().memory_analysis()

    assert (
        memory.temp_size_in_bytes + memory.output_size_in_bytes
        < memory.argument_size_in_bytes
    )

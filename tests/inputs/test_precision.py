import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from references import assert_matches, problem, textbook

import jaxlm

X, y = problem()


def test_numpy_float64_stays_float64_with_jax_as_it_comes():
    fit = jaxlm.fit(X, y)

    for value in (fit.coef, fit.pvalue, fit.sigma, fit.predict(X), fit.conf_int()):
        assert type(value) is np.ndarray
        assert value.dtype == np.float64
    assert not jax.config.jax_enable_x64
    assert_matches(fit, textbook(X, y), rtol=1e-12)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    ("design", "response", "result"),
    [
        (np.float32, np.float32, np.float32),
        (np.float16, jnp.bfloat16, np.float32),
        (np.bool_, np.float32, np.float32),
        (np.float32, np.float64, np.float64),
        (np.int64, np.float32, np.float64),
        (np.int8, np.bool_, np.float64),
    ],
)
def test_precision_follows_the_data(x64, design, response, result):
    with jax.enable_x64(x64):
        fit = jaxlm.fit(X.astype(design), y.astype(response))

        values = (
            fit.coef,
            fit.pvalue,
            fit.bic,
            fit.adj_r_squared,
            fit.conf_int(),
            fit.predict(X),
        )
        assert {value.dtype for value in values} == {np.dtype(result)}


def test_integer_timestamps_are_not_rounded():
    seconds = 1_700_000_000 + np.arange(30)

    fit = jaxlm.fit(jaxlm.add_intercept(seconds), 2 * np.arange(30))

    np.testing.assert_allclose(fit.coef, [-3.4e9, 2], rtol=1e-14)


def test_a_callers_trace_follows_jax_setting():
    fit = jaxlm.fit(X, y)

    assert jax.vmap(jax.jit(lambda y: jaxlm.fit(X, y).coef))(y[None]).dtype == np.float32
    np.testing.assert_allclose(jax.jit(lambda f: f.stderr)(fit), fit.stderr, rtol=1e-5)
    np.testing.assert_allclose(
        jax.grad(lambda x: fit.predict(x)[0])(X[:1])[0], fit.coef, rtol=1e-6
    )


def test_concrete_data_inside_a_callers_trace():
    gradient = jax.grad(jax.jit(lambda s: s * jaxlm.fit(X, y).sigma))(1.0)

    np.testing.assert_allclose(gradient, textbook(X, y).sigma, rtol=1e-6)


def test_changing_the_data_after_the_call_changes_nothing():
    big, response = (a.astype(np.float32) for a in problem((20_000,)))
    expected = textbook(big[-1].astype(float), response[-1].astype(float))

    fit = jaxlm.fit(big, response)
    big[:] = response[:] = 0

    np.testing.assert_allclose(fit.coef[-1], expected.coef, rtol=1e-4)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        lambda a: a.astype(">f8"),
        lambda a: a.astype(object),
    ],
)
def test_containers_and_layouts(convert):
    assert np.array_equal(jaxlm.fit(convert(X), y).coef, jaxlm.fit(X, y).coef)


@pytest.mark.parametrize(
    "gappy",
    [
        np.ma.masked_array(y, np.arange(30) == 0),
        [None, *y[1:]],
        pd.Series([pd.NA, *y[1:]], dtype="Float64"),
        pd.Series([pd.NA, *y[1:]], dtype=object),
    ],
    ids=["masked", "None", "nullable", "NA"],
)
def test_ways_to_write_a_missing_value(gappy):
    assert np.isnan(jaxlm.fit(X, gappy).coef).all()
    assert_matches(jaxlm.fit(X, gappy, missing="drop"), textbook(X[1:], y[1:]))


def test_add_intercept_keeps_the_type_and_the_gaps():
    masked = np.ma.masked_array([1, 2], [True, False])

    np.testing.assert_array_equal(jaxlm.add_intercept(masked), [[1, np.nan], [1, 2]])
    assert jaxlm.add_intercept(np.ones((4, 5, 2), np.float32)).dtype == np.float32
    assert jax.vmap(jaxlm.add_intercept)(jnp.ones((4, 5))).shape == (4, 5, 2)

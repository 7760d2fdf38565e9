"""Tiny calls take their own way into XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import problem, textbook

import jaxlm
from jaxlm._runtime import brief

X, y = problem()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("sigma", [jnp.asarray(2.0), jnp.bfloat16(2), jnp.int8(2)])
def test_arguments_of_any_kind_mix(dtype, sigma):
    expected = textbook(X, y)

    test = jaxlm.fit(dtype(X), dtype(y)).z_test(sigma=sigma)

    assert test.stderr.dtype == dtype
    np.testing.assert_allclose(test.stderr, 2 * expected.stderr / expected.sigma, 1e-5)


def test_results_stay_on_the_device_of_their_data():
    device = jax.devices("cpu")[-1]

    fit = jaxlm.fit(*jax.device_put((np.float32(X), np.float32(y)), device))

    assert fit.stderr.devices() == {device}


def test_a_tiny_call_follows_the_settings():
    fit, device = jaxlm.fit(np.float32(X), np.float32(y)), jax.devices("cpu")[-1]
    rows = np.float32(X)

    with jax.disable_jit():
        np.testing.assert_allclose(fit.predict(rows), X @ textbook(X, y).coef, atol=1e-5)
    with jax.default_device(device):
        assert fit.predict(rows).devices() == {device}


def test_an_option_that_xla_lacks_costs_only_speed(monkeypatch):
    monkeypatch.setattr(brief, "_NO_LIBRARY", {"xla_no_such_option": ""})

    result = brief.call(
        brief.one_kernel(lambda a: (a + 1, a > 0)),
        (np.array([0, 2**40]),),
        {},
        to_numpy=True,
    )

    assert [a.tolist() for a in result] == [[1, 2**40 + 1], [False, True]]


def test_a_kernel_need_not_read_its_arguments():
    first = brief.one_kernel(lambda a, b: a + (b > 0) * 0)

    assert brief.call(first, (np.float32([1, 2]), np.float32([3, 4])), {}, False)[1] == 2

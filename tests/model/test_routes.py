"""A statistic runs on NumPy for concrete data and on JAX under a trace, and both agree."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import problem, textbook

import jaxlm

X, y = problem()
A = np.array([[0, 1, -1, 0], [1, 0, 0, 0.0]])


def everything(fit, rows):
    public = (name for name in dir(fit) if not name.startswith(("_", "prior_")))
    return (
        [value for name in public if not callable(value := getattr(fit, name))],
        (fit.t_test(A, 1, alternative="less"), fit.z_test(sigma=2).conf_int()),
        (fit.f_test(), fit.f_test(A, sigma=2), fit.lr_test(A), fit.constrain(A).pvalue),
        (fit.conf_int(), fit.sigma_conf_int(), fit.conf_region(A).boundary(5)),
        (fit.predict(rows), fit.predict_interval(rows, weights=1)),
    )


def awkward(dtype):
    """Datasets that are plain, aliased, exact, and not finite."""
    X, y = problem((4,), p=4)
    X[1, :, 3], y[2], y[3, 0] = X[1, :, 1] + X[1, :, 2], X[2, :, 1], np.nan
    return jaxlm.fit(dtype(X), dtype(y)), dtype(X[:, :3])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 2e-3)])
def test_both_routes_agree(dtype, tolerance):
    with jax.enable_x64(dtype is np.float64):
        arguments = awkward(dtype)

        bare, traced = everything(*arguments), jax.jit(everything)(*arguments)

        for a, b in zip(*map(jax.tree.leaves, (bare, traced)), strict=True):
            np.testing.assert_allclose(a, b, tolerance, tolerance / 100, strict=True)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_no_statistic_compiles(dtype, compilations):
    arguments = awkward(dtype)
    compilations.clear()

    everything(*arguments)

    assert compilations == []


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

"""Means and log-likelihoods as users write them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlm

x = np.linspace(0, 4, 12)
y = 3 * x + np.sin(7 * x)
UNIT = 1


@dataclasses.dataclass
class Line:
    """Callable, and without a hash."""

    unit: float

    def __call__(self, coef, x):
        return coef[0] * x * self.unit


def test_a_likelihood_reads_its_outer_variables_at_each_call():
    data = np.array([1.0, 2, 3])

    def loglik(mean):
        return -jnp.sum((data - mean) ** 2) / 2

    first = jaxlm.maximize_likelihood(loglik, 0.0).params
    data += 10

    assert_allclose([first, jaxlm.maximize_likelihood(loglik, 0.0).params], [2, 12])


def scaled(coef, x):
    return coef[0] * x * UNIT


def test_a_mean_reads_its_globals_at_each_call(monkeypatch):
    jaxlm.score([0], 1, x, y, mean=scaled)
    monkeypatch.setitem(globals(), "UNIT", 2)

    assert_allclose(jaxlm.score([0], 1, x, y, mean=scaled)[0], 2 * x @ y)


def test_an_array_inside_the_users_own_jit_is_read_again():
    units = np.ones(1)

    def mean(coef, x):
        return jax.jit(lambda c: c * units)(coef)[0] * x

    jaxlm.score([0], 1, x, y, mean=mean)
    units = np.full(1, 2.0)

    assert_allclose(jaxlm.score([0], 1, x, y, mean=mean)[0], 2 * x @ y)


@pytest.mark.parametrize("unit", [1 + 1e-12, 2])
def test_a_mean_reads_its_attributes_at_each_call(unit):
    line = Line(1)
    jaxlm.score([0], 1, x, y, mean=line)
    line.unit = unit

    assert_allclose(jaxlm.score([0], 1, x, y, mean=line)[0], unit * x @ y, 1e-14)


def test_a_later_fit_predicts_with_the_mean_that_it_had():
    line = Line(1)
    for line.unit in (1, 2):
        fit = jaxlm.fit_nonlinear(line, [1], x, y)

        assert_allclose(fit.coef, x @ y / (x @ x) / line.unit)
        assert_allclose(fit.predict(2.0), 2 * x @ y / (x @ x))


@pytest.mark.parametrize(
    ("mean", "X", "message"),
    [
        (lambda c, x: c[0] + c[1] * x + c[2] * x**2, x, "past the end.*index 2"),
        (lambda c, X: c[0] + c[1] * X[:, 3], np.c_[x, x], "past the end.*index 3"),
        (lambda x, a, b: a * x + b, x, r"`mean\(coef, X\)` failed.*'b'"),
        (lambda c, X: c[0] * X["x"], x, r"`mean\(coef, X\)` failed"),
        (lambda c, x: c[0] * jnp.exp(1j * x), x, "complex numbers"),
        (lambda c, x: None, x, "NoneType"),
    ],
)
def test_a_mean_that_does_not_suit_its_arguments_is_refused(mean, X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxlm.fit_nonlinear(mean, [1, 1], X, y)


def test_too_short_a_start_is_refused():
    with pytest.raises(ValueError, match="past the end"):
        jaxlm.maximize_likelihood(lambda c, y: -((y - c[0] - c[1]) ** 2).sum(), [0.0], y)

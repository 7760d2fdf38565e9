import functools

import jax
import mpmath
import numpy as np
import pytest
import scipy.stats

from jaxlm._distributions import student

DF = np.array([1, 2, 3, 7, 17, 30, 998, 1e5, 1e7, 1e9])[:, None]
T = np.float32([1e-20, 1e-3, 0.027, 0.028, 0.2, 0.21, 1, 1.96, 5, 13, 37.6, 1e3, 1e9, 1e37])


@functools.partial(np.vectorize, otypes=[float])
@functools.cache
@mpmath.workdps(30)
def log_tail(t, df):
    """By quadrature of the density."""
    t, df = mpmath.mpf(float(t)), mpmath.mpf(float(df))

    def log_density(s):
        norm = mpmath.log(mpmath.sqrt(df) * mpmath.beta(df / 2, 0.5))
        return -(df + 1) / 2 * mpmath.log1p(s * s / df) - norm

    if t < 1:
        return mpmath.log1p(
            -2 * t * mpmath.quad(lambda s: mpmath.exp(log_density(s * t)), [0, 1])
        )
    width, top = (df + t * t) / (df * t), log_density(t)
    area = mpmath.quad(
        lambda s: ((df + (t + s * width) ** 2) / (df + t * t)) ** (-(df + 1) / 2),
        [0, 5, 30, mpmath.inf],
    )
    return mpmath.log(2 * width * area) + top


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 2e-12), (np.float32, 1e-5)])
def test_log_tail_matches_mpmath(x64, dtype, rtol):
    actual = jax.jit(student.log_tail)(-T.astype(dtype), DF.astype(dtype))

    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, log_tail(T, DF), rtol=rtol)


def test_log_tail_at_the_ends(x64):
    actual = jax.jit(student.log_tail)(np.array([0, np.inf, np.nan, 1e300]), np.ones(4))

    np.testing.assert_allclose(actual, [0, -np.inf, np.nan, np.log(2 / np.pi / 1e300)])


def test_slope_is_the_density(x64):
    t, df = np.broadcast_arrays(T[:10].astype(float), DF[:-3])

    slope = jax.jit(jax.grad(lambda t: student.log_tail(t, df).sum()))(t)

    np.testing.assert_allclose(
        slope, -scipy.stats.t.pdf(t, df) / scipy.stats.t.sf(t, df), rtol=1e-9
    )

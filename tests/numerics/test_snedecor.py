import functools
import itertools

import jax
import mpmath
import numpy as np
import pytest
import scipy.stats

from jaxlm._distributions import noncentral, quantiles, snedecor, student

DF_NUM = [1, 2, 3, 10, 51, 1000]
DF_DEN = [1, 4, 19, 21, 998, 1e9, np.inf]


@functools.partial(np.vectorize, otypes=[float])
@functools.cache
@mpmath.workdps(30)
def log_tail(f, df_num, df_den):
    """By quadrature of the density of log F, over the smaller tail."""
    a, b = mpmath.mpf(float(df_den)) / 2, mpmath.mpf(float(df_num)) / 2
    start = mpmath.log(float(f))
    if a == mpmath.inf:
        norm, pull = b * mpmath.log(b) - mpmath.loggamma(b), lambda v: b * mpmath.exp(v)
    else:
        norm = b * mpmath.log(b / a) - mpmath.log(mpmath.beta(a, b))
        pull = lambda v: (a + b) * mpmath.log1p(b / a * mpmath.exp(v))  # noqa: E731
    top = b * start - pull(start)
    slope = abs(float(f) - 1) / (1 / b + float(f) / a)
    width = (1 if f > 1 else -1) / (slope + 1 / mpmath.sqrt(1 / a + 1 / b))
    area = mpmath.quad(
        lambda s: mpmath.exp(b * (start + s * width) - pull(start + s * width) - top),
        [0, 2, 8, 30, 150],
        method="gauss-legendre",
    )
    value = norm + top + mpmath.log(area * abs(width))
    return value if f > 1 else mpmath.log1p(-mpmath.exp(value))


def grid():
    df_num, df_den = np.array(list(itertools.product(DF_NUM, DF_DEN))).T[..., None]
    deviation = np.sqrt(2 / df_num + 2 / df_den)
    f = (
        np.exp(deviation * [-3, 0, 0.5, 0.8, 2]),
        1 + deviation * [60, 1e4],
        1e20 + 0 * df_num,
    )
    return np.hstack(f).astype(np.float32), df_num, df_den


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 2e-5)])
def test_log_tail_matches_mpmath(x64, dtype, rtol):
    actual = jax.jit(snedecor.log_tail)(*(a.astype(dtype) for a in grid()))

    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, log_tail(*grid()), rtol=rtol, atol=1e-37)


def test_log_tail_at_the_ends(x64):
    f = np.array([0, np.inf, np.nan, 1e300])

    actual = jax.jit(snedecor.log_tail)(f, np.full(4, 2.0), np.full(4, 2.0))

    np.testing.assert_allclose(actual, -np.log1p(f))


def test_derivatives_match_a_closed_form(x64):
    f = np.array([0, 0.3, 1, 7, 1e6])
    slope = jax.grad(lambda f: snedecor.log_tail(f, 2.0, 10.0))

    first, second = jax.jit(jax.vmap(jax.value_and_grad(slope)))(f)

    # With two numerator degrees of freedom, the tail is (1 + f / 5) ** -5.
    np.testing.assert_allclose(first, -5 / (5 + f), rtol=1e-12)
    np.testing.assert_allclose(second[1:], 5 / (5 + f[1:]) ** 2, rtol=1e-9)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-13), (np.float32, 2e-6)])
def test_normal_tail_matches_mpmath(x64, dtype, rtol):
    z = np.float32([1e-20, 0.1, 0.7, 0.71, 1.96, 9, 37.6, 40, 1e9])

    actual = jax.jit(student.log_normal_tail)(-z.astype(dtype))

    with mpmath.workdps(50):
        expected = [float(mpmath.log(mpmath.erfc(float(x) / mpmath.sqrt(2)))) for x in z]
    np.testing.assert_allclose(actual, expected, rtol=rtol)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 2e-5)])
def test_critical_values_invert_the_tail(x64, dtype, rtol):
    pairs = [*itertools.product([1, 3, 1000], [1, 19, 1e9, np.inf]), (1e9, np.inf)]
    df_num, df_den = np.array(pairs).T[..., None]
    log_alpha = np.log([1 - 1e-9, 0.975, 0.5, 0.05, 1e-15])

    f = jax.jit(quantiles.critical_value)(
        *(a.astype(dtype) for a in (log_alpha, df_num, df_den))
    )

    below, above = (
        log_tail(np.float64(f) * (1 + e), df_num, df_den) for e in (-rtol, rtol)
    )
    assert ((below > log_alpha) & (log_alpha > above)).all()


def test_a_large_batch_gets_each_its_own_critical_value(x64):
    df = np.random.default_rng(0).integers(1, 900, 5000).astype(float)
    df[7] = np.nan

    f = jax.jit(jax.vmap(lambda df: quantiles.critical_value(jax.numpy.log(0.05), 1, df)))(
        df
    )

    np.testing.assert_allclose(f, scipy.stats.t.isf(0.025, df) ** 2, rtol=1e-9)


def test_noncentral_tails_match_scipy(x64):
    shift = np.array([0.01, 1, 3, 8.4, 8.6, 40, 300])[:, None, None]
    df, f = np.array([1.0, 5, 200])[:, None], np.array([0.5, 4, 70, 1e5])

    f_tail = jax.jit(noncentral.f_tail)(f, np.array(3.0), df, shift**2)
    t_tail = jax.jit(noncentral.t_tail)(f, df, np.stack([shift, -shift]))

    np.testing.assert_allclose(f_tail, scipy.stats.ncf.sf(f, 3, df, shift**2), 1e-9, 1e-30)
    expected = scipy.stats.nct.sf(np.sqrt(f), df, np.stack([shift, -shift]))
    np.testing.assert_allclose(t_tail, expected, rtol=1e-9, atol=1e-13)

"""The options for dependent rows on arrays: batches, transformations and hard cases."""

import functools

import jax
import numpy as np
import pytest
from references import problem

import jaxlm

close = functools.partial(np.testing.assert_allclose, rtol=1e-8, atol=1e-11)
ROW = np.arange(60)
OPTIONS = {
    "HAC": {"cov": "HAC"},
    "times": {"cov": "HAC", "time": ROW * 7 % 23, "lags": 2},
    "two-way": {"clusters": (ROW % 7, ROW // 6)},
    "absorbed": {"absorb": (ROW % 7, ROW // 6, ROW % 2), "clusters": ROW % 7},
    "AR1": {"correlation": jaxlm.AR1(0.6)},
    "matrix": {"correlation": 0.3 + 0.7 * np.eye(60)},
}


def table(fit):
    return (
        fit.coef,
        fit.stderr,
        fit.pvalue,
        fit.r_squared,
        fit.loglik,
        fit.f_test().statistic,
    )


def dummies(*factors):
    return np.hstack([a[:, None] == np.unique(a) for a in factors])


@pytest.mark.parametrize("name", OPTIONS)
def test_batches_responses_and_traces_agree_with_single_fits(x64, name):
    X, Y = problem((2,), 60, 3, 2)
    X = X[..., int(name == "absorbed") :]
    weights = np.random.default_rng(1).choice([0, 1, 1, 1, 3.0], (2, 60))
    Y[0, 5, 1] = np.nan

    def results(X, Y, weights):
        return table(jaxlm.fit(X, Y, weights=weights, missing="drop", **OPTIONS[name]))

    batched = results(X, Y, weights)

    jax.tree.map(close, batched, jax.jit(jax.vmap(results))(X, Y, weights))
    for i, j in np.ndindex(2, 2):
        jax.tree.map(
            lambda a, b, at=(i, j): close(a[at], b),
            batched,
            results(X[i], Y[i, :, j], weights[i]),
        )
    shared = table(jaxlm.fit(X[1], np.tile(Y[1], 3), **OPTIONS[name]))
    jax.tree.map(
        lambda a, b: close(a[-1], b),
        shared,
        table(jaxlm.fit(X[1], Y[1, :, 1], **OPTIONS[name])),
    )


@pytest.mark.parametrize("name", ["times", "two-way", "absorbed", "AR1", "matrix"])
def test_derivatives(x64, name):
    (X, y), rng = problem(n=60), np.random.default_rng(2)
    point = X[:, 1:], y, rng.uniform(1, 2, 60), 0.4
    step = jax.tree.map(lambda a: 1e-6 * rng.normal(size=np.shape(a)), point)

    def loss(X, y, weights, rho):
        known = {"AR1": jaxlm.AR1(rho), "matrix": rho + (1 - rho) * np.eye(60)}
        options = {"correlation": known[name]} if name in known else OPTIONS[name]
        fit = jaxlm.fit(X, y, weights=weights, **options)
        return fit.tvalue.sum() + fit.loglik + fit.r_squared

    slopes = jax.jit(jax.grad(loss, range(4)))(*point)

    up, down = (
        loss(*(a + side * h for a, h in zip(point, step, strict=True))) for side in (1, -1)
    )
    close(sum(map(np.vdot, slopes, step)), (up - down) / 2, rtol=1e-6)


def chain(levels):
    """Each level of one factor links only two neighbouring levels of the other."""
    first = np.repeat(np.arange(levels), 4)
    return first, first + np.tile([0, 0, 1, 1], levels)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    "factors",
    [chain(300), (np.arange(120) // 4, np.arange(120) // 40 * 3 + np.arange(120) % 3)],
    ids=["chain", "three sets"],
)
def test_absorbed_fits_equal_dummies(x64, factors, traced):
    X, y = problem(n=len(factors[0]), p=5)
    plain, noise = X[:, 1:3].copy(), y.copy()
    X[:, 2] += factors[0] ** 2 / 50
    X[:, 3], X[:, 4] = np.sin(factors[0]) + factors[1], X[:, 1] + np.cos(factors[1])
    y += factors[1]
    fit = functools.partial(jaxlm.fit, absorb=factors)

    ours = (jax.jit(fit) if traced else fit)(X, y)

    design = np.c_[dummies(*factors), plain]
    inverse, df = np.linalg.pinv(design, 1e-12), len(y) - np.linalg.matrix_rank(design)
    rss = ((noise - design @ (inverse @ noise)) ** 2).sum()
    assert (ours.aliased.tolist(), ours.df_resid) == ([True, False, False, True, True], df)
    close(ours.coef[1:3], inverse[-2:] @ noise)
    close(ours.stderr[1:3], np.linalg.norm(inverse[-2:], axis=1) * (rss / df) ** 0.5)
    close(ours.r_squared, 1 - rss / y.var() / len(y))


def test_a_response_that_the_effects_explain_is_fitted_exactly():
    fit = jaxlm.fit(
        problem(n=60)[0][:, 1:],
        1e6 + np.sin(ROW % 7) + ROW // 6,
        absorb=(ROW % 7, ROW // 6),
    )

    assert fit.sigma == 0
    assert np.isnan(fit.pvalue).all()
    with pytest.raises(ValueError, match="does not hold them"):
        fit.predict(np.ones((1, 2)))


@pytest.mark.parametrize("name", ["HAC", "times", "two-way"])
def test_groups(name):
    X, y = problem(n=60)

    _, fit = jaxlm.fit_groups(X, y, ROW % 5 < 2, **OPTIONS[name])

    rows = ROW % 5 < 2
    own = {
        key: jax.tree.map(lambda a: a[rows] if np.ndim(a) else a, value)
        for key, value in OPTIONS[name].items()
    }
    close(fit.pvalue[1], jaxlm.fit(X[rows], y[rows], **own).pvalue)


def test_padding_does_not_change_the_default_lags():
    X, y = problem(n=130)

    padded = jaxlm.fit(X, y, weights=np.arange(130) < 90, cov="HAC")

    close(padded.pvalue, jaxlm.fit(X[:90], y[:90], cov="HAC", lags=3).pvalue)

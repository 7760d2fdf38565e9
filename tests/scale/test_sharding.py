"""Four CPU devices give one device's answer, and exchange only small sums."""

import math
import re
from functools import partial

import jax
import numpy as np
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding
from references import assert_matches, exact, problem, textbook

import jaxlm

pytestmark = pytest.mark.usefixtures("x64")
KINDS = [
    pytest.param(AxisType.Explicit, id="explicit"),
    pytest.param(AxisType.Auto, id="auto"),
]


def mesh_of(kind=AxisType.Explicit, shape=(4,)):
    names = ("a", "b")[: len(shape)]
    return jax.make_mesh(shape, names, (kind,) * len(shape), devices=jax.devices("cpu"))


def put(mesh, spec, *arrays):
    return jax.device_put(arrays, NamedSharding(mesh, spec))


def traffic(function, *arguments):
    """Each collective in the compiled program, with the most values that it moves."""
    text = jax.jit(function).lower(*arguments).compile().as_text()
    found = re.findall(r"= (.*?) (all-[\w-]+|collective-[\w-]+|reduce-scatter)\(", text)
    return [
        (
            name,
            max(
                math.prod(map(int, re.findall(r"\d+", s)))
                for s in re.findall(r"\[(.*?)\]", types)
            ),
        )
        for types, name in found
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_a_sharded_batch_stays_where_it_is(kind):
    X, y = problem((8,))
    X[5, :, 2] = X[5, :, 1]
    sharded = put(mesh_of(kind), P("a"), X, y)

    fit = jaxlm.fit(*sharded)

    assert_matches(fit, textbook(X[6], y[6]), 6)
    assert np.argwhere(np.asarray(fit.aliased)).tolist() == [[5, 2]]
    for result in (fit.coef, fit.pvalue, fit.r_squared):
        assert result.sharding.is_equivalent_to(sharded[0].sharding, result.ndim)
    assert_matches(fit[3], textbook(X[3], y[3]))
    np.testing.assert_allclose(
        np.asarray(fit.f_test([0, 1, 0]).pvalue)[0], np.asarray(fit.pvalue)[0, 1]
    )
    np.testing.assert_allclose(
        fit.predict_interval(sharded[0]).mean(-1), np.einsum("bnp,bp->bn", X, fit.coef)
    )
    assert traffic(jaxlm.fit, *sharded) == []


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("missing", ["propagate", "drop"])
def test_sharded_responses_stay_where_they_are(kind, missing):
    X, Y = problem(q=40)
    (sharded,) = put(mesh_of(kind), P(None, "a"), Y)

    fit = jaxlm.fit(X, sharded, missing=missing)

    assert_matches(fit, textbook(X, Y[:, 33]), 33)
    assert fit.pvalue.sharding.is_equivalent_to(NamedSharding(mesh_of(kind), P("a")), 2)
    assert traffic(partial(jaxlm.fit, missing=missing), X, sharded) == []


@pytest.mark.parametrize("kind", KINDS)
def test_sharded_rows(kind):
    X, y = problem(n=400)
    weights = np.random.default_rng(0).uniform(1, 5, 400)
    weights[:100], X[:100], X[100:, 1] = 0, np.nan, X[100:, 1] + 1e9
    mesh = mesh_of(kind)

    fit = jaxlm.fit(*put(mesh, P("a"), X, y), weights=weights)

    root = np.sqrt(weights[100:])
    expected = textbook(X[100:] - [0, 1e9, 0], y[100:], weights[100:])
    np.testing.assert_allclose(fit.pvalue[1:], expected.pvalue[1:], rtol=1e-9)
    np.testing.assert_allclose(
        [fit.nobs, fit.aic, fit.r_squared], [300, expected.aic, expected.r_squared]
    )
    assert "297 degrees of freedom" in fit.summary()
    X[100:, 1] -= 1e9
    X[:, 2] = X[:, 1] + 1e-7 * X[:, 2]
    hard = jaxlm.fit(*put(mesh, P("a"), X, y), weights=weights)
    np.testing.assert_allclose(
        hard.coef, exact(X[100:] * root[:, None], y[100:] * root)[0], rtol=1e-6
    )


@pytest.mark.parametrize(("cov", "q"), [("HC3", None), (None, None), (None, 9), ("HC1", 2)])
def test_axis_name_with_gradients_gathers_no_rows(cov, q):
    X, y = problem(n=4000, q=q)
    weights, mesh = np.linspace(1, 2, 4000), mesh_of()

    def fit(X, y, weights, **options):
        return jaxlm.fit(X, y, weights=weights, cov=cov, **options)

    split = jax.shard_map(
        partial(fit, axis_name="a"), mesh=mesh, in_specs=P("a"), out_specs=P()
    )

    def loss(fit, data):
        result = fit(*data)
        return result.tvalue.sum() + result.r_squared.sum() + result.loglik.sum()

    sharded = put(mesh, P("a"), X, y, weights)
    ours, alone = (jax.jit(jax.value_and_grad(partial(loss, f))) for f in (split, fit))
    with jax.set_mesh(mesh):
        actual, moved = ours(sharded), traffic(ours, sharded)

    for a, b in zip(*map(jax.tree.leaves, (actual, alone((X, y, weights)))), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-10)
    assert {name for name, _ in moved} <= {"all-reduce", "all-reduce-start", "all-gather"}
    assert 0 < max(size for _, size in moved) < 200


@pytest.mark.parametrize("kind", KINDS)
def test_transformations_of_a_call_on_sharded_arrays(kind):
    X, y = problem((8,), n=32)
    mesh = mesh_of(kind)

    def loss(X, y):
        return jaxlm.fit(X, y, cov="HC1").tvalue.sum()

    expected = jax.grad(loss)(X, y)
    for spec in (P("a"), P(None, "a")):
        sharded = put(mesh, spec, X, y)
        with jax.set_mesh(mesh):
            np.testing.assert_allclose(jax.grad(loss)(*sharded), expected, atol=1e-10)
            np.testing.assert_allclose(
                jax.vmap(jax.grad(loss))(*sharded), expected, atol=1e-10
            )


def test_datasets_and_rows_on_two_axes():
    X, y = problem((6,), n=40)
    X[1, 3, 2], X[1, :, 2] = 0, np.arange(40) == 33  # A row of leverage 1.

    fit = jaxlm.fit(*put(mesh_of(shape=(2, 2)), P("a", "b"), X, y), cov="HC2")

    np.testing.assert_allclose(fit.pvalue, jaxlm.fit(X, y, cov="HC2").pvalue, rtol=1e-9)
    assert np.isnan(fit.pvalue).sum() == 1


def test_everything_runs_inside_a_shard_map_over_datasets():
    X, Y = problem((8,), q=6)

    def results(X, Y):
        fit, y = jaxlm.fit(X, Y), Y[..., 0]
        return (
            jaxlm.moderate(fit).conf_int(),
            fit.constrain([0, 1, 1]).f_test([1, 0, 0]).pvalue,
            fit.min_norm_coef,
            jaxlm.fit(X, y, clusters=np.arange(30) % 7).pvalue,
            jaxlm.influence(X, y).studentized,
            jaxlm.scan(X, y, Y[..., 1:]).pvalue,
            jaxlm.permutation_test(jax.random.key(0), X, Y, [0, 1, 0], draws=9).pvalue,
            jaxlm.fit_nonlinear(lambda b, X: X @ b**3, np.ones(3), X, y).coef,
        )

    mesh = mesh_of()
    split = jax.jit(jax.shard_map(results, mesh=mesh, in_specs=P("a"), out_specs=P("a")))

    for a, b in zip(split(*put(mesh, P("a"), X, Y)), results(X, Y), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_other_functions_take_sharded_arrays(kind):
    X, Y = problem(n=32, q=8)
    clusters = np.arange(32) % 7

    def results(X, Y):
        return (
            jaxlm.fit(X, Y, clusters=clusters).pvalue,
            jaxlm.fit(jaxlm.add_intercept(X), Y).pvalue,
            jaxlm.influence(X, Y).leverage,
            jaxlm.scan(X, Y, Y * Y).pvalue,
            jaxlm.permutation_test(jax.random.key(0), X, Y, [0, 1, 0], draws=9).pvalue,
            jaxlm.log_likelihood(np.ones(3), 1.0, X, Y.sum(1)),
        )

    for a, b in zip(results(*put(mesh_of(kind), P("a"), X, Y)), results(X, Y), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-8)


def test_refusals():
    X, y = problem()
    with pytest.raises(ValueError, match="need no `axis_name`"):
        jaxlm.fit(X, y, axis_name="a")
    with pytest.raises(ValueError, match="cannot go with"):
        jaxlm.fit(X, y, axis_name="a", clusters=np.arange(30))
    with pytest.raises(ValueError, match=r"holds -1.0 at \[7\]"):
        jaxlm.fit(X[:8], y[:8], weights=put(mesh_of(), P("a"), 6 - np.arange(8.0))[0])

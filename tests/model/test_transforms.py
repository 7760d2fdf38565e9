import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import assert_matches, problem, textbook

import jaxlm

pytestmark = pytest.mark.usefixtures("x64")


def weighted(X, y, weights):
    return jaxlm.fit(X, y, weights=weights)


@pytest.mark.parametrize(
    "axes", [(0, 0, 0), (None, 0, None), (0, None, None), (None, None, 0)]
)
def test_vmap_over_any_argument(axes):
    X, y = problem((6,))
    args = X, y, np.random.default_rng(0).uniform(size=y.shape)
    args = [a if axis == 0 else a[0] for a, axis in zip(args, axes, strict=True)]

    fit = jax.vmap(weighted, axes)(*args)

    own = [a[4] if axis == 0 else a for a, axis in zip(args, axes, strict=True)]
    assert_matches(fit, textbook(*own), 4)
    assert fit.predict(X).shape == y.shape


def test_nested_vmap_with_many_responses_and_an_aliased_member():
    X, Y = problem((2, 3), q=2)
    X[1, 0, :, 2] = 2 * X[1, 0, :, 1]

    def table(X, Y):
        fit = jaxlm.fit(X, Y)
        return fit.pvalue, fit.predict(X), fit.conf_int(), fit[1].rank

    nested = jax.jit(jax.vmap(jax.vmap(table, (None, 0))))(X[:, 0], Y)

    batched = jaxlm.fit(np.broadcast_to(X[:, :1], X.shape), Y)
    expected = (
        batched.pvalue,
        batched.predict(X[:, :1]),
        batched.conf_int(),
        batched.rank[..., 1],
    )
    assert nested[3].tolist() == [[3, 3, 3], [2, 2, 2]]
    for a, b in zip(nested, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9)


def test_traced_gaps_and_negative_weights():
    X, Y = problem((2,), q=2)
    Y[0, :4, 1] = np.nan
    weights = np.ones((2, 30))
    weights[1, 7] = -0.01

    fit = jax.jit(lambda X, Y, w: jaxlm.fit(X, Y, weights=w, missing="drop"))(X, Y, weights)

    assert_matches(fit, textbook(X[0], Y[0, :, 0]), (0, 0))
    assert_matches(fit, textbook(X[0, 4:], Y[0, 4:, 1]), (0, 1))
    assert np.isnan(fit.coef[1]).all()


def test_a_traced_index_and_level():
    fit = jaxlm.fit(*problem((3,)))

    bounds = jax.jit(lambda i, level: fit[i].conf_int(level))(2, 0.8)

    np.testing.assert_allclose(bounds, fit.conf_int(0.8)[2], rtol=1e-12)


def test_a_statistic_read_under_jit_does_not_leak():
    X, y = problem((3,))
    fit = jaxlm.fit(X, y)

    jax.jit(lambda: fit.sigma)()

    np.testing.assert_allclose(fit.sigma[0], textbook(X[0], y[0]).sigma)


def test_a_second_call_compiles_nothing(caplog):
    jaxlm.fit(*problem((3,))).conf_int(0.9)

    with jax.log_compiles():
        jaxlm.fit(*problem((3,), seed=1)).conf_int(0.8)

    assert not caplog.records


def test_summary_explains_that_it_is_eager():
    with pytest.raises(TypeError, match="outside"):
        jax.eval_shape(lambda X: jaxlm.fit(X, jnp.ones(30)).summary(), problem()[0])

import functools
import itertools

import jax
import numpy as np
import pytest
from references import problem

import jaxlm
from jaxlm._many import shuffling

KEY = jax.random.key(0)


def enumerated(X, Y, c, flips):
    """Freedman and Lane's p-values from every rearrangement, by refitting."""
    n, inverse = len(X), np.linalg.pinv(X)
    null = X @ np.linalg.svd(np.array([c]))[2][1:].T
    fitted = null @ np.linalg.lstsq(null, Y)[0]
    if flips:
        moved = np.array(list(itertools.product([1, -1], repeat=n)))[..., None] * (
            Y - fitted
        )
    else:
        moved = (Y - fitted)[list(itertools.permutations(range(n)))]
    Ys = fitted + moved
    t = abs(c @ inverse @ Ys) / np.linalg.norm(Ys - X @ inverse @ Ys, axis=1)
    least = t[0] * (1 - 1e-9)
    return (t >= least).mean(0), (t.max(1, keepdims=True) >= least).mean(0)


@pytest.mark.parametrize(
    ("cells", "c", "flips"),
    [
        (False, [0, 1, 0], False),
        (False, [1, 0, 0], True),
        (True, [1, -1, 0], False),
        (True, [0, 1, 0], True),
    ],
)
def test_matches_every_rearrangement(cells, c, flips):
    X, Y = problem(n=7, q=3)
    X[:, 1] = [0, 0, 0, 1, 1, 1, 1]
    X[:, 0] -= cells * X[:, 1]

    test = jaxlm.permutation_test(KEY, X, Y, c, draws=49_999)

    np.testing.assert_allclose(
        (test.pvalue, test.fwer_pvalue), enumerated(X, Y, c, flips), atol=0.008
    )
    np.testing.assert_allclose(test.statistic, jaxlm.fit(X, Y).t_test(c).statistic)


def test_a_bad_response_changes_no_other():
    X, Y = problem(n=7, q=3)
    clean = jaxlm.permutation_test(KEY, X, Y[:, [0, 0, 0]], [0, 1, 0], draws=49_999)
    Y[0, 1], Y[:, 2] = np.nan, 4

    test = jaxlm.permutation_test(KEY, X, Y, [0, 1, 0], draws=49_999)

    np.testing.assert_array_equal(test.pvalue, [clean.pvalue[0], np.nan, np.nan])
    np.testing.assert_array_equal(test.fwer_pvalue, [clean.pvalue[0], np.nan, np.nan])


def test_family_wise_error_holds_under_a_strong_nuisance_effect(x64):
    rng = np.random.default_rng(0)
    nuisance = rng.normal(size=(2000, 24))
    X = np.stack(
        [np.ones_like(nuisance), nuisance, nuisance + rng.normal(size=nuisance.shape)], -1
    )
    Y = 50 * nuisance[..., None] + rng.standard_t(5, (2000, 24, 10))

    def one(key, X, Y):
        return jaxlm.permutation_test(key, X, Y, [0, 0, 1], draws=199)

    test = jax.vmap(one)(jax.random.split(KEY, 2000), X, Y)

    # Three standard errors of a share of 5%.
    assert (test.fwer_pvalue <= 0.05).any(1).mean() == pytest.approx(0.05, abs=0.015)
    assert (test.pvalue <= 0.05).mean() == pytest.approx(0.05, abs=0.006)


def test_the_draws_do_not_depend_on_the_blocks(x64):
    X, Y = problem(n=100, p=5, q=9001)
    c = np.eye(5)[1]

    bare = jaxlm.permutation_test(KEY, X, Y, c, draws=999)
    traced = jax.jit(lambda Y: jaxlm.permutation_test(KEY, X, Y, c, draws=999))(Y)

    np.testing.assert_array_equal(bare.fwer_pvalue, traced.fwer_pvalue)
    assert jaxlm.permutation_test(KEY, X, Y[:, -1], c, draws=999).pvalue == bare.pvalue[-1]


def test_a_response_gets_the_same_draws_alone_as_among_many():
    X, _ = problem()
    Y = np.random.default_rng(1).normal(size=(len(X), 4))

    among, alone = (
        jaxlm.permutation_test(KEY, X, responses, [0, 0, 1], draws=499).pvalue
        for responses in (Y, Y[:, 2])
    )

    assert alone == among[2]


def test_joint_tests_within_blocks_match_enumeration():
    y = np.array([1.0, 2.5, 4, 3, 3.5, 7, 2, 1, 5.5])
    level, subject = np.tile(np.arange(3), 3), np.repeat(np.arange(3), 3)
    X = np.c_[subject[:, None] == np.arange(3), level == 1, level == 2]
    orders = np.array([*itertools.product(itertools.permutations(range(3)), repeat=3)])
    every = y[(orders + 3 * np.arange(3)[:, None]).reshape(-1, 9)].T
    rss = [np.linalg.lstsq(design * 1.0, every)[1] for design in (X[:, :3], X)]
    f = (rss[0] - rss[1]) / 2 / (rss[1] / 4)

    test = jaxlm.permutation_test(jax.random.key(1), X, y, np.eye(5)[3:], blocks=subject)

    np.testing.assert_allclose(test.statistic, f[0])
    np.testing.assert_allclose(test.pvalue, (f >= f[0] * (1 - 1e-9)).mean(), atol=0.008)
    assert (abs(test.null_max[:, None] - f).min(1) < 1e-8).all()
    assert test.pvalue == (1 + (test.null_max >= f[0] * (1 - 1e-9)).sum()) / 10_000
    with pytest.raises(ValueError, match="signs are flipped"):
        jaxlm.permutation_test(jax.random.key(1), np.ones((9, 1)), y, [1], blocks=subject)


def test_blocks_keep_the_error_rate_where_their_variances_differ():
    rng, site = np.random.default_rng(0), np.arange(40) < 10
    treated = np.where(site, np.arange(40) % 2, np.arange(40) % 15 == 0)
    Y = rng.normal(size=(40, 2000)) * np.where(site, 10, 1)[:, None]
    X = np.c_[np.ones(40), site, treated]

    test = jaxlm.permutation_test(
        jax.random.key(0), X, Y, [0, 0, 1], draws=199, blocks=site
    )

    assert 0.03 < (test.pvalue <= 0.05).mean() < 0.07


def test_stored_values_keep_their_ties():
    steps = np.array([1, 0, 2, 0, 1, 3, 2, 2, 1, 3])
    X, key = jaxlm.add_intercept(np.arange(10) < 5), jax.random.key(0)

    exact, rounded = (
        jaxlm.permutation_test(key, X, y, [0, 1]) for y in (steps, 998.7 + steps / 10)
    )

    assert rounded.pvalue == exact.pvalue


def test_every_device_draws_the_same_permutations():
    keys = jax.random.split(jax.random.key(0), 50)
    blocks = shuffling.Blocks.of(jax.numpy.arange(37) % 3)

    for within in (None, blocks):
        in_turn, at_once = (
            jax.jit(
                jax.vmap(
                    functools.partial(shuffling.shuffle, n=37, blocks=within, in_turn=flag)
                )
            )(keys)
            for flag in (True, False)
        )
        np.testing.assert_array_equal(in_turn, at_once)
    assert (in_turn % 3 == np.arange(37) % 3).all()

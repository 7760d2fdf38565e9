import jax
import numpy as np
import pytest
import scipy.stats
from references import exact, problem, textbook

import jaxlm

FIELDS = ("coef", "stderr", "tvalue", "pvalue")


@pytest.fixture
def data():
    X, Y = problem(q=4)
    return X, Y, np.random.default_rng(1).binomial(2, 0.4, (30, 6)).astype(float)


def expected(X, Y, G):
    fits = [[textbook(np.c_[X, g], y) for g in G.T] for y in Y.T]
    return {
        f: np.array([[getattr(fit, f)[-1] for fit in row] for row in fits]) for f in FIELDS
    }


def test_each_pair_is_its_own_fit(data):
    result = jaxlm.scan(*data)

    for field, values in expected(*data).items():
        np.testing.assert_allclose(getattr(result, field), values, rtol=1e-10)


@pytest.mark.parametrize(
    "kind",
    ["near perfect", "timestamps", "large means", "no constant", "cell means", "tiny"],
)
def test_hard_pairs_match_high_precision(data, kind):
    X, Y, G = data
    if kind == "near perfect":
        Y[:, 1] = 3 * G[:, 2] + X[:, 1] + 1e-6 * Y[:, 1]
    elif kind == "timestamps":
        X[:, 1] = 1.7e9 + 10 * X[:, 1]
    elif kind == "large means":
        Y, G = Y + 1e10, G + 1e11
    elif kind == "cell means":
        X[:, :2], Y = np.eye(2)[np.arange(30) % 2], Y + 1e11
    elif kind == "no constant":
        X[:, 0], Y, G = np.arange(30), Y + 1e4, G + 1e4
    else:
        Y, G = Y * 1e-200, G * 1e-180
    coef, stderr = exact(
        np.c_[X, G[:, 2] / G[:, 2].max()] if kind == "tiny" else np.c_[X, G[:, 2]], Y[:, 1]
    )

    result = jaxlm.scan(X, Y, G)

    assert result.tvalue[1, 2] == pytest.approx(coef[-1] / stderr[-1], rel=1e-8)


def test_degenerate_pairs_change_nothing_else(data):
    X, Y, G = data
    clean = expected(X, Y[:, :1], G[:, :2])
    G[:, 2], G[:, 3], G[0, 4], G[:, 5] = 0.1, X @ [0.3, 1.7, -2], np.nan, 0
    Y[:, 1], Y[3, 2], Y[:, 3] = 0.7, np.inf, 2 * G[:, 1] - X[:, 2]

    result = jaxlm.scan(X, Y, G)

    np.testing.assert_allclose(result.pvalue[:1, :2], clean["pvalue"], rtol=1e-10)
    assert np.isnan(result.pvalue[:, 2:]).all()
    assert np.isnan(result.pvalue[1:3]).all()
    np.testing.assert_array_equal(result.coef[0, 2:], [0, 0, np.nan, 0])
    assert (result.stderr[3, 1], result.pvalue[3, 1]) == (0, 0)


def test_scan_under_transformations(data, x64):
    X, Y, G = data
    reference = expected(*data)["tvalue"]
    batch = [np.stack([a, a[::-1]]) for a in data]

    np.testing.assert_allclose(jaxlm.scan(*batch).tvalue[1], reference, rtol=1e-9)
    each = jax.jit(jax.vmap(lambda y: jaxlm.scan(X, y, G), 1))(Y)
    np.testing.assert_allclose(each.tvalue, reference, rtol=1e-9)
    G[:, 0], G[0, 1] = 1, np.nan
    steps = [np.random.default_rng(2).normal(size=a.shape) * 1e-6 for a in data]
    gradient = jax.grad(lambda a: jaxlm.scan(*a).log_pvalue[1, 2])((X, Y, G))
    ends = [[a + s * d for a, d in zip(data, steps, strict=True)] for s in (1, -1)]
    up, down = (np.log(textbook(np.c_[X, G[:, 2]], Y[:, 1]).pvalue[-1]) for X, Y, G in ends)
    assert sum(map(np.vdot, gradient, steps)) == pytest.approx((up - down) / 2, rel=1e-6)


@pytest.mark.parametrize("limit", [1e-4, 0.05, 1])
def test_hits_from_a_memory_map(tmp_path, limit):
    rng = np.random.default_rng(3)
    X, Y = problem(q=1100)
    G = np.memmap(tmp_path / "G", np.int8, "w+", shape=(30, 1050))
    G[:] = rng.binomial(2, 0.4, G.shape)
    G[:, 7], Y[:, 1099], Y[0, 5] = 1, G[:, 1049] + 1e-3 * Y[:, 0], np.nan
    y, g = (a - X @ np.linalg.pinv(X) @ a for a in (Y, np.delete(G, 7, 1)))
    r = np.insert(
        (y / np.linalg.norm(y, axis=0)).T @ (g / np.linalg.norm(g, axis=0)), 7, np.nan, 1
    )
    pvalue = 2 * scipy.stats.t.sf(abs(r) * np.sqrt(26 / (1 - r * r)), 26)

    hits = jaxlm.scan_hits(X, Y, G, max_pvalue=limit)

    np.testing.assert_array_equal(
        (hits.response, hits.candidate), np.nonzero(pvalue <= limit)
    )
    np.testing.assert_allclose(hits.pvalue, pvalue[pvalue <= limit], rtol=1e-7)


@pytest.mark.parametrize(
    ("shift", "scale"), [(0, 1), (1e9, 1), (0, 1e-22), (0, 1e-60), (0, 1e19), (0, 1e60)]
)
def test_a_hit_exactly_at_the_limit_survives_the_screen(data, shift, scale):
    X, Y, G = data
    G = G * scale + shift
    every = jaxlm.scan_hits(X, Y, G, max_pvalue=1).pvalue

    assert len(every) == 24
    for count, limit in enumerate(np.sort(every), 1):
        assert len(jaxlm.scan_hits(X, Y, G, max_pvalue=limit)) == count
    assert len(jaxlm.scan_hits(X, Y, G, max_pvalue=1e-300)) == 0


def test_a_second_call_compiles_nothing(data, caplog):
    def work():
        return jaxlm.scan(*data).pvalue, jaxlm.scan_hits(*data, max_pvalue=0.5)

    work()
    with jax.log_compiles():
        work()

    assert caplog.text == ""


def test_refusals(data):
    X, Y, G = data
    with pytest.raises(ValueError, match="transposed"):
        jaxlm.scan(X, Y, G.T)
    with pytest.raises(ValueError, match="from 0 to 1"):
        jaxlm.scan_hits(X, Y, G, max_pvalue=5)
    with pytest.raises(TypeError, match="use `scan`"):
        jax.jit(lambda Y: jaxlm.scan_hits(X, Y, G, max_pvalue=1))(Y)


@pytest.mark.parametrize(("dtype", "rtol"), [("f8", 1e-9), ("f4", 2e-3)])
@pytest.mark.parametrize("degree", [1, 3])
def test_a_large_scan_agrees_with_its_fits_for_any_candidate(dtype, rtol, degree):
    rng = np.random.default_rng(3)
    X = np.vander(rng.uniform(1, 3, 400), degree + 1, True).astype(dtype)
    Y, G = (rng.normal(size=(400, k)).astype(dtype) for k in (2, 60))
    G[:, :6] += np.array([1, 3, 9, 30, 300, 1000], dtype)
    G[:, 6], G[:, 7], G[0, 8], G[:, 9] = X[:, 1], 0, np.nan, Y[:, 0] + G[:, 9] / 100
    G[:, 10:12] *= np.finfo(dtype).max ** np.array([0.6, -0.6], dtype)

    result = jaxlm.scan(X, Y, G)

    designs = np.dstack([np.broadcast_to(X, (60, *X.shape)), G.T]).astype(float)
    fits = jaxlm.fit(designs, np.broadcast_to(Y, (60, 400, 2)).astype(float))
    np.testing.assert_allclose(result.stderr, fits.stderr[..., -1].T, rtol)
    np.testing.assert_allclose(result.tvalue, fits.tvalue[..., -1].T, rtol, rtol)

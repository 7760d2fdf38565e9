"""Seeded random problems. Shapes are few, as each is compiled; the values vary widely."""

import gc
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from references import problem

import jaxlm

SEEDS = range(25)
FIELDS = ("coef", "stderr", "pvalue", "r_squared", "loglik", "rank", "nobs")
LAYOUTS = [
    np.asfortranarray,
    lambda a: np.repeat(a, 2, 0)[::2],
    lambda a: a[::-1].copy()[::-1],
]


def draw(seed, n=30, p=3):
    """Columns of any scale and mean, some dependent; any noise; weights, some of them 0."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.choice([0, 1, 300], p)
    X[:, :1] = rng.choice([1, -2.5]) if seed % 3 else X[:, :1]
    if p > 2 and seed % 4 == 0:
        X[:, -1] = X[:, 0] + rng.choice([0, 2]) * X[:, 1]
    y = X @ rng.normal(size=p) + rng.normal(size=n) * rng.choice([10, 1, 1e-2])
    weights = rng.uniform(0.1, 10, n) * (rng.random(n) < rng.choice([1, 0.8]))
    return X * 10.0 ** rng.integers(-60, 60, p), y * 10.0 ** rng.integers(-60, 60), weights


def fit(X, y, weights):
    return jaxlm.fit(X, y, weights=weights)


def assert_alike(a, b, fields=FIELDS, rtol=1e-6):
    for name in fields:
        np.testing.assert_allclose(getattr(a, name), getattr(b, name), rtol, err_msg=name)


@pytest.mark.parametrize("seed", SEEDS)
def test_what_should_not_matter_does_not(seed):
    X, y, weights = data = draw(seed)
    rng, reference = np.random.default_rng(seed), fit(*data)
    order, units = rng.permutation(30), 10.0 ** rng.uniform(-30, 30, 3)
    absent = weights == 0

    assert_alike(fit(*(a[order] for a in data)), reference)
    assert_alike(fit(*map(LAYOUTS[seed % 3], data)), reference, rtol=0)
    assert_alike(fit(X * units, y, weights * 1e20), reference, FIELDS[2:])
    spoilt = np.where(absent[:, None], np.inf, X), np.where(absent, np.nan, y)
    assert_alike(fit(*spoilt, weights), reference)


@pytest.mark.parametrize(("n", "p"), [(30, 3), (0, 3), (1, 3), (2, 5), (9, 0), (70, 40)])
def test_every_way_to_fit_agrees(n, p, x64):
    X, y, weights = data = [
        np.stack(a) for a in zip(*(draw(s, n, p) for s in SEEDS), strict=True)
    ]
    labels = np.repeat(SEEDS, n)
    flat = X.reshape(len(labels), p), y.ravel()

    batches = [fit(*data), jax.vmap(fit)(*data)]
    batches.append(fit(X, np.repeat(y[..., None], 45, -1), weights)[:, -1])
    if n:
        batches.append(jaxlm.fit_groups(*flat, labels, weights=weights.ravel())[1])

    for i in SEEDS:
        alone = fit(X[i], y[i], weights[i])
        streamed = jaxlm.fit_chunks([(X[i], y[i], weights[i])])
        for other in (streamed, *(batch[i] for batch in batches)):
            assert_alike(other, alone)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int64", ">f8", "float16", "longdouble"]
)
def test_any_type_gives_the_fit_of_its_values(dtype):
    X, y = problem()
    X = (np.abs(X * 3).round() % (2 if dtype == "bool" else 99)).astype(dtype)

    assert_alike(jaxlm.fit(X, y), jaxlm.fit(X.astype(float), y), rtol=0)


def test_results_cannot_be_changed_in_place():
    X, y = problem()
    for result in (jaxlm.fit(X, y), jaxlm.fit_chunks([(X, y)])):
        with pytest.raises(ValueError, match="read-only"):
            result.coef[0] = 0


def test_threads_get_their_own_answers_and_leave_the_settings_alone():
    expected = [fit(*draw(seed)).pvalue for seed in SEEDS]

    def work(seed):
        before = jax.config.jax_enable_x64
        return fit(*draw(seed)).pvalue, before or jax.config.jax_enable_x64

    with ThreadPoolExecutor(8) as pool:
        results, settings = zip(*pool.map(work, [*SEEDS] * 20), strict=True)

    np.testing.assert_array_equal(results, expected * 20)
    assert not any(settings)


def test_thousands_of_calls_keep_no_memory():
    X, y = problem()

    def work(count):
        for i in range(count):
            jaxlm.fit(X, y + i).t_test([0, 1, i])
            if i % 20 == 0:
                jaxlm.lm(f"y ~ x + I(x^2 + {i % 40})", {"y": y, "x": X[:, 1]}).tidy()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(jax.live_arrays())

    work(40)
    tracemalloc.start()
    before, after = work(200), work(2000)
    tracemalloc.stop()

    assert after[0] - before[0] < 100_000
    assert after[1] <= before[1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_fits_on_numpy_and_refuses_to_hang():
    program = """
import os, jaxlm, numpy as np
X = np.random.rand(5000, 40, 3)
jaxlm.fit(X, X[..., 0]), jaxlm.score([0, 0, 0], 1, X[0], X[0, :, 0])
if not os.fork():
    print(jaxlm.fit(X, X[..., 0]).rank[0], flush=True)
    try:
        jaxlm.score([0, 0, 0], 1, X[1], X[1, :, 0])
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=60
    )

    assert run.stdout.startswith("3\nThis process is a fork")

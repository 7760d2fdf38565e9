"""Many responses, scans, permutations and groups. NumPy in and out."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.special

import jaxlm
from benchmarks.contenders import Job
from benchmarks.problems import Shape
from benchmarks.timing import installed, race, versus

Rows = Iterator[dict[str, str]]

_LIMMA = """
read <- function(name, rows) matrix(readBin(name, "double", 1e8), rows)
X <- t(read("X", {p})); Y <- read("Y", {q}); W <- if (file.exists("W")) read("W", {q})
cat(min(replicate(3, system.time(limma::lmFit(Y, X, weights = W))[["elapsed"]])))
"""


def _data(n: int, p: int, q: int, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = jaxlm.add_intercept(rng.normal(size=(n, p - 1)))
    return np.asarray(X, dtype), rng.normal(8, 1, (n, q)).astype(dtype)


def _table(result: Any) -> list[np.ndarray]:
    return [np.asarray(getattr(result, f)) for f in ("coef", "stderr", "tvalue", "pvalue")]


def responses(_: list[Shape], dtype: str) -> Rows:
    """The full table for 50,000 responses on one design of 128 by 6."""
    X, Y = _data(128, 6, 50_000, dtype)
    rng = np.random.default_rng(1)
    gaps = np.where(rng.random(Y.shape) < 0.05, np.nan, Y)
    weights = rng.uniform(0.5, 2, Y.shape).astype(dtype)

    def by_hand() -> np.ndarray:
        Q, R = np.linalg.qr(X)
        inverse, effects = np.linalg.inv(R), Q.T @ Y
        residuals, df = Y - Q @ effects, len(X) - len(R)
        sigma = np.sqrt(np.einsum("nq,nq->q", residuals, residuals) / df)
        t = inverse @ effects / np.outer(np.linalg.norm(inverse, axis=1), sigma)
        return 2 * scipy.special.stdtr(df, -np.abs(t.T))

    np.testing.assert_allclose(jaxlm.fit(X, Y).pvalue, by_hand(), atol=1e-3)
    for name, values, options in (
        ("complete", Y, {}),
        ("5% missing", gaps, {"missing": "drop"}),
        ("a weight for each value", Y, {"weights": weights}),
    ):
        fit = partial(jaxlm.fit, X, values, **options)
        jobs: dict[str, Job] = {"jaxlm": lambda fit=fit: _table(fit())}
        times = race(jobs | ({} if options else {"NumPy": by_hand}))
        yield {"data": name, **versus(times | _limma(X, values, options.get("weights")))}


def _limma(X: np.ndarray, Y: np.ndarray, weights: Any) -> dict[str, float]:
    """The time of `lmFit` as R measures it, if R has limma."""
    if not shutil.which("Rscript"):
        return {}
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"X": X, "Y": Y, "W": weights}.items():
            if values is not None:
                values.astype(float).tofile(Path(folder, name))
        command = ["Rscript", "-e", _LIMMA.format(p=X.shape[1], q=Y.shape[1])]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return {} if result.returncode else {"limma": float(result.stdout)}


def scans(_: list[Shape], dtype: str) -> Rows:
    """500 rows and 10 covariates, against the method of MatrixEQTL and tensorQTL."""
    for q, m, full in (
        (1_000, 10_000, True),
        (1_000, 10_000, False),
        (10_000, 100_000, False),
    ):
        job = "`scan`" if full else "`scan_hits` at 1e-5"
        yield {"job": job, "responses, candidates": f"{q}, {m}", **_scan(q, m, full, dtype)}


def _scan(q: int, m: int, full: bool, dtype: str) -> dict[str, str]:
    X, Y = _data(500, 10, q, dtype)
    G = np.random.default_rng(1).binomial(2, 0.3, (500, m)).astype(dtype)
    df, limit, panel = 500 - 11, 1e-5, 10_000_000 // q

    def correlations() -> Iterator[np.ndarray]:
        Q = np.linalg.qr(X)[0]

        def units(A: np.ndarray) -> np.ndarray:
            A = A - Q @ (Q.T @ A)
            return A / np.sqrt(np.einsum("nk,nk->k", A, A))

        left = units(Y).T
        return (left @ units(G[:, j : j + panel]) for j in range(0, m, panel))

    def by_hand() -> np.ndarray:
        least = np.sin(np.arctan(-scipy.special.stdtrit(df, limit / 2) / df**0.5))
        r = np.concatenate([r if full else r[np.abs(r) >= least] for r in correlations()])
        return 2 * scipy.special.stdtr(df, -np.abs(r) * np.sqrt(df / (1 - r * r)))

    def ours() -> np.ndarray:
        result = jaxlm.scan(X, Y, G) if full else jaxlm.scan_hits(X, Y, G, max_pvalue=limit)
        return np.asarray(result.pvalue)

    def product() -> None:
        for j in range(0, m, panel):
            np.matmul(Y.T, G[:, j : j + panel])

    np.testing.assert_allclose(ours().sum(), by_hand().sum(), rtol=1e-3)
    return versus(race({"jaxlm": ours, "NumPy": by_hand, "the bare product": product}))


def permutations(_: list[Shape], dtype: str) -> Rows:
    """999 draws for 20,000 responses on a design of 100 by 5."""
    X, Y = _data(100, 5, 20_000, dtype)
    test = partial(
        jaxlm.permutation_test, jax.random.key(0), X, Y, np.eye(5)[-1], draws=999
    )
    jobs: dict[str, Job] = {"jaxlm": lambda: np.asarray(test().fwer_pvalue)}
    if nilearn := installed("nilearn.mass_univariate"):
        arrays = X[:, -1:], Y, X[:, 1:-1]
        jobs["nilearn"] = partial(nilearn.permuted_ols, *arrays, n_perm=999, verbose=0)
    yield {"job": "`permutation_test`", **versus(race(jobs))}


def groups(_: list[Shape], dtype: str) -> Rows:
    """10,000 groups of 12 to 5,000 shuffled rows, a million in all, by 4 columns."""
    rng = np.random.default_rng(1)
    sizes = rng.lognormal(4, 1.1, 10_000).astype(int).clip(12, 5_000)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X, Y = _data(len(labels), 4, 1, dtype)
    columns = {"g": labels, "y": Y[:, 0], "a": X[:, 1], "b": X[:, 2], "c": X[:, 3]}
    calls: dict[str, Job] = {
        "`fit_groups`": lambda: _table(jaxlm.fit_groups(X, Y[:, 0], labels)[1])
    }
    peers: dict[str, Job] = {}
    if pds := installed("polars_ds"):
        frame = installed("polars").DataFrame(columns)
        report = pds.lin_reg_report("a", "b", "c", target="y", add_bias=True)
        peers["polars-ds"] = lambda: frame.group_by("g").agg(report)
        calls["`lm(by=).tidy()`"] = lambda: jaxlm.lm("y ~ a + b + c", frame, by="g").tidy()
    for name, call in calls.items():
        yield {"job": name, **versus(race({"jaxlm": call, **peers}))}

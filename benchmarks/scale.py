"""Streams, and how time grows with the data."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import jaxlm
from benchmarks import contenders, problems
from benchmarks.problems import Shape
from benchmarks.timing import race, seconds

_HELD, _CHUNK = 1_000_000, 100_000


def stream(_: list[Shape], dtype: str) -> Iterator[dict[str, str]]:
    """Rows of 16 columns, NumPy in, beside `fit` of a million. Needs Linux."""
    for kind, rows in (("normal", 10**7), ("normal", 10**8), ("close", 10**7)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield pool.submit(_stream, kind, rows, dtype).result()


def _stream(kind: str, rows: int, dtype: str) -> dict[str, str]:
    X, y = (a[0].astype(dtype, copy=False) for a in getattr(problems, kind)((1, _HELD, 16)))

    def streamed(rows: int = rows) -> np.ndarray:
        starts = (start % _HELD for start in range(0, rows, _CHUNK))
        chunks = ((X[i : i + _CHUNK], y[i : i + _CHUNK]) for i in starts)
        return np.asarray(jaxlm.fit_chunks(chunks).stderr)

    stderr = streamed(_HELD)
    time = min(seconds(streamed) for _ in range(3))
    # `getrusage` would count the parent's peak too.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3
    np.testing.assert_allclose(stderr, jaxlm.fit(X, y).stderr, rtol=1e-2)
    whole = race({"fit": lambda: np.asarray(jaxlm.fit(X, y).stderr)})["fit"]
    return {
        "data": f"`{kind}`",
        "rows": f"{rows:,}",
        "time": f"{1e3 * time:.0f}",
        "share of `fit`'s rate": f"{whole / _HELD / (time / rows):.0%}",
        "peak of the process, MB": f"{peak:.0f}",
    }


def growth(_: list[Shape], dtype: str) -> Iterator[dict[str, str]]:
    """Under `jit`, at some size and at ten times that."""
    rng = np.random.default_rng(0)
    shapes = {
        "rows": lambda k: ((200_000 * k, 16), (200_000 * k,)),
        "datasets": lambda k: ((2_000 * k, 100, 8), (2_000 * k, 100)),
        "responses": lambda k: ((128, 6), (128, 20_000 * k)),
    }
    for name, shape in shapes.items():
        arrays = {
            str(k): [rng.normal(size=s).astype(dtype) for s in shape(k)] for k in (1, 10)
        }
        small, large = race(
            {k: contenders.compiled(contenders.table, *a) for k, a in arrays.items()}
        ).values()
        yield {
            "ten times the": name,
            "time": f"{1e3 * small:.1f} to {1e3 * large:.0f}",
            "ratio": f"{large / small:.1f}",
        }

"""Time jaxlm beside its peers, and print the tables as Markdown."""

import argparse
import importlib.metadata
import importlib.util
import os
import platform
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks import (
    cold,
    contenders,
    dependent,
    formulas,
    inference,
    likelihood,
    many,
    outside,
    problems,
    research,
    scale,
)
from benchmarks.contenders import BARE, LIMITS, OURS, PEERS, Contender, compiled
from benchmarks.problems import Problem, Shape, label
from benchmarks.timing import race, seconds, show, versus

Row = dict[str, str]

_LIBRARIES = (
    "scipy",
    "statsmodels",
    "lineax",
    "nilearn",
    "polars_ds",
    "sklearn",
    "torch",
    "cupy",
)


def compare(
    make: Callable[[Shape], Problem],
    ours: dict[str, Contender],
    peers: dict[str, Contender],
    limits: dict[str, Contender],
    shapes: list[Shape],
    dtype: str,
) -> Iterator[Row]:
    """Milliseconds for each contender, and our speed over the fastest peer's."""
    ratios = []
    for shape in shapes:
        X, y = (a.astype(dtype) for a in make(shape))
        contenders.check(OURS["jaxlm"](X, y)(), X, y)
        times = race({name: c(X, y) for name, c in (ours | peers | limits).items()})
        times = {n: t / contenders.share_timed(n, len(X)) for n, t in times.items()}
        ratios.append(min(times[name] for name in peers) / times["jaxlm"])
        cells = {name: f"{1e3 * time:.{int(time < 0.1)}f}" for name, time in times.items()}
        if "one read" in times:
            cells["share of bandwidth"] = f"{times['one read'] / times['jaxlm']:.0%}"
        yield {"datasets, n, p": label(shape), "speed-up": f"{ratios[-1]:.1f}", **cells}
    mean = statistics.geometric_mean(ratios)
    yield {"datasets, n, p": "geometric mean", "speed-up": f"{mean:.1f}"}


def against_numba(shapes: list[Shape], dtype: str) -> Iterator[Row]:
    """A bare call on NumPy, beside the same under `jit` and normal equations in Numba."""
    for shape in shapes:
        X, y = (a.astype(dtype) for a in problems.normal(shape))
        jobs = {
            "jaxlm": partial(contenders.bare_table, X, y),
            "under jit": OURS["jaxlm"](X, y),
        }
        with outside.peer("numba", X, y) as peers:
            for job in peers.values():
                np.testing.assert_allclose(job(), jobs["jaxlm"]()[1], rtol=0.02)
            yield {"datasets, n, p": label(shape), **versus(race(jobs | peers))}


def options_cost(shapes: list[Shape], dtype: str) -> Iterator[Row]:
    """Weights and `missing="drop"`, as multiples of the plain fit's time."""
    for shape in shapes:
        X, y = (a.astype(dtype) for a in problems.normal(shape))
        weights = np.random.default_rng(1).uniform(0.5, 2, y.shape).astype(dtype)
        gaps = np.where(weights < 0.575, np.nan, y)
        jobs = {
            "plain": compiled(contenders.table, X, y),
            "weights": compiled(
                lambda X, y, w: contenders.table(X, y, weights=w), X, y, weights
            ),
            "5% missing": compiled(partial(contenders.table, missing="drop"), X, gaps),
        }
        times = race(jobs)
        plain = times.pop("plain")
        yield {
            "datasets, n, p": label(shape),
            **{k: f"{t / plain:.1f}" for k, t in times.items()},
        }


def costs(shapes: list[Shape], dtype: str) -> Iterator[Row]:
    """Seconds to trace and compile, and memory beyond the data."""
    for shape in shapes:
        jax.clear_caches()
        arguments = [jax.ShapeDtypeStruct(s, dtype) for s in (shape, shape[:-1])]
        traced = jax.jit(contenders.table)

        def build(traced: Any = traced, arguments: Any = arguments) -> Any:
            return traced.lower(*arguments).compile()

        time, memory = seconds(build), build().memory_analysis()
        extra = memory.temp_size_in_bytes + memory.output_size_in_bytes
        yield {
            "datasets, n, p": label(shape),
            "compile, s": f"{time:.1f}",
            "data, MB": f"{memory.argument_size_in_bytes / 1e6:.0f}",
            "extra, MB": f"{extra / 1e6:.0f}",
        }


def main() -> None:
    alone = {"jaxlm": OURS["jaxlm"]}
    rivals = {
        name: c for name, c in PEERS.items() if "qr" in name.lower() or "torch" in name
    }
    numpy = {name: c for name, c in BARE.items() if name != "jaxlm"}
    cases = {
        "headline": partial(compare, problems.normal, OURS, PEERS, LIMITS),
        "odd": partial(compare, problems.normal, alone, rivals, {}),
        "ordinary": partial(compare, problems.ordinary, alone, rivals, {}),
        "close": partial(compare, problems.close, alone, rivals, {}),
        "deficient": partial(compare, problems.deficient, alone, rivals, {}),
        "hard": partial(compare, problems.hard, alone, rivals, {}),
        "bare": partial(compare, problems.normal, {"jaxlm": BARE["jaxlm"]}, numpy, {}),
        "numba": against_numba,
        "options": options_cost,
        "costs": costs,
        "tests": inference.tests,
        "diagnostics": inference.diagnostics,
        "gradients": likelihood.gradients,
        "nonlinear": likelihood.nonlinear,
        "formulas": formulas.tables,
        "responses": many.responses,
        "scans": many.scans,
        "permutations": many.permutations,
        "groups": many.groups,
        "stream": scale.stream,
        "growth": scale.growth,
        "panels": dependent.panels,
        "series": dependent.series,
        "cold": cold.workloads,
        "research": research.tools,
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    dtypes = ["float64", "float32"]
    parser.add_argument("--dtypes", nargs="+", choices=dtypes, default=dtypes)
    parser.add_argument(
        "--shape",
        nargs=3,
        type=int,
        action="append",
        metavar=("DATASETS", "N", "P"),
        help="time this shape instead of the usual ones; may be repeated",
    )
    options = parser.parse_args()

    # JAX would take most of a GPU's memory before its peers start.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax.config.update("jax_enable_x64", True)
    print(
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, Python "
        f"{platform.python_version()}, jax {jax.__version__}, NumPy {np.__version__}. "
        "Times are in milliseconds."
    )
    found = [name for name in _LIBRARIES if importlib.util.find_spec(name)]
    known = importlib.metadata.packages_distributions()
    versions = [f"{name} {importlib.metadata.version(known[name][0])}" for name in found]
    print("Peers:", ", ".join([*versions, outside.versions()]))
    for dtype in options.dtypes:
        for case in options.cases:
            shapes = problems.ODD if case == "odd" else problems.HEADLINE
            shapes = list(map(tuple, options.shape or shapes))
            show(f"{case}, {dtype}", cases[case](shapes, dtype))


if __name__ == "__main__":
    main()

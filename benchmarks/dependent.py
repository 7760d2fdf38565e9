"""Fixed effects, rolling windows, HAC and AR(1)."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import jaxlm
from benchmarks import contenders, outside, problems
from benchmarks.contenders import Job
from benchmarks.problems import Shape
from benchmarks.timing import against_each, installed, race

_ROWS = 1_000_000
_LOOP_SAMPLE = 200
_FIXEST = """d <- data.frame(y, x, z, lapply(list(a = a, b = b, c = c), as.integer))
job <- function() fixest::feols({formula}, d, vcov = ~a, nthreads = parallel::detectCores())
"""


def panels(_: list[Shape], dtype: str) -> Iterator[dict[str, str]]:
    """A million rows, two predictors and clustered errors."""
    rng = np.random.default_rng(0)
    columns: dict[str, Any] = {
        name: rng.integers(levels, size=_ROWS)
        for name, levels in (("a", 20_000), ("b", 1000), ("c", 50))
    }
    x, z, noise = (
        rng.normal(size=(3, _ROWS)).astype(dtype)
        + np.sin(columns["a"])
        + np.cos(columns["b"])
    )
    columns |= {"x": x, "z": z, "y": x - z + noise}
    frame = installed("pandas").DataFrame(columns)
    for effects in ("a + b", "a + b + c"):
        formula = f"y ~ x + z | {effects}"
        jobs = {
            "jaxlm": lambda formula=formula: jaxlm.lm(formula, frame, clusters="a").tidy()[
                "stderr"
            ]
        }
        with outside.peer(
            "pyfixest", formula, frame.to_dict("list"), {"CRV1": "a"}
        ) as peers:
            for job in peers.values():
                np.testing.assert_allclose(job(), jobs["jaxlm"](), rtol=1e-4)
            times = race(jobs | peers)
        code = _FIXEST.format(formula=formula)
        times |= outside.r_seconds("fixest", code, **columns)
        yield from against_each(f"{effects.count('+') + 1} absorbed factors", times)


def series(_: list[Shape], dtype: str) -> Iterator[dict[str, str]]:
    X, y = (a[0].astype(dtype) for a in problems.normal((1, _ROWS, 4)))
    for window in (250, 20_000):
        jobs = {"jaxlm": lambda window=window: jaxlm.fit_rolling(X, y, window).coef}
        if tools := installed("polars_ds"):
            frame = installed("polars").DataFrame(
                {"y": y, **{f"x{j}": X[:, j] for j in range(4)}}
            )
            rolling = tools.rolling_lin_reg(
                *frame.columns[1:], target="y", window_size=window
            )
            jobs["polars-ds"] = partial(frame.select, rolling)
        yield from against_each(f"rolling window of {window:,}", race(jobs))
    yield from _errors(dtype)


def _errors(dtype: str) -> Iterator[dict[str, str]]:
    data: Any = [a.astype(dtype) for a in problems.normal((5000, 250, 4))]
    Xs, ys = data
    jobs: dict[str, Job] = {"jaxlm": partial(contenders.table, Xs, ys, cov="HAC", lags=5)}
    if statsmodels := installed("statsmodels.regression.linear_model"):
        options = {"cov_type": "HAC", "cov_kwds": {"maxlags": 5, "use_correction": True}}
        pairs = [*zip(ys[:_LOOP_SAMPLE], Xs, strict=False)]
        jobs["statsmodels"] = lambda: [
            statsmodels.OLS(*pair).fit(**options).bse for pair in pairs
        ]
    times = race(jobs)
    times = {
        name: time * (1 if name == "jaxlm" else len(ys) / _LOOP_SAMPLE)
        for name, time in times.items()
    }
    yield from against_each("HAC, 5,000 series", times)
    ar1 = partial(contenders.table, Xs, ys, correlation=jaxlm.AR1(0.5))
    yield from against_each(
        "AR(1), 5,000 series",
        race({"jaxlm": ar1, "the plain fit": partial(contenders.table, Xs, ys)}),
    )

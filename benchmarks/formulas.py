"""From a data frame to a coefficient table."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import jaxlm
from benchmarks import outside
from benchmarks.problems import Shape
from benchmarks.timing import installed, race, versus

_FORMULA = "y ~ x * g + z"


def tables(_: list[Shape], dtype: str) -> Iterator[dict[str, str]]:
    """A pandas frame, with text of five levels for `g`."""
    if not installed("formulaic"):
        return
    for n in (1_000, 1_000_000):
        yield {"rows": f"{n:,}", **_race(_frame(n, dtype))}


def _frame(n: int, dtype: str) -> Any:
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, n)).astype(dtype)
    g = rng.choice(["north", "south", "east", "west", "centre"], n)
    return installed("pandas").DataFrame({"y": x + z + noise, "x": x, "z": z, "g": g})


def _race(data: Any) -> dict[str, str]:
    jobs = {"jaxlm": lambda: jaxlm.lm(_FORMULA, data).tidy()["stderr"]}
    if statsmodels := installed("statsmodels.formula.api"):

        def table() -> Any:
            fit = statsmodels.ols(_FORMULA, data).fit()
            return fit.pvalues, fit.conf_int(), fit.bse

        jobs["statsmodels"] = lambda: table()[-1]
    with outside.peer("pyfixest", _FORMULA, data.to_dict("list")) as peers:
        jobs |= peers
        for job in jobs.values():
            np.testing.assert_allclose(np.sort(job()), np.sort(jobs["jaxlm"]()), rtol=1e-4)
        return versus(race(jobs))

"""The cost of tests, intervals and diagnostics."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import jaxlm
from benchmarks import problems
from benchmarks.contenders import Job, compiled
from benchmarks.problems import Shape
from benchmarks.timing import installed, race


def tests(shapes: list[Shape], dtype: str) -> Iterator[dict[str, str]]:
    """Each whole result under `jit`, beside the fit of the first shape."""
    X, y = (a.astype(dtype) for a in problems.normal(shapes[0]))
    rows = np.eye(X.shape[-1], dtype=dtype)[-2:]
    calls: dict[str, Callable[[jaxlm.Fit], Any]] = {
        "t_test()": lambda fit: fit.t_test(),
        "t_test(c)": lambda fit: fit.t_test(rows[0]),
        "z_test(sigma=1)": lambda fit: fit.z_test(sigma=1),
        "f_test()": lambda fit: fit.f_test(),
        "f_test(A)": lambda fit: fit.f_test(rows),
        "lr_test(A)": lambda fit: fit.lr_test(rows),
        "constrain(A)": lambda fit: fit.constrain(rows),
        "conf_int()": lambda fit: fit.conf_int(),
        "sigma_conf_int()": lambda fit: fit.sigma_conf_int(),
        "conf_region()": lambda fit: fit.conf_region(),
        "predict_interval(rows)": lambda fit: fit.predict_interval(rows),
    }
    fit = jaxlm.fit(X, y)
    jobs = {name: compiled(call, fit) for name, call in calls.items()}
    times = race({"fit": compiled(jaxlm.fit, X, y), **jobs})
    for name, time in times.items():
        share = f"{time / times['fit']:.2f}"
        yield {"call": f"`{name}`", "time": f"{1e3 * time:.1f}", "share of the fit": share}


def diagnostics(_: list[Shape], dtype: str) -> Iterator[dict[str, str]]:
    """NumPy in and out, fit included, on 500,000 rows by 12."""
    X, y = (a[0].astype(dtype) for a in problems.normal((1, 500_000, 12)))
    cases = {
        "HC3 errors": (
            lambda: np.asarray(jaxlm.fit(X, y, cov="HC3").stderr),
            lambda OLS: OLS(y, X).fit(cov_type="HC3").bse,
        ),
        "Cook's distances": (
            lambda: np.asarray(jaxlm.influence(X, y).cooks_distance),
            # Its `cooks_distance` would add a p-value for each row.
            lambda OLS: _cooks(OLS(y, X).fit().get_influence()),
        ),
    }
    for name, (ours, theirs) in cases.items():
        jobs: dict[str, Job] = {"jaxlm": ours}
        if module := installed("statsmodels.regression.linear_model"):
            jobs["statsmodels"] = partial(theirs, module.OLS)
            np.testing.assert_allclose(ours(), theirs(module.OLS), rtol=1e-3, atol=1e-9)
        times = race(jobs)
        ratio = times.get("statsmodels", np.nan) / times["jaxlm"]
        cells = {who: f"{1e3 * time:.0f}" for who, time in times.items()}
        yield {"job": name, "speed-up": f"{ratio:.1f}", **cells}


def _cooks(influence: Any) -> np.ndarray:
    h = influence.hat_matrix_diag
    return influence.resid_studentized_internal**2 * h / (1 - h) / influence.k_vars

"""Correct digits on NIST's linear problems: `python -m benchmarks.digits FILE`.

The JSON file maps each name to `x`, `y`, `degree`, `intercept` and the certified `coef`.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import jaxlm
from benchmarks.timing import installed, show


def _householder(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    R = np.linalg.qr(np.c_[X, y], mode="r")
    return np.linalg.solve(R[:-1, :-1], R[:-1, -1])


_METHODS = {
    "`fit`": lambda X, y: jaxlm.fit(X, y).coef,
    "`fit_chunks`": lambda X, y: jaxlm.fit_chunks([(X, y)]).coef,
    "NumPy QR": _householder,
    "NumPy `lstsq`": lambda X, y: np.linalg.lstsq(X, y)[0],
    "statsmodels": lambda X, y: installed("statsmodels.api").OLS(y, X).fit().params,
}


def rows(problems: dict[str, Any]) -> Iterator[dict[str, str]]:
    for name, case in problems.items():
        X, y, coef = (np.array(case[key], float) for key in ("x", "y", "coef"))
        if case["degree"]:
            X = np.vander(X[:, 0], case["degree"] + 1, increasing=True)[:, 1:]
        X = jaxlm.add_intercept(X) if case["intercept"] else X
        errors = {m: np.abs(fit(X, y) / coef - 1).max() for m, fit in _METHODS.items()}
        digits = {
            m: f"{abs(np.log10(np.clip(e, 1e-15, 1))):.1f}" for m, e in errors.items()
        }
        yield {"problem": name, **digits}


if __name__ == "__main__":
    show(
        "The fewest correct digits of a coefficient",
        rows(json.loads(Path(sys.argv[1]).read_bytes())),
    )

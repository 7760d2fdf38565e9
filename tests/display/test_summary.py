from pathlib import Path

import numpy as np
import pytest
from references import problem

import jaxlm

CASES = (
    (Path(__file__).parents[1] / "data/summaries.txt").read_text().split("\n=====\n")[:-1]
)


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_prints_as_r_does(case):
    *columns, expected = case.split("\n", 3)
    x1, x2, y = (np.array(column.split(), float) for column in columns)

    summary = jaxlm.fit(jaxlm.add_intercept(np.c_[x1, x2]), y).summary(
        ["(Intercept)", "x1", "x2"]
    )

    assert str(summary) == repr(summary) == expected


def test_a_batch_prints_an_overview_and_counts_its_problems():
    X, y = problem((1000,))
    X[:2, :, 2], y[5, 0] = 0, np.nan

    lines = jaxlm.fit(X, y).summary().splitlines()

    assert len(lines) < 15
    assert lines[0].startswith("1,000 fits of 3 coefficients")
    assert {"2 with aliased columns", "1 with NaN or infinity in the data"} <= set(lines)


def test_a_failed_fit_says_why():
    X, y = problem()
    y[0] = np.nan

    assert 'missing="drop"' in jaxlm.fit(X, y).summary()

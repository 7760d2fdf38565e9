import itertools
import json

import numpy as np
import pytest
from references import digits, exact, householder, shared

import jaxlm

NIST_DIGITS = {
    "Norris": (11.5, 12.5),
    "Pontius": (11, 11),
    "NoInt1": (14, 14),
    "NoInt2": (14, 14),
    "Filip": (7, 7),
    "Longley": (11.5, 12.5),
    "Wampler1": (8.5, 9),
    "Wampler2": (12, 13),
    "Wampler3": (8.5, 12.5),
    "Wampler4": (7, 12.5),
    "Wampler5": (5, 12.5),
}


@pytest.mark.parametrize("layout", ["alone", "batch", "responses"])
@pytest.mark.parametrize("name", NIST_DIGITS)
def test_nist(name, layout):
    case = json.loads(shared("nist_linear.json").read_text())[name]
    X, y = np.array(case["x"], float), np.array(case["y"], float)
    if case["degree"]:
        X = np.vander(X[:, 0], case["degree"] + 1, increasing=True)[:, 1:]
    X = jaxlm.add_intercept(X) if case["intercept"] else X
    rng = np.random.default_rng(0)

    if layout == "alone":
        fit = jaxlm.fit(X, y)
    elif layout == "batch":
        Xs, ys = rng.normal(size=(5, *X.shape)), rng.normal(size=(5, len(y)))
        Xs[2], ys[2] = X, y
        fit = jaxlm.fit(Xs, ys)[2]
    else:
        fit = jaxlm.fit(X, np.column_stack([rng.normal(size=(len(y), 20)), y]))[-1]

    assert digits(fit.coef, np.array(case["coef"], float)) >= NIST_DIGITS[name][0]
    assert digits(fit.stderr, np.array(case["stderr"], float)) >= NIST_DIGITS[name][1]
    assert digits(fit.r_squared, np.array(case["r_squared"], float)) >= 8


def conditioned(rng, n, p, condition, noise, intercept):
    left, right = (np.linalg.qr(rng.normal(size=s))[0] for s in [(n, p), (p, p)])
    X = left * np.geomspace(1, 1 / condition, p) @ right * np.sqrt(n)
    if intercept:
        X[:, 0] = 1
    return X, X @ rng.uniform(1, 2, p) + noise * rng.normal(size=n)


@pytest.mark.parametrize("responses", [1, 9])
@pytest.mark.parametrize(
    ("dtype", "worst", "enough"), [(np.float64, 9, 12), (np.float32, 3, 4.5)]
)
def test_is_within_a_digit_of_householder(dtype, worst, enough, responses):
    rng = np.random.default_rng(1)
    kinds = list(itertools.product(np.logspace(0, worst, 10), (1, 1e-3), (False, True)))
    cases = [[conditioned(rng, 40, 5, *kind) for _ in range(6)] for kind in kinds]
    X, y = (np.array([[c[i] for c in row] for row in cases], dtype) for i in range(2))

    fit = jaxlm.fit(X, np.repeat(y[..., None], responses, -1))[..., -1]

    # On a single problem, either method can be two digits better by luck.
    for i, kind in enumerate(kinds):
        peers = np.array(list(map(householder, X[i], y[i])))
        truth = np.array(list(map(exact, X[i], y[i])))
        for j, ours in enumerate((fit.coef[i], fit.stderr[i])):
            scores = [
                np.mean(list(map(digits, a, truth[:, j]))) for a in (ours, peers[:, j])
            ]
            assert scores[0] >= min(scores[1] - 1, enough + 0.5), kind


def test_float32_does_not_lose_digits_to_a_long_sum():
    rng = np.random.default_rng(2)
    X = jaxlm.add_intercept(rng.uniform(20, 80, (1_000_003, 3))).astype(np.float32)
    y = (X @ [5, 1, -2, 0.5] + rng.normal(size=len(X))).astype(np.float32)
    coef, stderr = householder(X.astype(float), y.astype(float))

    fit = jaxlm.fit(X, y)

    assert digits(fit.coef, coef) >= 4.5
    assert digits(fit.stderr, stderr) >= 5.5

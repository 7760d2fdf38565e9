"""Ridge, stepwise choice, moderation and the wild bootstrap."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxlm
from benchmarks import outside, problems
from benchmarks.contenders import compiled
from benchmarks.problems import Shape
from benchmarks.timing import against_each, installed, race

_PENALTIES = np.geomspace(0.01, 1000, 100)
_LOOP_SAMPLE = 20


def tools(_: list[Shape], dtype: str) -> Iterator[dict[str, str]]:
    yield from _ridge(dtype)
    yield from _bootstrap(dtype)
    yield from _step()
    X = problems.normal((1, 128, 6))[0][0]
    Y = np.random.default_rng(0).normal(size=(128, 50_000))
    fit = jaxlm.fit(X, Y)
    jobs = {
        "jaxlm": lambda: jaxlm.moderate(fit).sigma,
        "the fit before it": lambda: jaxlm.fit(X, Y).sigma,
    }
    yield from against_each("`moderate`, 50,000 responses", race(jobs))


def _path(X: Any, y: Any) -> Any:
    return jax.vmap(lambda penalty: jaxlm.ridge(X, y, penalty).loo_rss)(
        _PENALTIES.astype(X.dtype)
    )


def _ridge(dtype: str) -> Iterator[dict[str, str]]:
    if not (models := installed("sklearn.linear_model")):
        return

    def loop(X: np.ndarray, y: np.ndarray) -> list[float]:
        pairs = zip(X[:_LOOP_SAMPLE, :, 1:], y, strict=False)
        return [models.RidgeCV(_PENALTIES).fit(*pair).best_score_ for pair in pairs]

    for shape in ((1, 100_000, 50), (1000, 100, 10)):
        X, y = (a.astype(dtype) for a in problems.normal(shape))
        jobs = {"jaxlm": compiled(_path, X, y), "RidgeCV": partial(loop, X, y)}
        np.testing.assert_allclose(
            jobs["jaxlm"]()[:, 0].min() / shape[1], -jobs["RidgeCV"]()[0], 1e-3
        )
        times = race(jobs)
        times["RidgeCV"] *= max(len(X) / _LOOP_SAMPLE, 1)
        yield from against_each(f"`ridge`, 100 penalties on {problems.label(shape)}", times)


def _bootstrap(dtype: str) -> Iterator[dict[str, str]]:
    X, clusters = problems.normal((1, 2000, 5))[0][0].astype(dtype), np.arange(2000) // 40
    Y = np.random.default_rng(0).normal(size=(2000, 9999)).astype(dtype)

    def by_hand() -> np.ndarray:
        inverse = np.linalg.pinv(X)
        residuals = (Y - X @ (inverse @ Y)).reshape(50, 40, -1)
        sums = inverse.reshape(5, 50, 40).swapaxes(0, 1) @ residuals
        return np.sqrt((sums**2).sum(0).T * 50 / 49 * 1999 / 1995)

    jobs = {"jaxlm": lambda: jaxlm.fit(X, Y, clusters=clusters).stderr, "NumPy": by_hand}
    np.testing.assert_allclose(jobs["jaxlm"](), by_hand(), 1e-3)
    yield from against_each("clustered errors, 9,999 responses", race(jobs))


def _step() -> Iterator[dict[str, str]]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 50))
    y = X[:, :10].sum(1) + 10 * rng.normal(size=len(X))
    frame = {"y": y, **{f"X{j + 1}": X[:, j] for j in range(50)}}
    code = (
        "d <- data.frame(y, matrix(X, ncol = 50)); "
        "job <- function() step(lm(y ~ 1, d), reformulate(names(d)[-1]), trace = 0)"
    )
    scope = "~ " + " + ".join(list(frame)[1:])
    times = race({"jaxlm": lambda: jaxlm.step(jaxlm.lm("y ~ 1", frame), scope=scope)})
    yield from against_each(
        "`step`, 50 terms on 100,000 rows", times | outside.r_seconds("R", code, X=X, y=y)
    )

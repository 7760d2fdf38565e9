"""The cost of gradients and of nonlinear fits."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax import Array

import jaxlm
from benchmarks import contenders, problems
from benchmarks.contenders import compiled
from benchmarks.problems import Shape
from benchmarks.timing import race

_CURVES, _LOOP_SAMPLE = 10_000, 500


def gradients(shapes: list[Shape], dtype: str) -> Iterator[dict[str, str]]:
    """The gradient in `X` and `y` of the sum of squared coefficients."""

    def gradient(coef: Callable[[Array, Array], Array]) -> Callable[..., Any]:
        return jax.grad(lambda X, y: (coef(X, y) ** 2).sum(), (0, 1))

    peers = contenders.DIFFERENTIABLE
    for shape in shapes:
        X, y = (a.astype(dtype) for a in problems.normal(shape))
        functions = {
            "jaxlm": gradient(lambda X, y: jaxlm.fit(X, y).coef),
            **{name: gradient(jax.vmap(coef)) for name, coef in peers.items()},
            "forward": contenders.table,
        }
        times = race({name: compiled(f, X, y) for name, f in functions.items()})
        yield {
            "datasets, n, p": problems.label(shape),
            "speed-up": f"{min(times[name] for name in peers) / times['jaxlm']:.1f}",
            "over forward": f"{times['jaxlm'] / times['forward']:.1f}",
            **{name: f"{1e3 * time:.0f}" for name, time in times.items()},
        }


def _hill(coef: Any, log_dose: Any, xp: Any = jnp) -> Any:
    bottom, top, middle, slope = coef
    return bottom + (top - bottom) / (1 + xp.exp(slope * (middle - log_dose)))


def nonlinear(_: list[Shape], dtype: str) -> Iterator[dict[str, str]]:
    """Four-parameter dose-response curves of 12 points, NumPy in and out."""
    rng, init = np.random.default_rng(0), [0, 100, 0, 1]
    x = np.linspace(-4.6, 4.6, 12, dtype=dtype)
    truth = rng.normal([0, 100, 0, 1.2], [3, 5, 0.7, 0.2], (_CURVES, 4)).T
    Y = (_hill(truth, x[:, None], np) + rng.normal(0, 3, (12, _CURVES))).astype(dtype)

    def ours() -> np.ndarray:
        return np.asarray(jaxlm.fit_nonlinear(_hill, init, x, Y).stderr)

    def theirs() -> np.ndarray:
        def curve(x: np.ndarray, *coef: float) -> np.ndarray:
            return _hill(coef, x, np)

        fits = (scipy.optimize.curve_fit(curve, x, y, init) for y in Y.T[:_LOOP_SAMPLE])
        return np.sqrt([np.diag(cov) for _, cov in fits])

    np.testing.assert_allclose(np.nanmedian(ours()[:_LOOP_SAMPLE] / theirs(), 0), 1, 1e-3)
    times = race({"jaxlm": ours, "curve_fit": theirs})
    times["curve_fit"] *= _CURVES / _LOOP_SAMPLE
    yield {
        "curves": str(_CURVES),
        "speed-up": f"{times['curve_fit'] / times['jaxlm']:.0f}",
        **{name: f"{1e3 * time:.0f}" for name, time in times.items()},
    }

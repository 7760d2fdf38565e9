"""Each public function through each interface: `python -m benchmarks.width`."""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.catalogue import ENTRIES, UNCOMPARED, Call
from benchmarks.contenders import Job, compiled
from benchmarks.timing import race, seconds, show

SHAPES = [(100, 4), (150_001, 13)]
INTERFACES = ["NumPy", "JAX", "jit", "vmap", "grad"]
_MAPPED = 3


def _bare(call: Call, X: Any, y: Any, x64: bool) -> np.ndarray:
    with jax.enable_x64(x64):
        return np.asarray(call(X, y))


def _job(interface: str, call: Call, X: np.ndarray, y: np.ndarray) -> Job:
    if interface == "NumPy":
        return partial(_bare, call, X, y, False)
    if interface == "JAX":
        return partial(_bare, call, *jax.device_put((X, y)), True)
    if interface == "vmap":
        return compiled(jax.vmap(call), *(np.stack([a] * _MAPPED) for a in (X, y)))
    gradient = jax.grad(lambda X, y: call(X, y).sum(), (0, 1))
    return compiled(call if interface == "jit" else gradient, X, y)


def rows(
    names: list[str], interfaces: list[str], n: int, p: int, dtype: str
) -> Iterator[dict[str, str]]:
    """Milliseconds for one dataset; the first call is on NumPy, in seconds."""
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(n), rng.normal(size=(n, p - 1))].astype(dtype)
    y = rng.normal(size=n).astype(dtype)
    for name in names:
        ours, peer, theirs, eager = ENTRIES[name]
        jobs = {i: _job(i, ours, X, y) for i in interfaces if not eager or i == "NumPy"}
        first = seconds(jobs["NumPy"])
        if name not in UNCOMPARED:
            np.testing.assert_allclose(jobs["NumPy"](), theirs(X, y), rtol=2e-2, atol=2e-3)
        times = race(jobs | {"peer": partial(theirs, X, y)}, rounds=2, in_a_row=0.05)
        times["vmap"] = times.get("vmap", np.nan) / _MAPPED
        cells = {i: f"{1e3 * times[i]:.3g}" if i in jobs else "" for i in interfaces}
        yield {
            "call": f"`{name}`",
            "speed-up": f"{times['peer'] / times['NumPy']:.2g}",
            "peer": f"{peer} {1e3 * times['peer']:.3g}",
            **cells,
            "first, s": f"{first:.1f}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.width", description=__doc__)
    parser.add_argument("--calls", nargs="+", choices=ENTRIES, default=list(ENTRIES))
    parser.add_argument(
        "--interfaces", nargs="*", choices=INTERFACES[1:], default=INTERFACES[1:]
    )
    dtypes = ["float64", "float32"]
    parser.add_argument("--dtypes", nargs="+", choices=dtypes, default=dtypes)
    parser.add_argument("--shape", nargs=2, type=int, action="append", metavar=("N", "P"))
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    for dtype in options.dtypes:
        for n, p in options.shape or SHAPES:
            table = rows(options.calls, ["NumPy", *options.interfaces], n, p, dtype)
            show(f"{n} by {p}, {dtype}, jax {jax.__version__}", table)


if __name__ == "__main__":
    main()

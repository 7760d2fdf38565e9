"""Run the array tests on a GPU, then time jaxlm there beside its peers."""

import argparse
import os
import platform
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks import contenders, problems
from benchmarks.contenders import Contender
from benchmarks.problems import Shape, label
from benchmarks.timing import markdown, seconds

_TESTS = ["tests/numerics", "tests/model", "tests/likelihood", "tests/many", "tests/inputs"]
_PEERS = "vmap(qr)", "torch lstsq", "torch qr", "cupy qr"
# A peer that takes longer than this on a part of the batch is not given the rest.
_PATIENCE = 0.03


def median_time(job: Callable[[], Any]) -> float:
    job()
    times = [seconds(job)]
    while sum(times) < 0.1:
        times.append(seconds(job))
    return statistics.median(times)


def peer_cell(peer: Contender, X: Array, y: Array) -> tuple[float, str]:
    """A peer's time. Some loop over the datasets, so they are timed on a part, with `~`."""
    for share in (512, 16, 1):
        count = len(X) // share
        if share > 1 and count < 8:
            continue
        time = median_time(peer(X[:count], y[:count])) * len(X) / count
        if time > _PATIENCE * share:
            return time, f"{'~' * (share > 1)}{1e3 * time:.0f}"
    return time, f"{1e3 * time:.1f}"  # pyright: ignore[reportPossiblyUnbound]


def on_device(make: Any, shape: Shape, dtype: str, copies: int) -> tuple[Array, Array]:
    """Copies of a problem, as more datasets or else as more rows."""
    X, y = (jnp.asarray(a, dtype) for a in make(shape))
    axis = int(len(X) == 1)
    return jnp.concatenate([X] * copies, axis), jnp.concatenate([y] * copies, axis)


def rows(kinds: list[str], dtype: str, copies: int) -> Iterator[dict[str, str]]:
    for shape in problems.HEADLINE:
        ours, cells, peers = {}, {}, {}
        for kind in kinds:
            X, y = on_device(getattr(problems, kind), shape, dtype, copies)
            job = contenders.OURS["jaxlm"](X, y)
            if kind == "normal":
                contenders.check(job(), X, y)
                cells["datasets, n, p"] = label(X.shape)
                peers = {
                    name: peer_cell(contenders.PEERS[name], X, y)
                    for name in _PEERS
                    if name in contenders.PEERS
                }
                ours["one read"] = median_time(contenders.LIMITS["one read"](X, y))
            ours[kind] = median_time(job)
        yield {
            **cells,
            "speed-up": f"{min(peers.values())[0] / ours['normal']:.1f}",
            **{kind: f"{1e3 * time:.2f}" for kind, time in ours.items()},
            **{name: cell for name, (_, cell) in peers.items()},
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--output", type=Path, help="also write the tables to this file")
    parser.add_argument("--no-tests", action="store_true", help="only time")
    parser.add_argument("--copies", type=int, default=10, help="of each headline problem")
    dtypes, kinds = ["float64", "float32"], ["ordinary", "close", "hard", "deficient"]
    parser.add_argument("--dtypes", nargs="+", choices=dtypes, default=dtypes)
    parser.add_argument("--kinds", nargs="*", choices=kinds, default=kinds)
    options = parser.parse_args()

    # JAX would take most of the card's memory, and leave none for the other processes.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not options.no_tests:
        pytest = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "--dist=worksteal"]
        subprocess.run([*pytest, *_TESTS], check=True)

    jax.config.update("jax_enable_x64", True)
    lines = [
        f"{jax.devices()[0].device_kind}, Python {platform.python_version()}, "
        f"jax {jax.__version__}. Times are in milliseconds."
    ]
    print(lines[0])
    for dtype in options.dtypes:
        for line in markdown(
            dtype, rows(["normal", *options.kinds], dtype, options.copies)
        ):
            print(line, flush=True)
            lines.append(line)
    if options.output:
        options.output.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()

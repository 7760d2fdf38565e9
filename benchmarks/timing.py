"""Timing contenders side by side."""

import importlib
import importlib.util
import math
import time
from typing import Any

from benchmarks.contenders import Job

_ROUNDS = 4
_SECONDS_IN_A_ROW = 0.3
# A contender this many times slower than the best cannot change a ratio.
_HOPELESS = 8


def seconds(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def race(jobs: dict[str, Job]) -> dict[str, float]:
    """Each job's best time, from rounds in which each runs several times in a row."""
    for job in jobs.values():
        job()
    best = dict.fromkeys(jobs, math.inf)
    first = next(iter(jobs))
    for turn in range(_ROUNDS):
        for name, job in jobs.items():
            if turn > 1 and best[name] > _HOPELESS * best[first]:
                continue
            times = [seconds(job)]
            while sum(times) < _SECONDS_IN_A_ROW:
                times.append(seconds(job))
            best[name] = min(best[name], *times)
    return best


def versus(times: dict[str, float]) -> dict[str, str]:
    """Cells of milliseconds; after each peer's, our speed over it."""
    cells = {name: f"{1e3 * time:.{int(time < 0.1)}f}" for name, time in times.items()}
    return {
        name: cell if name == "jaxlm" else f"{cell} ({times[name] / times['jaxlm']:.1f})"
        for name, cell in cells.items()
    }


def installed(module: str) -> Any:
    """A peer's module, or `None`."""
    found = importlib.util.find_spec(module.partition(".")[0])
    return found and importlib.import_module(module)

"""Timing contenders side by side."""

import functools
import importlib
import importlib.util
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.contenders import Job

# A contender this many times slower than the best cannot change a ratio.
_HOPELESS = 8


def seconds(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def race(jobs: dict[str, Job], rounds: int = 4, in_a_row: float = 0.3) -> dict[str, float]:
    """Each job's best time, from rounds in which each runs for `in_a_row` seconds."""
    for job in jobs.values():
        job()
    best = dict.fromkeys(jobs, math.inf)
    first = next(iter(jobs))
    for turn in range(rounds):
        for name, job in jobs.items():
            if turn > 1 and best[name] > _HOPELESS * best[first]:
                continue
            times = [seconds(job)]
            while sum(times) < in_a_row:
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


def markdown(title: str, rows: Iterator[dict[str, str]]) -> Iterator[str]:
    """The lines of a table, each as soon as its row is timed."""
    first = next(rows, {"not timed: install the extra `peers`": ""})
    yield f"\n### {title}\n\n| {' | '.join(first)} |\n|---{'|--:' * (len(first) - 1)}|"
    for row in itertools.chain([first], rows):
        yield f"| {' | '.join(row.get(name, '') for name in first)} |"


def show(title: str, rows: Iterator[dict[str, str]]) -> None:
    for line in markdown(title, rows):
        print(line, flush=True)


@functools.cache
def installed(module: str) -> Any:
    """A peer's module, or `None`."""
    found = importlib.util.find_spec(module.partition(".")[0])
    return found and importlib.import_module(module)


def against_each(job: str, times: dict[str, float]) -> Iterator[dict[str, str]]:
    """A row for each peer, for jobs that have different peers."""
    for name, time_ in times.items():
        if name != "jaxlm":
            ours = times["jaxlm"]
            cells = {
                "speed-up": f"{time_ / ours:.2g}",
                "jaxlm": f"{1e3 * ours:.3g}",
                "peer's time": f"{1e3 * time_:.3g}",
            }
            yield {
                "job": job,
                "peer": name,
                **{k: f"{float(a):g}" for k, a in cells.items()},
            }

"""Running an eager job as short steps, which can overlap, report and be stopped."""

__lazy_modules__ = ["tqdm"]

import itertools
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from tqdm import tqdm

from jaxlm._runtime.threads import cores

_QUIET_SECONDS = 2.0
# More would wait for Python's lock, and each holds a block in memory.
_MOST_WORKERS = 8


def overlap[S, T](step: Callable[[S], T], items: Iterable[S]) -> Iterator[T]:
    """`map(step, items)` on threads, a few items ahead. `items` is read on this thread."""
    items = iter(items)
    # The first step may compile, and Ctrl-C cannot interrupt that on another thread.
    yield from map(step, itertools.islice(items, 1))
    workers = min(cores(), _MOST_WORKERS)
    pool, waiting = ThreadPoolExecutor(workers), deque[Future[T]]()
    try:
        for item in items:
            waiting.append(pool.submit(step, item))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def progress[T](items: Iterable[T], label: str, total: int | None) -> Iterator[T]:
    """`items`, with a bar on a terminal or in a notebook once they have taken a while."""
    items, start = iter(items), time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - start > _QUIET_SECONDS and done != total:
            hidden = False if "ipykernel" in sys.modules else None
            with tqdm(items, label, total, False, initial=done, disable=hidden) as bar:
                yield from bar

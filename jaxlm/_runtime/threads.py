"""Sharing work that runs without Python's lock among the process's cores."""

import contextlib
import functools
import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait


def cores() -> int:
    """How many this process may use."""
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each `process`, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), "jaxlm")


def share[S](step: Callable[[S], object], items: Iterable[S]) -> None:
    """Call `step` on every item. After an error or Ctrl-C, no step is still running."""
    waiting = deque(items)

    def work() -> None:
        while True:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            step(item)

    helpers = []
    try:
        # The pool refuses work while Python exits. This thread then does it all.
        with contextlib.suppress(RuntimeError):
            for _ in range(min(cores(), len(waiting)) - 1):
                helpers.append(_pool(os.getpid()).submit(work))
        work()
    finally:
        waiting.clear()
        wait(started := [helper for helper in helpers if not helper.cancel()])
    for helper in started:
        helper.result()

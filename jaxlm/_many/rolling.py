"""`fit_rolling`: a fit for each window of rows.

The rows are cut into short blocks. A window is a run of whole blocks and a few rows at
its two ends. Runs come from merges alone, never from taking a row out again, so a row
that has left the window leaves no trace.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np

from jaxlm._inputs import arguments
from jaxlm._inputs.arrays import ArrayLike
from jaxlm._linalg import host
from jaxlm._linalg.accumulating import Accumulated
from jaxlm._linalg.solution import Solution
from jaxlm._linalg.triangle import Data
from jaxlm._model.estimates import Estimates
from jaxlm._model.job import Job
from jaxlm._model.layout import Layout, Plan
from jaxlm._model.result import Fit
from jaxlm._runtime import calls, control
from jaxlm._runtime.namespace import namespace

if TYPE_CHECKING:
    from jaxtyping import Float

# The lengths that a block may have. JAX copies the rows at the ends of each window.
_ON_NUMPY, _ON_JAX = range(30, 61), range(8, 17)
# A running merge takes this many steps in turn, on each level of a tree.
_FAN = 32


def fit_rolling(
    X: Float[ArrayLike, "*batch n p"],
    y: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"],
    window: int | None,
    *,
    min_nobs: int | None = None,
    weights: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"] | None = None,
    missing: Literal["propagate", "drop"] = "propagate",
) -> Fit:
    """`fit` of the `window` rows that end at each row, in the same time for any window.

    Args:
        X: The design, with its rows in order.
        y: The response, or `q` of them.
        window: How many rows each fit takes; `None` for all so far.
        min_nobs: A fit with fewer present rows is NaN. By default, those before the first
            full window are NaN, and the others need `p + 1` rows.
        weights: As for `fit`.
        missing: As for `fit`. A dropped row keeps its place in the window.

    Returns:
        A batch of `(*batch, n)` fits, or `(*batch, n, q)`.

    Examples:
        >>> X = jaxlm.add_intercept([0, 1, 2, 3, 4])
        >>> print(jaxlm.fit_rolling(X, [1, 3, 2, 5, 4], 3).coef[:, 1].round(4))
        [nan nan 0.5 1.  1. ]
    """
    job = Job.read(X, y, weights=weights, missing=missing)
    p = job.arrays.X.shape[-1]
    window = None if window is None else arguments.read_count("window", window)
    least = p + 1 if min_nobs is None else arguments.read_count("min_nobs", min_nobs)
    if window is not None and window < max(least, 1):
        raise ValueError(
            f"`window` is {window}, but each fit needs {max(least, 1)} rows, so all would "
            "be NaN. Lengthen it, or lower `min_nobs`."
        )
    first = window - 1 if window and min_nobs is None else 0
    options = {"window": window, "least": least, "first": first, "plan": job.plan}
    return job.finish(calls.run(_roll, job.plan.dtype, *job.arrays[:3], **options))


def _roll(
    X: Any, y: Any, weights: Any, *, window: int | None, least: int, first: int, plan: Plan
) -> Estimates:
    layout, xp, n = Layout.of(X, y, weights, plan), namespace(X, y, weights), X.shape[-2]
    data = layout.data(*plan.cast((X, y, weights)))
    weights, axis = data.row_weights(plan.drop), len(data.batch)
    weights = xp.ones((*[1] * axis, n, 1), plan.dtype) if weights is None else weights
    solution = _windows(
        data._replace(weights=weights), window if window and window < n else None
    )

    def rows_first(a: Any) -> Any:
        a = a.reshape(
            *a.shape[:axis], a.shape[axis] * a.shape[axis + 1], *a.shape[axis + 2 :]
        )
        return xp.moveaxis(a[(*[slice(None)] * axis, slice(n))], axis, layout.axis)

    design, response = jax.tree.map(rows_first, solution)
    early = (xp.arange(n) < first).reshape(n, *[1] * layout.separate)
    short = (design.nobs < least) | early

    def blank(a: Any) -> Any:
        flags = short[(..., *[None] * (a.ndim - short.ndim))]
        if xp is not np:
            return xp.where(flags, np.nan if a.dtype == plan.dtype else False, a)
        a[short] = np.nan if a.dtype == plan.dtype else False
        return a

    names = "basis", "pivoted_basis", "unit_stderr", "aliased", "pivoted_aliased"
    design = design._replace(**{name: blank(getattr(design, name)) for name in names})
    names = "coef", "pivoted_coef", "rss", "explained"
    response = response._replace(**{name: blank(getattr(response, name)) for name in names})
    return layout._replace(axis=layout.axis + 1).estimates((design, response))


def _windows(data: Data, window: int | None) -> Solution:
    """With two more batch axes: the block and the row in it at which a window ends."""
    xp, n, axis = namespace(data), data.X.shape[-2], len(data.batch)
    sizes = _ON_NUMPY if xp is np else _ON_JAX
    size = min(sizes, key=lambda size: size + (window or 0) % size)
    count, whole = max(-(-n // size), 1), max((window or 0) // size - 1, 0)
    loose = size if window is None else window - whole * size
    # Rows of weight 0 go before the first and after the last.
    before = loose - 1 + whole * size
    padded = jax.tree.map(
        lambda a: xp.pad(a, [*[(0, 0)] * axis, (before, count * size - n), (0, 0)]), data
    )

    # The windows that end in a block slide over the rows before its run, and then its own.
    starts = xp.arange(count)[:, None] * size
    head = starts + xp.arange(loose - 1) if window else xp.zeros((count, loose - 1), int)
    places = xp.concatenate([head, before + starts + xp.arange(size)], -1)
    if xp is np:
        slide = np.lib.stride_tricks.sliding_window_view
        ends = jax.tree.map(lambda a: slide(a.take(places, -2), loose, -2).mT, padded)
    else:
        places = places[:, xp.arange(size)[:, None] + xp.arange(loose)]
        ends = jax.tree.map(lambda a: a.take(places, -2), padded)
    if window and not whole:
        return host.solve(ends, False) if xp is np else Accumulated.of(ends).solve()

    blocks = jax.tree.map(
        lambda a: a[..., before:, :].reshape(*a.shape[:-2], count, size, a.shape[-1]),
        padded,
    )
    blocks = _moved(Accumulated.of(blocks), axis, 0)
    runs = _runs(blocks, whole) if window else _shifted(_running(blocks), 1)
    runs = jax.tree.map(lambda a: xp.expand_dims(a, axis + 1), _moved(runs, 0, axis))
    if xp is np:
        return host.solve_after(runs.triangle, ends)
    return runs.plus(Accumulated.of(ends)).solve()


def _runs(blocks: Accumulated, length: int) -> Accumulated:
    """For each of the `blocks` on the first axis, the merge of the `length` before it.

    Cut into segments of that length, a run is the end of one and the start of the next.
    """
    xp, count = namespace(blocks), len(blocks.triangle.nobs)
    segments = _in_segments(blocks, length)
    both = _running(jax.tree.map(lambda a: xp.stack([a, a[::-1]], 1), segments))
    starts = _shifted(jax.tree.map(lambda a: a[:, 0], both), 1)
    ends = jax.tree.map(lambda a: a[::-1, 1], both)
    return _joined(starts, count).plus(_shifted(_joined(ends, count), length))


def _running(rows: Accumulated) -> Accumulated:
    """For each on the first axis, its merge with all before it."""
    xp, count = namespace(rows), len(rows.triangle.nobs)
    if count == 1:
        return rows
    if count > _FAN:
        within = _running(_in_segments(rows, _FAN))
        earlier = _shifted(_running(jax.tree.map(lambda a: a[-1], within)), 1)
        return _joined(within.plus(jax.tree.map(lambda a: a[None], earlier)), count)
    total, later = (
        jax.tree.map(lambda a, at=at: a[at], rows) for at in (0, slice(1, None))
    )
    _, later = control.scan(lambda total, new: (total.plus(new),) * 2, total, later)
    return jax.tree.map(lambda a, rest: xp.concatenate([a[None], rest]), total, later)


def _in_segments(rows: Accumulated, length: int) -> Accumulated:
    """The first axis, as places in a segment and then segments. Zeros stand for no rows."""
    xp, count = namespace(rows), -(-len(rows.triangle.nobs) // length)

    def cut(a: Any) -> Any:
        a = xp.pad(a, [(0, count * length - len(a)), *[(0, 0)] * (a.ndim - 1)])
        return a.reshape(count, length, *a.shape[1:]).swapaxes(0, 1)

    return jax.tree.map(cut, rows)


def _joined(rows: Accumulated, count: int) -> Accumulated:
    return jax.tree.map(
        lambda a: a.swapaxes(0, 1).reshape(len(a) * a.shape[1], *a.shape[2:])[:count], rows
    )


def _shifted(rows: Accumulated, steps: int) -> Accumulated:
    xp = namespace(rows)
    return jax.tree.map(
        lambda a: xp.pad(a, [(steps, 0), *[(0, 0)] * (a.ndim - 1)])[: len(a)], rows
    )


def _moved(rows: Accumulated, source: int, destination: int) -> Accumulated:
    return jax.tree.map(lambda a: namespace(a).moveaxis(a, source, destination), rows)

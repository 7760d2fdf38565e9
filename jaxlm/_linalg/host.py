"""The back end for arrays in the host's memory.

The kernel does nearly everything. Wide designs try matrix products first, and a doubtful
choice of columns is settled by Gram-Schmidt with pivoting.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlm._linalg import gram_schmidt, householder, products
from jaxlm._linalg.lanes import running
from jaxlm._linalg.lanes.running import Datasets
from jaxlm._linalg.solution import (
    DesignSolution,
    ResponseSolution,
    Solution,
    layout,
    with_pivoted,
)
from jaxlm._linalg.triangle import Data, Triangle
from jaxlm._runtime import threads
from jaxlm._runtime.precision import aligned

# Up to this many columns the kernel is faster than matrix products, for a dataset in strips
# and for a shorter one.
_NARROW_IF_LONG, _NARROW = 80, 128
# Up to this many it is faster than LAPACK's QR, if a dataset has strips for all its lanes.
_MODERATE = 256
# Rounding error grows with the rows that one lane takes, so longer datasets are cut.
_STRIP = 2048
# NumPy's temporaries are about this large.
_BLOCK_BYTES = 8 << 20


def solve(data: Data, drop: bool, out: Any = None) -> Solution:
    """Solve every problem in `data`.

    Args:
        data: NumPy arrays of one type of float.
        drop: Whether rows that hold NaN are left out.
        out: Contiguous arrays for the solution, with `None` for those not wanted.
    """
    batch = data.batch
    out = out and _with_batch(out, len(batch), (math.prod(batch),))
    return _with_batch(solve_datasets(Datasets.of(data), drop, True, out), 1, batch)


@np.errstate(all="ignore")
def reduce(data: Data, drop: bool) -> Triangle:
    return _with_batch(_reduce(Datasets.of(data), drop), 1, data.batch)


@np.errstate(all="ignore")
def solve_datasets(
    rows: Datasets, drop: bool, intercept: bool, out: Any = None
) -> Solution:
    """`solve`, for datasets of any lengths, on one batch axis.

    Unless `intercept`, no column counts as one.
    """
    (X, Y, _), count = rows.data, len(rows.lengths)
    p, shared = X.shape[-1], out is None
    out = out or _empty_solution(X.dtype, count, p, Y.shape[-1])
    # Each way gives the datasets that it has left for the stable reduction.
    left = rows.lengths > _STRIP if p <= _NARROW else np.ones(count, bool)
    if not left.all():
        short = rows._replace(lengths=np.where(left, 0, rows.lengths))
        left |= running.run(short, None, out, drop=drop, intercept=intercept)
    left = _quickly(rows, left, lambda data: products.solve(data, drop, intercept), out)
    out = _completed(out, len(left) > 0) if shared else out
    for some in _blocks(left, _triangle_bytes(rows)):
        again = solve_triangles(_reduce_stably(rows.take(some), drop), intercept)
        _put(out, some, again)
    return out


@np.errstate(all="ignore")
def solve_triangles(T: Triangle, intercept: bool = True) -> Solution:
    batch, T = T.nobs.shape, _for_the_kernel(T)
    if T.p > _NARROW:
        return _with_batch(gram_schmidt.solve(T, intercept), 1, batch)
    out = _empty_solution(T.factor.dtype, len(T.nobs), T.p, T.q)
    doubtful = np.flatnonzero(
        running.run(
            None, None, out, earlier=(T, np.arange(len(T.nobs))), intercept=intercept
        )
    )
    design, response = out = _completed(out, len(doubtful) > 0)
    for some in _blocks(doubtful, 4 * T.factor[:1].nbytes):
        _put(
            out,
            some,
            gram_schmidt.solve(jax.tree.map(lambda a, i=some: a[i], T), intercept),
        )
    # A stream may have more rows than the kernel's 32 bits can count.
    if T.nobs.max(initial=0) >= 2**31:
        design = design._replace(nobs=T.nobs)
    return _with_batch((design, response), 1, batch)


@np.errstate(all="ignore")
def solve_after(earlier: Triangle, data: Data) -> Solution:
    """Of a few rows together with the `earlier` ones, whose batch broadcasts to theirs."""
    rows, batch, T = Datasets.of(data), data.batch, _for_the_kernel(earlier)
    which = np.broadcast_to(
        np.arange(len(T.nobs)).reshape(earlier.nobs.shape), batch
    ).flatten()
    out, left = _empty_solution(T.factor.dtype, len(which), T.p, T.q), np.arange(len(which))
    if T.p <= _NARROW:
        left = np.flatnonzero(running.run(rows, None, out, earlier=(T, which)))
    out = _completed(out, len(left) > 0)
    for some in _blocks(left, 4 * _triangle_bytes(rows)):
        pairs = zip(T, _reduce_stably(rows.take(some), False), strict=True)
        both = Triangle._make(np.stack([old[which[some]], new], 1) for old, new in pairs)
        _put(out, some, solve_triangles(merge(both)))
    return _with_batch(out, 1, batch)


@np.errstate(all="ignore")
def merge(parts: Triangle) -> Triangle:
    """One triangle for all those on the last batch axis."""

    def factor(rows: np.ndarray, p: int) -> tuple[np.ndarray, np.ndarray]:
        if p > _NARROW:
            return householder.factor(rows, p)
        datasets = Datasets.of(Data(rows[..., :p], rows[..., p:]))
        T = _with_batch(_by_kernel(datasets, False, centre=False), 1, rows.shape[:-2])
        return T.factor * T.root_weight[..., None, None], T.spread * T.root_weight[
            ..., None
        ]

    # NumPy's loops are fast only along a long axis, so the batch is made the adjacent one.
    flat = _with_batch(parts, parts.nobs.ndim - 1, (math.prod(parts.nobs.shape[:-1]),))
    out = _empty_triangle(parts.factor.dtype, len(flat.nobs), parts.p, parts.q)

    @np.errstate(all="ignore")
    def some(start: int) -> None:
        at = slice(start, start + size)
        block = Triangle._make(
            np.asarray(a[at], order="F" if parts.p < 12 else "C") for a in flat
        )
        _put(out, at, householder.merge(block, factor))

    size = max(_BLOCK_BYTES // 4 // max(flat.factor[:1].nbytes, 1), 1)
    threads.share(some, range(0, len(flat.nobs), size))
    return _with_batch(out, 1, parts.nobs.shape[:-1])


def _for_the_kernel(T: Triangle) -> Triangle:
    T = Triangle._make([*map(np.asarray, T[:-1]), np.asarray(T.nobs, np.int64)])
    T = _with_batch(T, T.nobs.ndim, (T.nobs.size,))
    return Triangle._make(map(np.ascontiguousarray, T))


def _reduce(rows: Datasets, drop: bool) -> Triangle:
    out, every = _empty_triangle(*rows.sizes), np.ones(len(rows.lengths), bool)
    hard = _quickly(rows, every, lambda data: products.reduce(data, drop), out)
    _put(out, hard, _reduce_stably(rows.take(hard), drop))
    return out


def _reduce_stably(rows: Datasets, drop: bool) -> Triangle:
    """A long dataset is cut into strips, whose number depends on its own shape alone."""
    p, out = rows.data.X.shape[-1], _empty_triangle(*rows.sizes)
    needed = np.maximum(-(-rows.lengths // max(_STRIP, 24 * p)), 1)
    # A power of two from 8 on fills the lanes.
    strips = np.where(needed > 1, np.maximum(1 << np.frexp(needed - 1)[1], 8), 1)
    for count in np.unique(strips).tolist():
        for some in _blocks(np.flatnonzero(strips == count), count * _triangle_bytes(rows)):
            bounds = rows.lengths[some, None] * np.arange(count + 1) // count
            pieces = rows.take(some).pieces(bounds)
            by_kernel = p <= (_MODERATE if count > 1 else _NARROW)
            parts = (_by_kernel if by_kernel else _by_lapack)(pieces, drop)
            if count > 1:
                parts = _merge_in_levels(parts, count)
            _put(out, some, parts)
    return out


def _merge_in_levels(parts: Triangle, count: int) -> Triangle:
    """One triangle for each `count` in a row, which is a power of two."""
    while count > 1:
        fan = count if count <= 16 else 8
        parts = merge(_with_batch(parts, 1, (len(parts.nobs) // fan, fan)))
        count = count // fan
    return parts


def _by_kernel(rows: Datasets, drop: bool, centre: bool = True) -> Triangle:
    out = _empty_triangle(*rows.sizes)
    running.run(rows, out, None, drop=drop, centre=centre)
    return out


def _by_lapack(rows: Datasets, drop: bool) -> Triangle:
    out = _empty_triangle(*rows.sizes)
    for i, length in enumerate(rows.lengths):
        # LAPACK's long sums would round float32 by more than the rank rule allows for.
        data = jax.tree.map(lambda a: a.astype(np.float64, copy=False), rows.view(i))
        _put(out, i, householder.reduce(data, drop) if length else Triangle(*[0] * 8))
    return out


def _quickly(
    rows: Datasets, left: np.ndarray, quick: Callable[[Data], Any], out: Any
) -> np.ndarray:
    """Try matrix products on the wide datasets that are `left`, and return all the rest."""
    p, q = rows.data.X.shape[-1], rows.data.Y.shape[-1]
    if p > _NARROW_IF_LONG and q:
        for i in np.flatnonzero(left & (rows.lengths > (p if p > _NARROW else _STRIP))):
            attempt = quick(rows.view(int(i)))
            result, hard = attempt(False)
            result, left[i] = attempt(True) if hard else (result, hard)
            _put(out, i, result)
    return np.flatnonzero(left)


def _blocks(index: np.ndarray, cost: int) -> list[np.ndarray]:
    size = max(_BLOCK_BYTES // max(cost, 1), 1)
    return [index[start : start + size] for start in range(0, len(index), size)]


def _triangle_bytes(rows: Datasets) -> int:
    X, Y, _ = rows.data
    return (X.shape[-1] + 5) * (X.shape[-1] + Y.shape[-1]) * X.itemsize


def _empty_triangle(dtype: np.dtype, count: int, p: int, q: int) -> Triangle:
    floats = (np.empty((count, *shape), dtype) for shape in Triangle.shapes(p, q)[:-1])
    return Triangle._make([*floats, np.empty(count, np.int64)])


def _empty_solution(dtype: np.dtype, count: int, p: int, q: int) -> Any:
    """Without the pivoted fields, which seldom need arrays of their own."""
    design, response = layout(dtype, p, q)
    new = aligned if count * (p + q) > 1000 else np.empty
    return (
        DesignSolution._make([new((count, *s), t) for s, t in design[:-2]] + [None] * 2),
        ResponseSolution._make([new((count, *s), t) for s, t in response[:-1]] + [None]),
    )


def _completed(solution: Solution, copy: bool) -> Solution:
    """With pivoted fields that equal the others."""
    return with_pivoted(solution, jax.tree.map(np.copy, solution) if copy else solution)


def _put(out: Any, index: Any, results: Any) -> None:
    for whole, part in zip(out, results, strict=True):
        if isinstance(whole, tuple):
            _put(whole, index, part)
        elif whole is not None:
            whole[index] = part


def _with_batch(tree: Any, axes: int, batch: tuple[int, ...]) -> Any:
    """With this `batch` in place of the first `axes` of each array."""
    if isinstance(tree, tuple):
        parts = [_with_batch(part, axes, batch) for part in tree]
        return tuple(parts) if type(tree) is tuple else type(tree)(*parts)
    return None if tree is None else tree.reshape(batch + tree.shape[axes:])

"""Handing a formula's rows to the array functions, in shapes that recur."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlm._formula.sample import Rows, Sample
from jaxlm._linalg import host
from jaxlm._linalg.triangle import Data, Triangle
from jaxlm._many import blocks, groups, streams
from jaxlm._many.partition import Block, Partition
from jaxlm._model import diagnostics
from jaxlm._model.contrasts import inestimable
from jaxlm._model.estimates import Estimates
from jaxlm._model.job import Job
from jaxlm._model.outcomes import Influence
from jaxlm._model.result import Fit
from jaxlm._model.solving import Layout, Plan
from jaxlm._runtime import calls
from jaxlm._runtime.pipeline import overlap, progress

_DOUBLE = np.dtype(np.float64)
_NEW_ROWS_AT_ONCE = 8192


def estimate(sample: Sample, cov: str | None) -> Estimates:
    """The estimates, as NumPy arrays."""
    if sample.grouping:
        return groups.solve_groups(
            _job(sample, cov), _partition(sample), sample.formula.intercept
        )
    fit = _pooled(sample)
    if cov is None:
        return fit
    lone = groups.with_sandwich(
        blocks.take(fit, None), _job(sample, cov), _partition(sample)
    )
    return jax.tree.map(lambda a: a[0, ...], lone)


def undefined(sample: Sample, fit: Estimates) -> np.ndarray:
    """Which coefficients are NaN: in a group, also those whose meaning would change."""
    design = fit.design
    if sample.grouping and design.aliased.any():
        lacking = design.aliased
        if lacking.all(0).any():
            # What the whole data cannot tell apart is dropped alike in every group.
            lacking = lacking & ~_pooled(sample).design.aliased
        own = design._replace(
            basis=np.where((design.aliased & ~lacking)[..., None, :], 0, design.basis),
            aliased=lacking,
        )
        return np.broadcast_to(design.aliased | dependent(own), fit.response.coef.shape)
    return np.broadcast_to(design.aliased, fit.response.coef.shape)


def dependent(design: Any) -> Any:
    """The columns that take part in an exact dependence."""
    return calls.on_host(inestimable, design, np.eye(design.aliased.shape[-1]))


def at_rows[T](method: Callable[..., T], fit: Fit, rows: Rows, *per_row: np.ndarray) -> T:
    """`method(fit, X, *per_row)`, each row under the fit of its group."""
    arrays = rows.matrix(), *per_row
    width = fit.coef.shape[-1] * math.prod(fit.coef.shape[rows.groups is not None : -1])
    if rows.groups is None:
        size = min(blocks.block_rows(width), _NEW_ROWS_AT_ONCE)
        return blocks.in_blocks(lambda block: method(fit, *block), arrays, size)
    held = jax.tree.map(np.asarray, fit)

    def step(block: Block) -> T:
        return method(blocks.take(held, block.members), *map(block.gather, arrays))

    return Partition.of(rows.groups, len(fit)).per_row(step, width)


def influence(sample: Sample, fit: Estimates) -> Influence:
    X, fits = sample.rows.matrix(), fit if sample.grouping else blocks.take(fit, None)

    def step(block: Block) -> Influence:
        arrays = block.gather(X), block.gather(sample.y), block.weights(sample.weights)
        return calls.on_host(diagnostics.measure, blocks.take(fits, block.members), *arrays)

    return _partition(sample).per_row(step, (X.shape[1] + 1) * sample.y[0].size)


def _pooled(sample: Sample) -> Estimates:
    """One fit of all the rows. The model matrix never exists whole."""
    n, p = len(sample.y), len(sample.rows.design.names)
    Y = sample.y.reshape(n, -1).astype(_DOUBLE, copy=False)
    most = streams.block_rows(p, Y.shape[1])

    def reduce(start: int) -> Triangle:
        rows, X = slice(start, start + most), np.empty((p, min(n - start, most)))
        sample.rows.design.fill(X, sample.rows.values, rows)
        weights = sample.weights[rows, None].astype(_DOUBLE, copy=False)
        return host.reduce(
            Data(X.T, Y[rows], None if (weights == 1).all() else weights), False
        )

    starts = range(0, n, most)
    triangle = streams.merge_all(progress(overlap(reduce, starts), "rows", len(starts)))
    solution = host.solve_triangles(triangle, sample.formula.intercept)
    return Layout(0, sample.y.ndim == 2, False).estimates(solution)


def _job(sample: Sample, cov: str | None) -> Job:
    arrays = sample.rows.matrix(), sample.y, sample.weights, sample.clusters
    return Job(*arrays, cov, Plan(_DOUBLE))


def _partition(sample: Sample) -> Partition:
    if sample.grouping and sample.rows.groups is not None:
        return Partition.of(sample.rows.groups, len(sample.grouping))
    return Partition.of(np.where(sample.rows.complete, 0, -1), 1)

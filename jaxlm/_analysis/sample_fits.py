"""Handing a formula's rows to the array functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlm._formula.sample import Rows, Sample
from jaxlm._linalg import host
from jaxlm._linalg.triangle import Data, Triangle
from jaxlm._many import slices, streams
from jaxlm._many.groups import solve_groups
from jaxlm._many.partition import PaddedGroups, Partition
from jaxlm._model import estimating
from jaxlm._model.contrasts import inestimable
from jaxlm._model.estimates import Estimates
from jaxlm._model.estimating import Arrays
from jaxlm._model.job import cluster_labels
from jaxlm._model.layout import Layout, Plan
from jaxlm._model.result import Fit
from jaxlm._runtime import calls
from jaxlm._runtime.pipeline import overlap, progress


def estimate(
    sample: Sample, plan: Plan, time: Any, correlation: Any, order: Any
) -> Estimates:
    """The estimates, as NumPy arrays.

    `time` is for the covariance. The `correlation` takes the rows in this `order`, if any.
    """
    centred, rows = sample.formula.intercept, sample.rows
    if not (
        sample.grouping or sample.absorbed or plan.covariance or correlation is not None
    ):
        return _pooled(sample)
    labels = (
        cluster_labels([a.clip(0) for a in sample.clusters]) if time is None else (time,)
    )
    weights = None if (sample.weights == 1).all() else sample.weights
    factors = tuple(codes.clip(0) for codes in rows.levels)
    arrays = Arrays(rows.matrix(), sample.y, weights, labels, factors)
    if sample.grouping:
        # A dropped row keeps its place among the periods of its group.
        return solve_groups(
            arrays, plan, Partition.of(sample.places, len(sample.grouping)), centred
        )
    if order is not None:
        arrays = slices.take(arrays, order)
    plan = plan._replace(levels=tuple(map(len, sample.absorbed)), intercept=centred)
    return calls.on_host(
        estimating.estimate, arrays._replace(correlation=correlation), plan=plan
    )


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
        return slices.in_blocks(
            lambda block: method(fit, *block), arrays, slices.block_rows(width)
        )
    held = jax.tree.map(np.asarray, fit)

    def step(block: PaddedGroups) -> T:
        return method(slices.take(held, block.members), *map(block.gather, arrays))

    return Partition.of(rows.groups, len(fit)).per_row(step, width)


def partition(sample: Sample, rows: np.ndarray) -> Partition:
    """These `rows` by group. Without `by`, they are one group."""
    groups = np.where(rows, 0 if sample.rows.groups is None else sample.rows.groups, -1)
    return Partition.of(groups, len(sample.grouping or [0]))


def residual_fit(sample: Sample, residuals: np.ndarray) -> Estimates:
    """A fit with the residuals as its design, so that it factors their cross-products."""
    arrays = Arrays(residuals, np.zeros(len(residuals)), sample.weights)
    fits = solve_groups(
        arrays, Plan(residuals.dtype), partition(sample, sample.weights > 0)
    )
    return fits if sample.grouping else slices.take(fits, 0)


def reduce(sample: Sample) -> Triangle:
    """The triangle of all the rows. The model matrix never exists whole."""
    n, p = len(sample.y), len(sample.rows.design.names)
    Y = sample.y.reshape(n, -1).astype(np.float64, copy=False)
    most = streams.block_rows(p, Y.shape[1])

    def block(start: int) -> Triangle:
        rows, X = slice(start, start + most), np.empty((p, min(n - start, most)))
        sample.rows.design.fill(X, sample.rows.values, rows)
        weights = sample.weights[rows, None]
        return host.reduce(
            Data(X.T, Y[rows], None if (weights == 1).all() else weights), False
        )

    starts = range(0, n, most)
    return streams.merge_all(progress(overlap(block, starts), "rows", len(starts)))


def _pooled(sample: Sample) -> Estimates:
    solution = host.solve_triangles(reduce(sample), sample.formula.intercept)
    return Layout(0, sample.y.ndim == 2, False).estimates(solution)

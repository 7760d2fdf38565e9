"""`fit_groups`: one fit for each group of rows."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np

from jaxlm._inputs.alignment import check_same_rows
from jaxlm._inputs.arrays import ArrayLike, check_eager
from jaxlm._inputs.labels import number_labels, sort_labels
from jaxlm._linalg import host
from jaxlm._linalg.lanes.running import Datasets
from jaxlm._many import blocks
from jaxlm._many.partition import Block, Partition
from jaxlm._model import robust
from jaxlm._model.estimates import Estimates, Sandwich
from jaxlm._model.job import Job, unlabelled_as_missing
from jaxlm._model.residuals import over_rows
from jaxlm._model.result import Fit
from jaxlm._model.solving import Layout
from jaxlm._runtime import calls, precision

if TYPE_CHECKING:
    from jaxtyping import Float, Int, Shaped


def fit_groups(
    X: Float[ArrayLike, "n p"],
    y: Float[ArrayLike, " n"] | Float[ArrayLike, "n q"],
    groups: Shaped[ArrayLike, " n"],
    *,
    weights: Float[ArrayLike, " n"] | Float[ArrayLike, "n q"] | None = None,
    missing: Literal["propagate", "drop"] = "propagate",
    cov: Literal["HC0", "HC1", "HC2", "HC3"] | None = None,
    clusters: Int[ArrayLike, " n"] | None = None,
) -> tuple[np.ndarray, Fit]:
    """`fit` for each group of rows, in any order and of any size. Eager.

    Args:
        X: The design of all the rows.
        y: The response, or `q` of them.
        groups: A label for each row: numbers, text or dates.
        weights: As for `fit`.
        missing: As for `fit`. With `"drop"`, a row without a label is left out too.
        cov: As for `fit`.
        clusters: As for `fit`; they are counted within each group.

    Returns:
        The sorted distinct labels, and a batch with the fit of each.

    Examples:
        >>> X = jaxlm.add_intercept([0, 0, 1, 1, 2, 2])
        >>> labels, fit = jaxlm.fit_groups(X, [1, 5, 3, 4, 5, 3], list("ababab"))
        >>> labels.tolist(), fit.coef.round(4).tolist()
        (['a', 'b'], [[1.0, 2.0], [5.0, -1.0]])
    """
    check_eager("fit_groups", "`fit` with weights of 0", X, y, groups, weights, clusters)
    check_same_rows(X=X, y=y, groups=groups, weights=weights, clusters=clusters)
    job = Job.read(X, y, weights=weights, missing=missing, cov=cov, clusters=clusters)
    if job.X.ndim != 2:
        raise ValueError(
            f"`X` has shape {job.X.shape}, but needs (n, p). Stack the rows of all the "
            "groups; a batch of equally long datasets goes to `fit`."
        )
    labels, codes = sort_labels("groups", groups, job.X.shape[:1])
    if not job.plan.drop and (codes < 0).any():
        raise ValueError(
            f"`groups` has no label in row {(codes < 0).argmax()}. Give such rows a label, "
            'or leave them out with missing="drop".'
        )
    estimates = solve_groups(job, Partition.of(codes, len(labels)))
    return labels, job.finish(calls.deliver(estimates, job.plan.dtype))


def solve_groups(job: Job, partition: Partition, centred: bool = True) -> Estimates:
    """The estimates, as NumPy arrays. Unless `centred`, no column is an intercept."""
    job = _on_host(job)
    arrays, bounds = (job.X, job.y, job.weights), partition.bounds
    layout, lengths = Layout.of(*arrays, job.plan), np.diff(bounds)
    data = layout.data(
        *precision.cast(jax.tree.map(partition.sort, arrays), job.plan.dtype)
    )
    # Groups of like size share the kernel's lanes without waiting for each other.
    by_size, each = np.argsort(lengths, kind="stable"), math.prod(data.batch)
    datasets = Datasets.of(data).pieces(np.broadcast_to(bounds, (each, len(bounds))))
    order = (by_size[:, None] + np.arange(each) * len(lengths)).ravel()
    solution = host.solve_datasets(datasets.take(order), job.plan.drop, centred)
    places = np.argsort(by_size)
    solution = jax.tree.map(
        lambda a: a.reshape(len(lengths), *data.batch, *a.shape[1:])[places], solution
    )
    return with_sandwich(layout._replace(axis=1).estimates(solution), job, partition)


def with_sandwich(fit: Estimates, job: Job, partition: Partition) -> Estimates:
    """The groups' estimates, with the job's robust covariance if it has one."""

    def measure(block: Block) -> Sandwich:
        clusters = None
        if job.clusters is not None:
            labels = block.gather(job.clusters)
            clusters = number_labels("clusters", labels, labels.shape).clip(0)
        arrays = block.gather(job.X), block.gather(job.y), block.weights(job.weights)
        some = blocks.take(fit, block.members)
        return calls.on_host(_sandwich, some, *arrays, clusters, kind=job.cov)

    if job.cov is None:
        return fit
    width = (job.X.shape[1] + 1) * math.prod(job.y.shape[1:])
    return fit._replace(sandwich=partition.per_group(measure, width))


def _on_host(job: Job) -> Job:
    weights = None if job.weights is None else np.asarray(job.weights)
    if job.clusters is not None:
        weights = unlabelled_as_missing(weights, job.clusters, np)
    # `take` would copy the whole of any other layout for each block.
    X, y, weights = jax.tree.map(np.ascontiguousarray, (job.X, job.y, weights))
    return job._replace(X=X, y=y, weights=weights)


@partial(jax.jit, static_argnames="kind")
def _sandwich(fit: Estimates, *arrays: Any, kind: str) -> Sandwich:
    return over_rows(partial(robust.sandwich, kind=kind), fit, *arrays)

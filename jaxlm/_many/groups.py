"""`fit_groups`: one fit for each group of rows."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np

from jaxlm._inputs.alignment import check_same_rows
from jaxlm._inputs.arrays import ArrayLike, check_eager
from jaxlm._inputs.labels import number_labels, sort_labels
from jaxlm._linalg import host
from jaxlm._linalg.lanes.running import Datasets
from jaxlm._many import slices
from jaxlm._many.partition import PaddedGroups, Partition
from jaxlm._model.covariances.clustered import Clustered
from jaxlm._model.estimates import Estimates
from jaxlm._model.estimating import Arrays, with_covariance
from jaxlm._model.job import Job
from jaxlm._model.layout import Layout, Plan
from jaxlm._model.result import Fit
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
    cov: Literal["HC0", "HC1", "HC2", "HC3", "HAC"] | None = None,
    clusters: ArrayLike | tuple[ArrayLike, ArrayLike] | None = None,
    lags: int | None = None,
    time: Int[ArrayLike, " n"] | None = None,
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
        lags: As for `fit`; the default follows each group's own periods.
        time: As for `fit`. By default, a group's rows are consecutive periods.

    Returns:
        The sorted distinct labels, and a batch with the fit of each.

    Examples:
        >>> X = jaxlm.add_intercept([0, 0, 1, 1, 2, 2])
        >>> labels, fit = jaxlm.fit_groups(X, [1, 5, 3, 4, 5, 3], list("ababab"))
        >>> labels.tolist(), fit.coef.round(4).tolist()
        (['a', 'b'], [[1.0, 2.0], [5.0, -1.0]])
    """
    check_eager(
        "fit_groups", "`fit` with weights of 0", X, y, groups, weights, clusters, time
    )
    check_same_rows(X=X, y=y, groups=groups, weights=weights)
    job = Job.read(
        X,
        y,
        weights=weights,
        missing=missing,
        cov=cov,
        clusters=clusters,
        lags=lags,
        time=time,
    )
    shape = job.arrays.X.shape
    if len(shape) != 2:
        raise ValueError(
            f"`X` has shape {shape}, but needs (n, p). Stack the rows of all the "
            "groups; a batch of equally long datasets goes to `fit`."
        )
    labels, codes = sort_labels("groups", groups, shape[:1])
    if not job.plan.drop and (codes < 0).any():
        raise ValueError(
            f"`groups` has no label in row {(codes < 0).argmax()}. Give such rows a label, "
            'or leave them out with missing="drop".'
        )
    estimates = solve_groups(job.arrays, job.plan, Partition.of(codes, len(labels)))
    return labels, job.finish(calls.deliver(estimates, job.plan.dtype))


def solve_groups(
    given: Arrays, plan: Plan, partition: Partition, centred: bool = True
) -> Estimates:
    """The estimates, as NumPy arrays. Unless `centred`, no column is an intercept."""
    # `take` would copy the whole of any other layout for each block.
    given = jax.tree.map(np.ascontiguousarray, calls.to_host(given).labelled(plan.dtype))
    arrays, bounds = given[:3], partition.bounds
    layout, lengths = Layout.of(*arrays, plan), np.diff(bounds)
    data = layout.data(*precision.cast(jax.tree.map(partition.sort, arrays), plan.dtype))
    # Groups of like size share the kernel's lanes without waiting for each other.
    by_size, each = np.argsort(lengths, kind="stable"), math.prod(data.batch)
    datasets = Datasets.of(data).pieces(np.broadcast_to(bounds, (each, len(bounds))))
    order = (by_size[:, None] + np.arange(each) * len(lengths)).ravel()
    solution = host.solve_datasets(datasets.take(order), plan.drop, centred)
    places = np.argsort(by_size)
    solution = jax.tree.map(
        lambda a: a.reshape(len(lengths), *data.batch, *a.shape[1:])[places], solution
    )
    fit = layout._replace(axis=1).estimates(solution)

    def measure(block: PaddedGroups) -> Any:
        labels = [block.gather(a) for a in given.labels]
        if isinstance(plan.covariance, Clustered):
            labels = [number_labels("clusters", a, a.shape) for a in labels]
        X = block.gather(given.X)
        y = block.gather(given.y)
        weights = block.weights(given.weights)
        some, arrays = slices.take(fit, block.members), Arrays(X, y, weights, tuple(labels))
        return calls.on_host(with_covariance, some, arrays, plan=plan).sandwich

    if plan.covariance is None:
        return fit
    width = (given.X.shape[1] + 1) * math.prod(given.y.shape[1:])
    return fit._replace(sandwich=partition.per_group(measure, width))

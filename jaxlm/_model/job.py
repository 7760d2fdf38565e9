"""The arguments of `fit`, checked, for every function that takes them."""

from typing import Any, NamedTuple

import numpy as np

from jaxlm._inputs import checks
from jaxlm._inputs.alignment import check_columns, check_same_rows
from jaxlm._inputs.arrays import ArrayLike
from jaxlm._inputs.labels import number_labels
from jaxlm._inputs.libraries import column_names
from jaxlm._model import robust
from jaxlm._model.estimates import Estimates
from jaxlm._model.kinds import Kind
from jaxlm._model.result import Fit
from jaxlm._model.solving import Plan
from jaxlm._runtime import precision
from jaxlm._runtime.namespace import AnyArray, is_traced
from jaxlm._runtime.sharding import sharding_of


class Job(NamedTuple):
    """Arrays of real numbers, numbered clusters, and the names that `Kind` keeps."""

    X: AnyArray
    y: AnyArray
    weights: AnyArray | None
    clusters: AnyArray | None
    cov: str | None
    plan: Plan
    columns: tuple[str, ...] = ()
    responses: tuple[str, ...] = ()

    @classmethod
    def read(
        cls,
        X: ArrayLike,
        y: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        missing: str = "propagate",
        cov: str | None = None,
        clusters: ArrayLike | None = None,
    ) -> "Job":
        checks.check_choice("missing", missing, ("propagate", "drop"))
        covariance = read_covariance(cov, clusters)
        check_same_rows(X=X, y=y, weights=weights, clusters=clusters)
        columns, responses = column_names(X), column_names(y)
        check_columns("weights", weights, responses, "`y`")
        X, y, weights = checks.read_data(X, y, weights)
        if clusters is not None:
            clusters = number_labels("clusters", clusters, X.shape[:-1])
        drop = missing == "drop"
        separate = drop and y.ndim == X.ndim and _gaps_may_differ(y)
        dtype = precision.working_dtype(X, y, weights=weights, others=clusters)
        plan = Plan(dtype, drop=drop, separate=separate)
        return cls(X, y, weights, clusters, covariance, plan, columns, responses)

    def finish(self, estimates: Estimates) -> Fit:
        many, weighted = self.y.ndim == self.X.ndim, self.weights is not None
        return Fit(estimates, Kind(many, weighted, self.cov, self.columns, self.responses))


def read_covariance(cov: str | None, clusters: object) -> str | None:
    if cov is None:
        return None if clusters is None else "cluster-robust"
    checks.check_choice("cov", cov, robust.KINDS)
    if clusters is not None:
        raise ValueError(
            f"`cov` is {cov!r}, but `clusters` chooses a covariance too. Pass only one."
        )
    return cov


def unlabelled_as_missing(weights: Any, clusters: AnyArray, xp: Any) -> Any:
    """A row without a label is missing, as one without a weight is."""
    weights = xp.ones(clusters.shape, np.float32) if weights is None else weights
    unlabelled = (clusters < 0)[(..., *[None] * (weights.ndim - clusters.ndim))]
    return xp.where(unlabelled & (weights != 0), xp.nan, weights)


def _gaps_may_differ(Y: AnyArray) -> bool:
    if is_traced(Y) or sharding_of(Y):
        return Y.shape[-1] > 1
    gaps = np.isnan(np.asarray(Y))
    return bool((gaps != gaps[..., :1]).any())

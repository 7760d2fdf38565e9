"""The arguments of `fit`, checked, for every function that takes them."""

from typing import Any, NamedTuple

import numpy as np

from jaxlm._inputs import arguments, checks
from jaxlm._inputs.alignment import check_columns, check_same_rows
from jaxlm._inputs.arrays import ArrayLike, check_eager
from jaxlm._inputs.labels import number_labels, number_pairs, read_time, several
from jaxlm._inputs.libraries import column_names
from jaxlm._model import whitening
from jaxlm._model.covariances.clustered import Clustered
from jaxlm._model.covariances.independent import KINDS, Independent
from jaxlm._model.covariances.sandwich import Covariance
from jaxlm._model.covariances.serial import NeweyWest
from jaxlm._model.estimates import Estimates
from jaxlm._model.estimating import Arrays
from jaxlm._model.kinds import Kind
from jaxlm._model.layout import Plan
from jaxlm._model.result import Fit
from jaxlm._runtime import calls, precision
from jaxlm._runtime.namespace import AnyArray, is_traced
from jaxlm._runtime.sharding import sharding_of

_MOST_LAGS = 10**8


class Job(NamedTuple):
    """Arrays of numbers, all that is static, and the names that `Kind` keeps."""

    arrays: Arrays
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
        clusters: Any = None,
        lags: int | None = None,
        time: ArrayLike | None = None,
        absorb: Any = None,
        correlation: Any = None,
    ) -> "Job":
        checks.check_choice("missing", missing, ("propagate", "drop"))
        clusters, absorb = several("clusters", clusters), several("absorb", absorb)
        covariance = read_covariance(cov, len(clusters), lags, bool(absorb), correlation)
        if time is not None and cov != "HAC":
            raise ValueError(
                '`time` orders the rows for cov="HAC". Pass that, or no `time`.'
            )
        per_row = {"weights": weights, "time": time, "correlation": correlation}
        check_same_rows(X=X, y=y, **per_row, **clusters, **absorb)
        columns, responses = column_names(X), column_names(y)
        check_columns("weights", weights, responses, "`y`")
        X, y, weights = checks.read_data(X, y, weights)
        rows = X.shape[:-1]
        labels = cluster_labels(
            [number_labels(name, a, rows) for name, a in clusters.items()]
        )
        labels = labels if time is None else (read_time(time, rows, lags),)
        if absorb:
            check_eager("absorb", "labels from outside the traced function", absorb)
        factors = tuple(number_labels(name, a, rows[-1:]) for name, a in absorb.items())
        correlation = None if correlation is None else whitening.read(correlation, rows)
        drop = missing == "drop"
        separate = drop and y.ndim == X.ndim and _gaps_may_differ(y)
        dtype = precision.working_dtype(X, y, weights=weights, others=(labels, correlation))
        levels = tuple(int(codes.max(initial=0)) + 1 for codes in factors)
        plan = Plan(dtype, drop, separate, (), covariance, levels)
        X, y, weights = precision.cast((X, y, weights), dtype)
        return cls(
            Arrays(X, y, weights, labels, factors, correlation), plan, columns, responses
        )

    def finish(self, estimates: Estimates) -> Fit:
        X, y, weights, _, _, correlation = self.arrays
        name = self.plan.covariance and self.plan.covariance.name
        facts = y.ndim == X.ndim, weights is not None, name, self.columns, self.responses
        return Fit(estimates, Kind(*facts, correlation is not None))


def read_covariance(
    cov: str | None, ways: int, lags: Any, absorbs: bool, correlation: Any
) -> Covariance | None:
    """From the options, which must go together. There are so many `ways` of clusters."""
    if cov is not None:
        checks.check_choice("cov", cov, (*KINDS, "HAC"))
    if cov and ways:
        raise ValueError(
            f"`cov` is {cov!r}, but `clusters` chooses a covariance too. Pass only one."
        )
    if ways > 2:
        raise ValueError(f"`clusters` holds {ways} sets of labels. Pass one or two.")
    if lags is not None and cov != "HAC":
        raise ValueError(f'`lags` is {lags!r}, but only cov="HAC" has lags. Pass that too.')
    if absorbs and cov in ("HC2", "HC3"):
        raise ValueError(
            f"{cov} needs the leverage of the absorbed effects, which is not computed. Use "
            '"HC1" or `clusters`, or add the effects as dummy columns.'
        )
    if correlation is not None and (cov or ways or absorbs):
        other = "absorbed effects" if absorbs else "a robust covariance"
        raise ValueError(
            f"`correlation` cannot be combined with {other}. Leave one out: effects can be "
            'dummy columns, and cov="HAC" or `clusters` allow an unknown correlation.'
        )
    if cov == "HAC":
        lags = None if lags is None else arguments.read_count("lags", lags)
        if lags and lags > _MOST_LAGS:
            raise ValueError(
                f"`lags` is {lags}, past the limit of {_MOST_LAGS:,}. Lower it."
            )
        return NeweyWest(lags)
    return Independent(cov) if cov else Clustered(ways) if ways else None


def cluster_labels(codes: list[AnyArray]) -> tuple[AnyArray, ...]:
    """The labels that `Clustered` takes."""
    return (*codes, number_pairs(*codes)) if len(codes) == 2 else tuple(codes)


def _gaps_may_differ(Y: AnyArray) -> bool:
    if is_traced(Y) or sharding_of(Y):
        return Y.shape[-1] > 1
    gaps = np.isnan(np.asarray(calls.to_host(Y)))
    return bool((gaps != gaps[..., :1]).any())

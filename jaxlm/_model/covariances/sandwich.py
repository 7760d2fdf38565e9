"""What all robust covariances share."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import scipy
from jax import lax

from jaxlm._linalg.blocks import even_split
from jaxlm._linalg.segments import sum_by
from jaxlm._linalg.small import across, if_any, matmul, matvec, replace
from jaxlm._model.estimates import Estimates, Sandwich
from jaxlm._model.residuals import Residuals
from jaxlm._runtime.namespace import namespace, nowhere, stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Float, Int

_RUN = 512
_GOLDEN = (5**0.5 - 1) / 2


class Scores(NamedTuple):
    """Each row's score: its row of the orthonormal design, times its `weighted` residual.

    Attributes:
        fit: The estimates.
        residuals: Their rows.
        weighted: The weighted residuals.
        parameters: How many count in a cluster's correction.
    """

    fit: Estimates
    residuals: Residuals
    weighted: Float[Any, "*batch n"]
    parameters: Int[Any, "*batch"]

    @property
    def shares_design(self) -> bool:
        """Whether many responses on NumPy have one design, so that no scores need exist."""
        rows = self.residuals.rows
        alone = math.prod(rows.shape[:-2]) == 1
        return (
            self.fit.xp is np
            and alone
            and math.prod(self.weighted.shape[:-1]) > rows.shape[-1]
        )

    def each(self) -> Float[Any, "*batch n p"]:
        return self.residuals.rows * self.weighted[..., None]

    def by(self, codes: Int[Any, "*#batch n"], count: int) -> Float[Any, "*batch count p"]:
        """Their sums over the rows that have the same code."""
        rows, weighted = self.residuals.rows, self.weighted
        if not (self.shares_design and codes.size == codes.shape[-1] and rows.size):
            return sum_by(codes, count, rows, weighted)
        (n, p), batch = rows.shape[-2:], weighted.shape[:-1]
        # Row `i` adds its `p` entries, times its residuals, to the `p` sums of its code.
        places = (codes.reshape(n, 1).astype(np.int64) * p + np.arange(p)).ravel()
        parts = rows.ravel(), places, np.arange(n + 1) * p
        sums = scipy.sparse.csc_array(parts, (count * p, n)) @ weighted.reshape(-1, n).T
        return sums.T.reshape(*batch, count, p)


class Meat(NamedTuple):
    """A covariance of the summed scores.

    Attributes:
        products: Their sum of products.
        factor: The small-sample correction, which multiplies that.
        df: Degrees of freedom of the tests.
        total: The sum of all scores, if they are grouped. Only rounding keeps it from 0.
    """

    products: Float[Any, "*batch p p"]
    factor: Float[Any, "*batch"]
    df: Int[Any, "*batch"]
    total: Float[Any, "*batch p"] | None = None


class Covariance(Protocol):
    """It is hashable, since a compiled program depends on it."""

    @property
    def name(self) -> str: ...

    def meat(self, scores: Scores, *labels: Any) -> Meat: ...


def sandwich(
    fit: Estimates,
    residuals: Residuals,
    parameters: Any,
    *labels: Any,
    covariance: Covariance,
    row_axes: tuple[Hashable, ...] = (),
) -> Sandwich:
    """The covariance of each fit. `parameters` is `None` where it is the rank."""
    xp, lone, weights = fit.xp, residuals.lone, residuals.weights
    # A row of leverage 1 has a residual of 0, which tells nothing of its variance.
    factors = replace(lone, 0, weights)
    weighted = residuals.values if nowhere(factors != 1) else factors * residuals.values
    parameters = fit.rank if parameters is None else parameters[..., 0]
    meat = covariance.meat(Scores(fit, residuals, weighted, parameters), *labels)
    n, zeros = fit.cast(xp.maximum(fit.design.nobs, 1)), xp.zeros_like(fit.response.coef)
    floor = (fit.response.rounding / fit.response.scale) ** 2 / n * meat.factor
    floor = xp.where(meat.df > 0, floor, np.inf)
    drift = (
        zeros if meat.total is None else abs(meat.total) * xp.sqrt(meat.factor)[..., None]
    )
    count = fit.cast(across(row_axes, lone.sum(-1)))

    def direction() -> Any:
        # Irregular multiples of the lone rows, so that no contrast can cancel them.
        places = xp.arange(lone.shape[-1], dtype=fit.dtype)
        places = places + (lax.axis_index(row_axes) * math.sqrt(2) if row_axes else 0)
        marks = xp.sqrt(weights) * (1 + places * _GOLDEN % 1) / residuals.rounding
        marks = xp.where(lone, marks, 0) / (2 * xp.sqrt(count + 1))[..., None]
        return zeros + matvec(residuals.rows.mT, marks)

    floor, drift, resting = stop_gradient(
        (floor, drift, if_any(lone, direction, lambda: zeros))
    )
    products, resting = across(row_axes, (meat.products, resting))
    df = xp.broadcast_to(meat.df, floor.shape).astype(np.int32)
    return Sandwich(products * meat.factor[..., None, None], floor, drift, resting, df)


def gram(rows: Float[Any, "*batch n p"]) -> Float[Any, "*batch p p"]:
    """`rows.T @ rows`. XLA is faster, and rounds less, if it sums in runs."""
    xp, (*batch, n, p) = namespace(rows), rows.shape
    if xp is np or not isinstance(n, int):
        return matmul(rows.mT, rows)
    runs, length = even_split(max(n, 1), max(_RUN, 4 * p))
    padding = [(0, 0)] * len(batch) + [(0, runs * length - n), (0, 0)]
    rows = xp.pad(rows, padding).reshape(*batch, runs, length, p)
    return lax.optimization_barrier(matmul(rows.mT, rows)).sum(-3)

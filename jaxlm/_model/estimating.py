"""From checked arrays to `Estimates`: transform the rows, solve, and sum the scores."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlm._linalg import engine
from jaxlm._linalg.effects import Factor
from jaxlm._model import absorbing, whitening
from jaxlm._model.covariances.clustered import Clustered
from jaxlm._model.covariances.sandwich import sandwich
from jaxlm._model.estimates import Estimates, with_rank
from jaxlm._model.layout import Layout, Plan
from jaxlm._model.residuals import over_rows
from jaxlm._runtime.namespace import namespace, nowhere


class Arrays(NamedTuple):
    """The arrays of a fit, laid out as `fit` takes them. A code of -1 is missing.

    Attributes:
        labels: The codes or times that the covariance takes.
        factors: The codes of each absorbed factor.
        correlation: Of the errors.
    """

    X: Any
    y: Any
    weights: Any = None
    labels: tuple[Any, ...] = ()
    factors: tuple[Any, ...] = ()
    correlation: Any = None

    def labelled(self, dtype: np.dtype) -> "Arrays":
        """Without missing codes: such a row is missing, as one without a weight is."""
        xp, codes = namespace(self), (*self.labels, *self.factors)
        gaps = functools.reduce(xp.logical_or, (a < 0 for a in codes), False)
        if nowhere(gaps):
            return self
        weights = self.weights
        if weights is None:
            weights = xp.ones((*[1] * (self.X.ndim - 2), self.X.shape[-2]), dtype)
        gaps = gaps[..., None] if weights.ndim == self.X.ndim else gaps
        labels, factors = jax.tree.map(
            lambda a: xp.maximum(a, 0), (self.labels, self.factors)
        )
        weights = xp.where(gaps & (weights != 0), np.nan, weights)
        return self._replace(weights=weights, labels=labels, factors=factors)


def estimate(arrays: Arrays, *, plan: Plan) -> Estimates:
    X, y, weights, labels, codes, correlation = arrays.labelled(plan.dtype)
    X, y, weights = plan.cast((X, y, weights))
    layout = Layout.of(X, y, weights, plan)
    labels = [with_rank(a, X.ndim - 1) for a in labels]
    data, parameters = layout.data(X, y, weights), None
    if codes:
        factors = list(map(Factor, codes, plan.levels))
        data, solution, absorbed = absorbing.solve(data, plan.drop, factors)
        fit = layout.estimates(solution, absorbed)
        X, y, weights = layout.arrays(data)
        labels = [a[..., None, :] for a in labels] if layout.separate else labels
        if isinstance(plan.covariance, Clustered):
            count = absorbing.unnested(factors, labels[:2], weights > 0)
            parameters = (solution[0].rank + count)[..., None]
    elif correlation is not None:
        if layout.separate:
            correlation = _for_each_response(correlation)
        fit = layout.estimates(
            whitening.solve(data, plan.drop, correlation, plan.intercept)
        )
    else:
        fit = layout.estimates(
            engine.solve(data, plan.drop, plan.row_axes, None, plan.intercept)
        )
    return with_covariance(fit, Arrays(X, y, weights, tuple(labels)), plan, parameters)


def with_covariance(
    fit: Estimates, arrays: Arrays, plan: Plan, parameters: Any = None
) -> Estimates:
    """With the robust covariance of the `plan`, if it has one."""
    if plan.covariance is None:
        return fit
    each = functools.partial(sandwich, covariance=plan.covariance, row_axes=plan.row_axes)
    return fit._replace(
        sandwich=over_rows(each, fit, *arrays[:3], parameters, *arrays.labels)
    )


def _for_each_response(correlation: Any) -> Any:
    if isinstance(correlation, whitening.Autoregression):
        return correlation._replace(rho=correlation.rho[..., None])
    return correlation[..., None, :, :]

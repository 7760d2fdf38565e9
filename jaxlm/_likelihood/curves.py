"""The nonlinear fit of one dataset, from its start to the linear model at its optimum."""

from typing import Any, cast

import jax.numpy as jnp
from jax import Array, lax

from jaxlm._likelihood.means import Dataset, Model, linearise
from jaxlm._likelihood.user_functions import Versioned
from jaxlm._linalg import derivatives, engine
from jaxlm._linalg.small import matmul, nonzero
from jaxlm._linalg.solution import ResponseSolution, Solution
from jaxlm._linalg.triangle import Data
from jaxlm._model.estimates import Estimates, nan_where
from jaxlm._optimize import implicit, marquardt
from jaxlm._runtime import control


def fit_curve(
    model: Versioned[Model], dataset: Dataset, init: Array, *bounds: Array, drop: bool
) -> Estimates:
    """A coefficient on one of the `bounds` has a column of zeros, and so is aliased."""
    dataset = dataset.without_gaps() if drop else dataset
    init = control.varying_like(init, (dataset, bounds))
    mean, constants = model.value.opened(init, dataset.X)
    lower, upper = bounds or (-jnp.inf, jnp.inf)
    init = jnp.where((lower <= init) & (init <= upper), init, jnp.nan)

    def residuals(coef: Array, data: Any) -> Array:
        dataset, constants = data
        return dataset.weigh(dataset.y - mean(coef, dataset.X, constants))

    given = lax.stop_gradient((dataset, constants))
    response = dataset.weigh(dataset.y)
    limits = cast("Any", bounds and (lower, upper)) or None
    end = marquardt.minimise(residuals, init, given, response, limits)
    on_bound = (end.coef == lower) | (end.coef == upper)
    held = on_bound if bounds else jnp.zeros(len(init), bool)

    def rows(coef: Array, dataset: Dataset, constants: Any) -> Data:
        values, jacobian = linearise(lambda c: mean(c, dataset.X, constants), coef)
        weights = None if dataset.weights is None else dataset.weights[:, None]
        return Data(
            jnp.where(held[None], 0, jacobian), (dataset.y - values)[:, None], weights
        )

    solution = engine.solve(rows(end.coef, *given))
    design = solution[0]
    # Row j is the way in which all coefficients move with the j-th.
    directions = matmul(design.root / nonzero(design.unit_stderr)[:, None], design.root.T)
    converged = (
        end.stationary
        & (design.aliased == held).all()
        # Nothing keeps a coefficient on its bound if it has no effect there.
        & ((end.lengths > 0) | (lower == upper)).all()
        & marquardt.is_finite_minimum(residuals, end, given, directions)
    )
    if model.traced:

        def placed(free: Array, limit: Array) -> Array:
            return jnp.where(held, limit, free)

        def objective(free: Array, data: Any) -> Array:
            dataset, constants, limit = data
            errors = (dataset.y - mean(placed(free, limit), dataset.X, constants)) / unit
            # The second term keeps the Hessian invertible.
            return (dataset.each_weight * errors**2).sum() + (
                jnp.where(held, free - end.coef, 0) ** 2
            ).sum()

        def results(free: Array, data: Any) -> Estimates:
            dataset, constants, limit = data
            coef = placed(free, limit)
            linear = solution[0], solution[1]._replace(coef=0 * solution[1].coef)
            linear = derivatives.attach(rows(coef, dataset, constants), linear, drop=False)
            return _estimates(coef, linear, dataset, end.rounding)

        unit = nonzero(jnp.maximum(end.norm, end.rounding))
        limit = jnp.where(held, jnp.where(end.coef == lower, lower, upper), 0 * end.coef)
        data = dataset.with_stand_ins(model.value, end.coef), constants, limit
        basis = design.root * unit + jnp.diag(held.astype(init.dtype))
        fit = implicit.at_optimum(objective, results, end.coef, basis, converged, data)
    else:
        fit = _estimates(end.coef, solution, dataset, end.rounding)

    unusable = ~jnp.isfinite(dataset.weigh(dataset.X.sum(-1) + dataset.y)).all()
    coef = nan_where(jnp.broadcast_to(unusable & ~converged, init.shape), fit.response.coef)
    rss = nan_where(~converged, fit.response.rss)
    return fit._replace(
        response=fit.response._replace(coef=coef, pivoted_coef=coef, rss=rss)
    )


def _estimates(
    coef: Array, linear: Solution, dataset: Dataset, rounding: Array
) -> Estimates:
    """The model's estimates, from the `linear` fit of its residuals to its Jacobian."""
    (design, response), weights = linear, dataset.each_weight
    y = jnp.where(weights == 0, 0, dataset.y)
    y -= (weights * y).sum() / nonzero(weights.sum())
    # The residuals of an exact fit may be all 0, so they cannot set the scale alone.
    own = jnp.where(response.rss[0] > 0, response.scale[0], 0)
    scale = lax.stop_gradient(nonzero(jnp.maximum(own, rounding)))
    floor = (rounding / scale) ** 2
    rss = response.rss[0] * (own / scale) ** 2
    rss = rss - lax.stop_gradient(jnp.where(rss <= floor, rss, 0))
    centred = (weights * (y / scale) ** 2).sum()
    # As if there were a constant column, which takes R-squared about the mean.
    return Estimates(
        design._replace(constant=jnp.arange(len(coef)) == 0),
        ResponseSolution(coef, scale, rss, centred - rss, centred > floor, rounding, coef),
    )

"""Predictions, their intervals and residuals, for rows that the caller supplies."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm._distributions import quantiles
from jaxlm._inputs.arguments import read_values
from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._inputs.checks import Shape, check_not_negative
from jaxlm._linalg.small import matvec, replace
from jaxlm._model.contrasts import Contrasts, inestimable
from jaxlm._model.estimates import Estimates, nan_where
from jaxlm._runtime.namespace import AnyArray

if TYPE_CHECKING:
    from jaxtyping import Float

# Gives a model's mean at some rows, and its Jacobian in the coefficients.
type Linearise = Callable[[Estimates, Array], tuple[Array, Array]]


def prediction_shape(coef: Shape, many: bool, X: Shape) -> Shape:
    """The shape of the predictions for `X`, after checking that it suits the fit."""
    *batch, p = coef
    responses = [batch.pop()] if many else []
    if len(X) < 2 or X[-1] != p:
        remedy = "Build it as the fitted design was built."
        if len(X) == 1 and X[0] == p:
            remedy = "For one row, pass `X[None]`."
        elif (X[-1] if len(X) > 1 else 1) == p - 1:
            remedy = "If the fit has an intercept, pass `jaxlm.add_intercept(X)`."
        raise ValueError(f"`X` has shape {X}, but needs rows of {p} columns. {remedy}")
    try:
        return (
            *(jnp.broadcast_shapes(batch, X[:-2]) if batch else X[:-2]),
            X[-2],
            *responses,
        )
    except ValueError:
        raise ValueError(
            f"`X` has shape {X}, but the fit's batch has shape {tuple(batch)}. Pass rows "
            "for each dataset, or one matrix for all."
        ) from None


def linear(fit: Estimates, X: Float[Array, "*batch m p"]) -> tuple[Array, Array]:
    """`X @ coef`, or NaN for a row that the fitted design cannot estimate; and `X`."""
    return replace(inestimable(fit.design, X), np.nan, matvec(X, fit.response.coef)), X


def predict(
    fit: Estimates, X: Float[Array, "*batch m p"], *, many: bool, linearise: Linearise
) -> Float[Array, "*batch m"] | Float[Array, "*batch m q"]:
    values, _ = linearise(fit, fit.cast(X)[..., None, :, :] if many else fit.cast(X))
    return values.mT if many else values


def residuals(
    fit: Estimates, X: Array, y: Array, *, many: bool, linearise: Linearise
) -> Array:
    return fit.cast(y) - predict(fit, X, many=many, linearise=linearise)


def interval(
    fit: Estimates,
    X: Float[Array, "*batch m p"],
    weights: Array | None,
    log_alpha: Array,
    *,
    many: bool,
    linearise: Linearise,
    simultaneous: bool = False,
) -> Array:
    """Bounds for new responses, with `weights` laid out like them, or for the mean."""
    values, jacobian = linearise(fit, fit.cast(X)[..., None, :, :] if many else fit.cast(X))
    xp, rows = fit.xp, Contrasts.of(fit, jacobian)._replace(estimate=values)
    if weights is not None:
        weights = fit.cast(xp.atleast_2d(weights).mT if many else weights)
        noise = fit.with_stand_ins()[0].sigma[..., None] / xp.sqrt(weights)
        rows = rows._replace(stderr=xp.hypot(rows.stderr, noise))
    if simultaneous:
        # Working and Hotelling's band is the projection of the region for all coefficients.
        rank = fit.cast(xp.maximum(fit.rank, 1))[..., None]
        f = quantiles.critical_value(fit.cast(log_alpha), rank, rows.df)
        critical = xp.sqrt(rank * f)
        if fit.sandwich:
            # With too few clusters for a joint test, there is no such region.
            critical = nan_where(rank > rows.df, critical)
    else:
        critical = quantiles.critical_t(fit.cast(log_alpha), rows.df)
    bounds = rows.bounds(critical)
    return bounds.swapaxes(-2, -3) if many else bounds


band = partial(interval, simultaneous=True)


def read_weights(weights: ArrayLike, shape: Shape, many: bool) -> AnyArray:
    """The weights of new rows, so that they broadcast to predictions of this `shape`."""
    weights = real_array("weights", weights)
    if many and 0 < weights.ndim < len(shape):
        weights = read_values("weights", weights, shape[:-1], "row")[..., None]
    check_not_negative(weights)
    return read_values("weights", weights, shape, "row")

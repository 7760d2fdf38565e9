"""Predictions and residuals for rows that the caller supplies."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._numerics.small import anywhere, einsum
from jaxlm._numerics.solution import DesignSolution, ResponseSolution
from jaxlm._numerics.tolerances import estimable_tolerance

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

Shape = tuple[int, ...]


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
        return (*jnp.broadcast_shapes(tuple(batch), X[:-2]), X[-2], *responses)
    except ValueError:
        raise ValueError(
            f"`X` has shape {X}, but the fit's batch has shape {tuple(batch)}. Pass rows "
            "for each dataset, or one matrix for all."
        ) from None


@partial(jax.jit, static_argnames="many")
def predict(
    design: DesignSolution,
    response: ResponseSolution,
    X: Float[Array, "*batch m p"],
    *,
    many: bool,
) -> Float[Array, "*batch m"] | Float[Array, "*batch m q"]:
    """`X @ coef`, or NaN for a row that the fitted design cannot estimate."""
    coef, X = response.coef, X.astype(response.coef.dtype)
    if not many:
        basis, aliased, coef = (
            design.basis[..., None, :, :],
            design.aliased[..., None, :],
            coef[..., None, :],
        )
    else:
        basis, aliased = design.basis, design.aliased
    check = partial(_inestimable, *lax.stop_gradient((basis, aliased, X)))
    shape = jax.eval_shape(check).shape
    missing = lax.cond(anywhere(aliased), check, lambda: jnp.zeros(shape, bool))
    values = jnp.where(missing, jnp.nan, einsum("...mp,...qp->...mq", X, coef))
    return values if many else values[..., 0]


@partial(jax.jit, static_argnames="many")
def residuals(
    design: DesignSolution, response: ResponseSolution, X: Array, y: Array, *, many: bool
) -> Array:
    return y.astype(response.coef.dtype) - predict(design, response, X, many=many)


def _inestimable(
    basis: Float[Array, "*batch q p p"],
    aliased: Bool[Array, "*batch q p"],
    X: Float[Array, "*batch m p"],
) -> Bool[Array, "*batch m q"]:
    """Whether a row leaves the fitted rows' span by more than rounding can explain."""
    along = partial(einsum, "...mp,...qpj->...mqj")
    parts, aliased = along(X, basis), aliased[..., None, :, :]
    # A null vector is known to rounding on the fitted rows, and less well far from them.
    distance = jnp.linalg.norm(jnp.where(aliased, 0, parts), axis=-1, keepdims=True)
    rounding = estimable_tolerance(X.dtype) * (along(jnp.abs(X), jnp.abs(basis)) + distance)
    return (aliased & (jnp.abs(parts) > rounding)).any(-1)

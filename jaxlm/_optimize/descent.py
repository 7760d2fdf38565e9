"""Minimising a smooth loss with optax, and finishing with Newton's method."""

from __future__ import annotations

__lazy_modules__ = ["optax"]

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxlm._linalg.small import inverse_cholesky, matvec
from jaxlm._linalg.tolerances import estimable_tolerance
from jaxlm._runtime import control

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

_MOST_ROUNDS = 1000
_STEPS_IN_A_ROUND = 20


class Point(NamedTuple):
    """A point, its loss, and Newton's view of it: NaN unless the loss is strictly convex.

    `root` is that of the inverse Hessian, and `distance` the squared length of `step` in
    standard errors.
    """

    flat: Float[Array, " p"]
    value: Float[Array, ""]
    root: Float[Array, "p p"]
    step: Float[Array, " p"]
    distance: Float[Array, ""]

    @classmethod
    def at(cls, loss: Callable[[Array], Array], flat: Array) -> "Point":
        def gradient(flat: Array) -> tuple[Array, tuple[Array, Array]]:
            value, slope = jax.value_and_grad(loss)(flat)
            return slope, (value, slope)

        hessian, (value, slope) = jax.jacfwd(gradient, has_aux=True)(flat)
        root = inverse_cholesky(hessian)
        inflation = (root * root).sum(1) * jnp.diag(hessian)
        root = jnp.where(
            (inflation * estimable_tolerance(flat.dtype) < 1).all(), root, jnp.nan
        )
        whitened = matvec(root.T, slope)
        return cls(flat, value, root, -matvec(root, whitened), (whitened * whitened).sum())


class Descent(NamedTuple):
    point: Point
    optimizer: Any
    newton: Bool[Array, ""]
    rounds: Array
    converged: Bool[Array, ""]
    active: Bool[Array, ""]


def descend(
    loss: Callable[[Array], Array],
    start: Array,
    unravel: Callable[[Array], Any],
    chosen: Any,
) -> Descent:
    """Alternate rounds of the optimiser with Newton steps, while those succeed."""
    optimizer = optax.with_extra_args_support(optax.lbfgs() if chosen is None else chosen)
    # An optimiser that the user chose does all but the last standard error of the way.
    reach = jnp.inf if chosen is None else 1
    eps = float(jnp.finfo(start.dtype).eps)

    def tree_loss(params: Any) -> Array:
        # With `jax_enable_x64` on, a line search widens float32.
        return loss(ravel_pytree(params)[0].astype(start.dtype))

    def climb(_: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        params = unravel(carry[0])
        value, grad = jax.value_and_grad(tree_loss)(params)
        updates, inner = optimizer.update(
            grad, carry[1], params, value=value, grad=grad, value_fn=tree_loss
        )
        return carry[0] + ravel_pytree(updates)[0].astype(start.dtype), inner

    def one_round(state: Descent) -> Descent:
        old, newton, first = state.point, state.newton, state.rounds == 0
        steps = jnp.where(newton | first | ~state.active, 0, _STEPS_IN_A_ROUND)
        flat, inner = control.fori_loop(0, steps, climb, (old.flat, state.optimizer))
        new = Point.at(loss, jnp.where(newton, old.flat + old.step, flat))
        # So close to the top, rounding hides the gain.
        better = (new.value <= old.value) | ((old.distance < 1e-2) & (new.distance < 1e-2))
        accept = first | (jnp.isfinite(new.value) & (better | ~newton))
        # On the way to a maximum at infinity, the distance falls but the curvature drifts.
        errors = [(point.root * point.root).sum(1) for point in (old, new)]
        steady = (jnp.abs(errors[1] / errors[0] - 1) < eps**0.25).all()
        close = (new.distance < eps**1.25) | (
            (4 * new.distance > old.distance) & (new.distance < 1e-2)
        )
        converged = newton & accept & steady & close
        again = accept & (new.distance < reach)
        stuck = ~newton & ~again & ~first & (~accept | (new.flat == old.flat).all())
        point = jax.tree.map(partial(jnp.where, accept), new, old)
        active = (
            ~converged & ~stuck & jnp.isfinite(point.value) & (state.rounds < _MOST_ROUNDS)
        )
        return Descent(point, inner, again, state.rounds + 1, converged, active)

    zero, no = jnp.zeros((), start.dtype), jnp.array(False)
    blank = Point(start, zero, jnp.eye(len(start), dtype=start.dtype), start, zero)
    state = Descent(blank, optimizer.init(unravel(start)), no, jnp.int32(0), no, ~no)
    return control.while_loop(lambda state: state.active, one_round, state)


def is_finite_minimum(loss: Callable[[Array], Array], point: Point) -> Bool[Array, ""]:
    """Whether the gradient changes as the Hessian says, a little way off in each direction.

    On the way to a minimum at infinity, as under separation, the gradient rounds to 0 and
    Newton's method stops. A standard error is then so long that a small share of it leads
    back to where the loss is steep, or on to where it is flat.
    """
    eps = float(jnp.finfo(point.flat.dtype).eps)
    share = jnp.maximum(eps ** (1 / 3), 8 * jnp.sqrt(point.distance))
    steps = share * jnp.concatenate([point.root.T, -point.root.T])

    def departure(step: Array) -> Array:
        slope = jax.grad(loss)(point.flat + point.step + step)
        return jnp.abs((slope * step).sum() / share**2 - 1)

    # A step that is tiny beside the parameters may be lost in their rounding.
    far = (jnp.abs(steps) > 1e-3 * jnp.abs(point.flat)[None]).any(1)
    return ~(far & (jax.vmap(departure)(steps) > 0.5)).any()

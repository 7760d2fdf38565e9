"""Nonlinear least squares, within bounds, by Levenberg and Marquardt's iteration.

Residuals are measured by norms, and gains as shares of the sum of squares. Sums of squares
themselves would leave the range of float32 for responses beyond 1e-19 or 1e19.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm._linalg import engine
from jaxlm._linalg.small import matvec, nonzero, row_sum
from jaxlm._linalg.tolerances import exact_tolerance
from jaxlm._linalg.triangle import Data
from jaxlm._optimize import lockstep

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

type ResidualFunction = Callable[[Array, Any], Array]
type Bounds = tuple[Array, Array]

_MOST_STEPS = 2000
_FIRST_DAMPING = 1e-2


class State(NamedTuple):
    """The best point so far, and what the next step needs.

    Attributes:
        coef: The best coefficients so far.
        norm: The norm of their residuals.
        rounding: The norm of the residuals that rounding alone could leave there.
        lengths: The norms of the Jacobian's columns there.
        sizes: The recent absolute values of the coefficients.
        trial: The coefficients to try next.
        retry: Whether `trial` is `coef`, from which a step with more damping must be made.
        promised: The share of the sum of squares that `trial` should gain.
        newton: The last step of Gauss and Newton, or NaN if the step was damped.
        taken: The step that was taken instead.
        damping: Marquardt's parameter.
        slight: A damping that hardly shortens a step in any direction.
        caution: The factor on `damping` if the trial fails.
        steps: How many trials there have been.
        stationary: Whether no step can gain more than rounding.
        active: Whether to go on.
    """

    coef: Float[Array, " p"]
    norm: Float[Array, ""]
    rounding: Float[Array, ""]
    lengths: Float[Array, " p"]
    sizes: Float[Array, " p"]
    trial: Float[Array, " p"]
    retry: Bool[Array, ""]
    promised: Float[Array, ""]
    newton: Float[Array, " p"]
    taken: Float[Array, " p"]
    damping: Float[Array, ""]
    slight: Float[Array, ""]
    caution: Float[Array, ""]
    steps: Int[Array, ""]
    stationary: Bool[Array, ""]
    active: Bool[Array, ""]

    @property
    def tolerance(self) -> Float[Array, ""]:
        """A gain this small, as a share of the sum of squares, is not worth a step."""
        eps = jnp.finfo(self.norm.dtype).eps
        return eps + (self.rounding / nonzero(self.norm)) ** 2


def minimise(
    residuals: ResidualFunction,
    init: Float[Array, " p"],
    data: Any,
    response: Float[Array, " n"],
    bounds: Bounds | None,
) -> State:
    """Minimise the squares of `residuals(coef, data)`, which are `response` less a mean."""
    zero, zeros, no = jnp.zeros_like(init[0]), jnp.zeros_like(init), jnp.array(False)
    start = State(
        *(init, zero, zero, zeros, zeros),
        *(init, ~no, zero, zeros + jnp.nan, zeros),
        *(zero + _FIRST_DAMPING, zero, zero + 2, jnp.int32(0), no, ~no),
    )
    p = len(init)
    cost = 6 * (len(response) + 2 * p) * (p + 1) * init.dtype.itemsize
    data = data, norm(response), bounds
    end = lockstep.iterate(partial(_step, residuals), start, data, cost)
    # The last step is too short to need judging.
    return end._replace(coef=jnp.where(end.stationary, end.trial, end.coef))


def is_finite_minimum(
    residuals: ResidualFunction, end: State, data: Any, directions: Float[Array, "k p"]
) -> Bool[Array, ""]:
    """Whether the residuals move as the Jacobian says that they do, in each direction.

    On the way to a minimum at infinity, the iteration stops once all that is left to gain
    is below its tolerance. So a step that should move the residuals by several times the
    tolerance cannot do so, and it changes a coefficient by much of its size.

    Args:
        residuals: The function that was minimised.
        end: Where the iteration stopped.
        data: The other argument of `residuals`.
        directions: Steps that each move the linearised residuals by 1.
    """
    distance = 8 * end.norm * jnp.sqrt(end.tolerance)
    distance = jnp.where(end.norm == 0, 8 * end.rounding, distance)
    steps = distance * jnp.concatenate([directions, -directions])
    centre = residuals(end.coef, data)
    moved = jax.vmap(lambda step: norm(residuals(end.coef + step, data) - centre))(steps)
    far = (jnp.abs(steps) > 1e-3 * jnp.abs(end.coef)[None]).any(1)
    # A curved valley can lengthen the move, but not by orders of magnitude.
    return ~(far & ((moved < distance / 2) | (moved > 100 * distance))).any()


def norm(values: Float[Array, "*batch n"]) -> Float[Array, "*batch"]:
    """The Euclidean norm, even where the squares are out of range."""
    peak = jnp.abs(values).max(-1, initial=0)
    return peak * jnp.sqrt(((values / nonzero(peak)[..., None]) ** 2).sum(-1))


def _step(function: ResidualFunction, old: State, everything: Any) -> State:
    """Judge the trial point. If it is better, step on from it; if not, go back."""
    data, response_norm, bounds = everything
    slopes, residuals = jax.jacfwd(lambda c: (function(c, data),) * 2, has_aux=True)(
        old.trial
    )
    lengths = norm(slopes.T)
    rounding = response_norm + row_sum(jnp.abs(old.trial) * lengths)
    new = old._replace(
        coef=old.trial,
        norm=norm(residuals),
        rounding=exact_tolerance(residuals.dtype) * rounding,
        lengths=lengths,
        sizes=jnp.maximum(0.8 * old.sizes, jnp.abs(old.trial)),
        retry=jnp.array(False),
    )

    # Close to the minimum, rounding hides the gain, and the linear model is trusted.
    shrinkage = new.norm / nonzero(old.norm)
    noise = 2 * old.rounding / nonzero(old.norm) + 8 * jnp.finfo(rounding.dtype).eps
    success = (1 - shrinkage**2 + noise) / (jnp.maximum(old.promised, 0) + noise)
    # There is no way back from a plateau on which a coefficient has lost its effect.
    plateau = (lengths < 1e-2 * jnp.minimum(shrinkage, 1) * old.lengths).any()
    better = (success > 1e-4) & ~plateau & jnp.isfinite(new.norm + rounding)

    stalled = old.promised <= old.tolerance
    eased = old.damping * jnp.maximum(1 - (2 * success - 1) ** 3, 0.1)
    eased = jnp.where((eased < 0.05 * old.slight) | stalled, 0, eased)
    new = new._replace(
        damping=jnp.where(old.retry, old.damping, eased),
        caution=jnp.where(old.retry, old.caution, jnp.where(stalled, 2 * old.caution, 2)),
    )
    back = old._replace(
        trial=old.coef,
        retry=jnp.array(True),
        newton=old.newton * jnp.nan,
        damping=jnp.where(old.damping == 0, old.slight, old.damping * old.caution),
        caution=2 * old.caution,
    )
    new = _choose(old.retry | better, _propose(new, -slopes, residuals, bounds), back)
    # Caution grows with each failure, and with each step that gains next to nothing.
    hopeless = ~jnp.isfinite(new.promised + new.norm) | (new.caution > 2.0**16)
    active = ~new.stationary & ~hopeless & (old.steps < _MOST_STEPS)
    return _choose(old.active, new._replace(steps=old.steps + 1, active=active), old)


def _propose(
    state: State, jacobian: Array, residuals: Array, bounds: Bounds | None
) -> State:
    """Choose the next trial, from the Jacobian and the residuals at `state.coef`."""
    coef, unit = state.coef, 1 / nonzero(state.norm)
    # Damping resists a change that is large beside the coefficient itself. So a poor start
    # does not run off along a valley in which one coefficient makes up for another.
    relative = jnp.maximum(state.norm / nonzero(state.sizes), 0.03 * state.lengths)
    scales = jnp.where(state.sizes == 0, state.lengths, relative)
    diagonal = jnp.sqrt(state.damping) * scales

    held = jnp.zeros(len(coef), bool)
    if bounds:
        pull = matvec(jacobian.T, residuals * unit)
        held = ((coef <= bounds[0]) & (pull <= 0)) | ((coef >= bounds[1]) & (pull >= 0))
    step, unit_stderr = _damped_step(jacobian, residuals, diagonal, held)
    moved = matvec(jacobian, step) * unit
    stationary = (state.damping == 0) & (row_sum(moved**2) <= state.tolerance)

    trial = coef + step
    if bounds:
        # What would cross a bound stops on it, and the others are solved for again.
        stopped = jnp.clip(trial, *bounds)
        held |= stopped != trial
        rest = residuals - matvec(jacobian, jnp.where(held, stopped - coef, 0))
        step, _ = _damped_step(jacobian, rest, diagonal, held)
        trial = jnp.where(held, stopped, jnp.clip(coef + step, *bounds))
        step = trial - coef
        moved = matvec(jacobian, step) * unit
    promised = row_sum(moved * (2 * residuals * unit - moved))

    # Undamped steps shrink by a steady factor, so a secant finds their limit sooner. This
    # is Anderson's acceleration with a memory of one step.
    newton = jnp.where(state.damping == 0, step, jnp.nan)
    change = matvec(jacobian, newton - state.newton) * unit
    share = row_sum(change * moved) / row_sum(change**2)
    secant = trial - share * (newton - state.newton + state.taken)
    near = (promised < 1e-2) & jnp.isfinite(share) & ~stationary
    if bounds:
        near &= ((secant == jnp.clip(secant, *bounds)) & (~held | (secant == trial))).all()
    trial = jnp.where(near, secant, trial)
    return state._replace(
        trial=trial,
        promised=promised,
        newton=newton,
        taken=trial - coef,
        slight=1 / nonzero(row_sum((scales * unit_stderr) ** 2)),
        stationary=stationary,
    )


def _damped_step(
    jacobian: Array, residuals: Array, diagonal: Array, held: Bool[Array, " p"]
) -> tuple[Array, Array]:
    """The step, and its standard errors for residuals of variance 1."""
    X = jnp.where(held[None], 0, jacobian), jnp.diag(jnp.where(held, 1, diagonal))
    Y = jnp.pad(residuals, (0, len(diagonal)))[:, None]
    design, response = engine.solve(Data(jnp.concatenate(X), Y))
    return jnp.where(held, 0, response.coef[0]), jnp.where(held, 0, design.unit_stderr)


def _choose(flag: Array, yes: State, no: State) -> State:
    return jax.tree.map(partial(jnp.where, flag), yes, no)

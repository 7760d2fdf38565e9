"""Nonlinear least squares by Levenberg and Marquardt's iteration, on the QR engine."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm._linalg import engine, tuning
from jaxlm._linalg.engine import Solution
from jaxlm._linalg.rows import Data
from jaxlm._linalg.small import dots, matvec, nonzero, row_sum, total
from jaxlm._linalg.tolerances import exact_tolerance
from jaxlm._optimize import lockstep

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

# From the coefficients and the data to the weighted Jacobian, residuals and response.
type Linearise = Callable[[Array, Any], tuple[Array, Array, Array]]

_MOST_STEPS = 2000
_FIRST_DAMPING = 1e-3


class Outcome(NamedTuple):
    """Where the iteration stopped.

    Attributes:
        coef: The best coefficients found.
        converged: Whether they are a minimum at which the Jacobian has full rank.
        rounding: Norm of a residual that rounding alone could leave.
        solution: The fit of the weighted residuals to the weighted Jacobian.
    """

    coef: Float[Array, " p"]
    converged: Bool[Array, ""]
    rounding: Float[Array, ""]
    solution: Solution


class _State(NamedTuple):
    outcome: Outcome
    trial: Float[Array, " p"]
    promised: Float[Array, ""]
    jacobian: Float[Array, "n p"]
    residuals: Float[Array, " n"]
    rss: Float[Array, ""]
    lengths: Float[Array, " p"]
    sizes: Float[Array, " p"]
    damping: Float[Array, ""]
    caution: Float[Array, ""]
    steps: Int[Array, ""]
    active: Bool[Array, ""]

    @property
    def finished(self) -> Outcome:
        """With the last step taken, which is too short to need judging."""
        coef = jnp.where(self.outcome.converged[..., None], self.trial, self.outcome.coef)
        return self.outcome._replace(coef=coef)


def minimise(linearise: Linearise, init: Array, data: Any) -> Outcome:
    """Minimise one sum of squares. Under `vmap`, slow members hold up only each other."""
    jacobian, residuals, _ = jax.eval_shape(linearise, init, data)
    jacobian, residuals = (jnp.zeros(a.shape, a.dtype) for a in (jacobian, residuals))
    return lockstep.iterate(
        lambda state, data: _step(state, *linearise(state.trial, data)),
        _start(init, jacobian, residuals),
        data,
        cost=32 * jacobian.nbytes,
    ).finished


def _damped_fit(jacobian: Array, residuals: Array, diagonal: Array) -> Solution:
    X = jnp.concatenate([jacobian, jnp.diag(diagonal)])
    Y = jnp.pad(residuals, (0, len(diagonal)))[:, None]
    return engine.solve(Data(X, Y, None), False, tuning.default())


def _start(init: Array, jacobian: Array, residuals: Array) -> _State:
    shapes = jax.eval_shape(lambda: _damped_fit(jacobian, residuals, init))
    solution = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), shapes)
    zero = jnp.zeros((), init.dtype)
    return _State(
        Outcome(init, jnp.array(False), zero, solution),
        trial=init,
        promised=zero,
        jacobian=jacobian,
        residuals=residuals,
        rss=zero + jnp.inf,
        lengths=jnp.zeros_like(init),
        sizes=jnp.zeros_like(init),
        damping=zero + _FIRST_DAMPING,
        caution=zero + 2,
        steps=jnp.int32(0),
        active=jnp.array(True),
    )


def _step(old: _State, jacobian: Array, residuals: Array, y: Array) -> _State:
    """Judge the trial point, at which the rest was computed, and choose the next."""
    eps, first = float(jnp.finfo(residuals.dtype).eps), old.steps == 0
    rss, y_squares, *columns = dots([(a, a) for a in (residuals, y, *jacobian.T)])
    lengths = jnp.sqrt(jnp.stack(columns))
    rounding = exact_tolerance(y.dtype) * (
        jnp.sqrt(y_squares) + row_sum(jnp.abs(old.trial) * lengths)
    )
    # Close to the minimum, rounding hides the gain, and the linear model is trusted.
    noise = 2 * old.outcome.rounding * jnp.sqrt(old.rss) + 8 * eps * old.rss
    gain = jnp.where(first, 1, (old.rss - rss + noise) / (old.promised + noise))
    accept = old.active & (gain > 1e-4) & jnp.isfinite(rss + rounding)
    coef, rounding, jacobian, residuals, rss, lengths = jax.tree.map(
        lambda new, kept: jnp.where(accept, new, kept),
        (old.trial, rounding, jacobian, residuals, rss, lengths),
        (
            old.outcome.coef,
            old.outcome.rounding,
            old.jacobian,
            old.residuals,
            old.rss,
            old.lengths,
        ),
    )

    # Damping is in units of the Jacobian's columns. Far from the data it also keeps a
    # coefficient from changing by many times its size, and so from running off a plateau.
    sizes = jnp.maximum(old.sizes, jnp.abs(coef))
    units = jnp.maximum(lengths, jnp.sqrt(rss) / jnp.where(sizes == 0, jnp.inf, sizes))
    # Damping below `slight` hardly shortens a step in any direction.
    slight = 1 / nonzero(row_sum((units * old.outcome.solution[0].unit_stderr) ** 2))
    eased = old.damping * jnp.maximum(1 - (2 * gain - 1) ** 3, 0.1)
    stalled = _negligible(old.promised, old.rss, old.outcome.rounding)
    eased = jnp.where((eased < 0.05 * slight) | stalled, 0, eased)
    raised = jnp.where(old.damping == 0, slight, old.damping * old.caution)
    damping = jnp.where(first | ~old.active, old.damping, jnp.where(accept, eased, raised))

    diagonal = jnp.sqrt(damping) * units
    design, response = solution = _damped_fit(jacobian, residuals, diagonal)
    change = response.coef[0]
    moved = total(matvec(jacobian, change) ** 2)
    promised = moved + 2 * row_sum((diagonal * change) ** 2)
    # On the way to a minimum at infinity, the gain falls but the Jacobian keeps shrinking.
    steady = (lengths >= 0.9 * old.lengths).all()
    stationary = (damping == 0) & _negligible(moved, rss, rounding) & steady
    converged = stationary & ~design.aliased.any() & jnp.isfinite(rss)
    converged = jnp.where(old.active, converged, old.outcome.converged)
    # An undamped step that fails where damped ones have stalled leads nowhere.
    hopeless = (
        ~jnp.isfinite(promised + rss) | (old.caution > 2.0**16) | (old.steps >= _MOST_STEPS)
    )
    return _State(
        Outcome(coef, converged, rounding, solution),
        trial=coef + change,
        promised=promised,
        jacobian=jacobian,
        residuals=residuals,
        rss=rss,
        lengths=lengths,
        sizes=sizes,
        damping=damping,
        caution=jnp.where(accept & ~stalled, 2, 2 * old.caution),
        steps=old.steps + 1,
        active=old.active & ~stationary & ~hopeless,
    )


def _negligible(gain: Array, rss: Array, rounding: Array) -> Bool[Array, ""]:
    """Whether a step hardly moves the fitted values, beside residuals or rounding."""
    return gain <= float(jnp.finfo(gain.dtype).eps) ** 1.1 * rss + rounding**2

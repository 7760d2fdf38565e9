"""The fit under a linear hypothesis."""

from functools import partial

import numpy as np
from jax import Array

from jaxlm._linalg.blocks import blockwise
from jaxlm._linalg.small import matvec, row_sum
from jaxlm._linalg.solution import with_pivoted
from jaxlm._linalg.tolerances import estimable_tolerance
from jaxlm._model import contrasts
from jaxlm._model.estimates import Constraint, Estimates, nan_where, with_rank
from jaxlm._model.hypotheses import Hypothesis, cost, own_axes
from jaxlm._runtime.namespace import stop_gradient


def constrain(fit: Estimates, A: Array, b: Array) -> Estimates:
    """The least-squares fit among those with `A @ coef = b`."""
    batch = fit.response.rss.shape
    b = with_rank(b, len(batch) + 1)
    return blockwise(partial(_constrain, A=A), (fit, b), batch, cost(fit))


def _constrain(fit: Estimates, b: Array, A: Array) -> Estimates:
    hypothesis = Hypothesis.of(fit, A)
    hypothesis = hypothesis._replace(axes=hypothesis.axes.repeated())
    xp, b = fit.xp, fit.cast(b)
    along, undefined, null = hypothesis.discrepancy(b)
    axes, response, design = hypothesis.axes, hypothesis.fit.response, fit.design
    equations = hypothesis.df.astype(np.int32)
    earlier = fit.constraint.equations if fit.constraint else 0
    first = not fit.constraint
    fit = fit._replace(constraint=Constraint(equations + earlier, fit.root_sizes))

    # The null vectors lie on axes that no estimable row has a part in, so they stay.
    basis = axes.remove_from(design.basis)
    root = xp.where(design.aliased[..., None, :], 0, basis)
    unit_stderr = contrasts.lengths(fit, root, fit.root_sizes)
    fixed = (unit_stderr == 0)[..., None] & ~design.aliased[..., None, :]

    if first:
        # A coefficient that the rows leave free has lost its error to rounding.
        free = row_sum(own_axes(hypothesis.A).rows.T ** 2) < 0.5
        undefined |= (free & (unit_stderr == 0) & ~design.aliased).any(-1)

    def change(along: Array) -> Array:
        return matvec(hypothesis.fit.root, matvec(axes.rows.mT, along))

    # A second step makes the constraints hold to the rounding of the new coefficients.
    rough = response.coef - change(along)
    coef = rough - change(matvec(axes.transform, matvec(hypothesis.A, rough) - b))
    terms = matvec(abs(hypothesis.A), abs(rough)) + abs(b)
    terms = (
        row_sum(matvec(abs(axes.transform), terms) * axes.kept)[..., None] * fit.root_sizes
    )
    vanished = (unit_stderr == 0) & (abs(coef) <= estimable_tolerance(coef.dtype) * terms)
    coef = coef - stop_gradient(xp.where(vanished, coef, 0))
    added = row_sum((along / response.scale[..., None]) ** 2)
    added = xp.where(null, 0, added)
    solution = (
        design._replace(basis=xp.where(fixed, 0, basis), unit_stderr=unit_stderr),
        response._replace(
            coef=nan_where(undefined[..., None], coef),
            rss=nan_where(undefined, response.rss + added),
            explained=response.explained - added,
        ),
    )
    design, response = with_pivoted(solution, solution)
    return fit._replace(design=design, response=response)

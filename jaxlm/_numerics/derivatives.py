"""Derivatives of every order for the engine's results.

The engine is never differentiated. Its basis makes the design orthonormal and its
coefficients leave only residuals, so in those fixed coordinates the textbook formulas
are well conditioned. The results keep the engine's values and take the derivatives of
the formulas, which XLA removes from a program that asks for none.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._numerics import engine
from jaxlm._numerics.engine import Solution
from jaxlm._numerics.rows import Data
from jaxlm._numerics.small import einsum, inverse_cholesky, nonzero
from jaxlm._numerics.tuning import Tuning


def solve(data: Data, drop: bool, tuning: Tuning) -> Solution:
    """`engine.solve`, differentiable in `data` with the rank and the counts held fixed."""
    return attach(data, engine.solve(lax.stop_gradient(data), drop, tuning))


def attach(data: Data, solution: Solution) -> Solution:
    """The `solution` of `data`, which has no derivatives, with them."""
    design, response = solution
    values = (
        (design.basis, design.unit_stderr, design.log_weight),
        (response.coef, response.rss, response.explained),
    )
    (basis, unit_stderr, log_weight), (coef, rss, explained) = jax.tree.map(
        graft, values, _formulas(data, solution)
    )
    return (
        design._replace(basis=basis, unit_stderr=unit_stderr, log_weight=log_weight),
        response._replace(coef=coef, rss=rss, explained=explained),
    )


@jax.custom_jvp
def stand_in(values: Array) -> Array:
    """`values` with 1 for NaN, so that a result nobody uses adds 0 to a gradient."""
    return jnp.where(jnp.isnan(values), 1, values)


stand_in.defjvp(lambda primals, tangents: (stand_in(*primals), *tangents))


def _formulas(
    data: Data, solution: Solution
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """The solution as a function of the data, up to constants."""
    design, response = solution
    basis, kept = _finite(design.root), ~design.aliased[..., None, :]
    scale = nonzero(_finite(response.scale))[..., None, :]
    # Rows of weight 0 stay in: the results have a one-sided derivative in that weight.
    usable = jnp.isfinite(data.X).all(-1, keepdims=True)
    usable &= jnp.isfinite(data.Y).any(-1, keepdims=True)
    weights = usable.astype(data.X.dtype)
    if data.weights is not None:
        weights = jnp.where(usable, _finite(data.weights), 0)
    X, Y = (jnp.where(usable, _finite(a), 0) for a in (data.X, data.Y))

    z = einsum("...np,...pi->...ni", X, _finite(design.basis))
    r = (Y - einsum("...np,...qp->...nq", X, _finite(response.coef))) / scale
    gram = einsum("...ni,...nj->...ij", weights * z, z)
    effects = jnp.where(kept, einsum("...nq,...ni->...qi", weights * r, z), 0)
    gram, leaks = (jnp.where(kept.mT & columns, gram, 0) for columns in (kept, ~kept))
    leaks = graft(jnp.zeros_like(leaks), leaks)
    eye = jnp.broadcast_to(jnp.eye(z.shape[-1], dtype=z.dtype), gram.shape)
    gram, effects = graft(eye, gram), graft(jnp.zeros_like(effects), effects)
    step = lax.custom_linear_solve(
        partial(einsum, "...ij,...qj->...qi", gram), effects, _unchanged, symmetric=True
    )

    inverse = inverse_cholesky(gram)
    root = einsum("...pi,...ij->...pj", basis, inverse)
    # A null vector moves so as to stay orthogonal to the kept columns.
    null = -einsum("...pj,...ij,...ia->...pa", root, inverse, leaks)
    length = nonzero(_finite(design.unit_stderr))
    squares = ((root / length[..., None]) ** 2).sum(-1)
    y = Y / scale
    mean = (weights * y).sum(-2, keepdims=True) / nonzero(weights.sum(-2, keepdims=True))
    y -= design.has_constant[..., None, None] * mean
    log_weight = jnp.log(jnp.where(weights > 0, weights, 1)).sum((-2, -1))
    rss = (weights * r * r).sum(-2) - (effects * step).sum(-1)
    return (root + null, length * jnp.sqrt(nonzero(squares)), log_weight), (
        einsum("...pi,...qi->...qp", basis, step) * scale.mT,
        rss,
        (weights * y * y).sum(-2) - rss,
    )


@jax.jit
def graft(value: Array, formula: Array) -> Array:
    """`value`, with the derivatives of `formula`.

    Where it is NaN, they are NaN unless they go unused.
    It is presented as the solution `a` of `a - formula * c = value, c = 1`. Unlike a
    `custom_jvp`, a linear solve keeps its rule when `scan` splits a program, so second
    derivatives stay right there. JAX 0.10 can transpose it only as a single array.
    """
    right_side = jnp.stack([value, jnp.ones_like(value)])
    undefined = jnp.stack([jnp.isnan(value), jnp.zeros_like(value, bool)])
    return lax.custom_linear_solve(
        lambda unknowns: jnp.stack([unknowns[0] - formula * unknowns[1], unknowns[1]]),
        right_side,
        lambda _, tangent: jnp.where(undefined, jnp.nan, tangent),
        lambda _, cotangent: jnp.where(undefined & (cotangent != 0), jnp.nan, cotangent),
    )[0]


def _unchanged(_: object, right_side: Array) -> Array:
    """Solve a system whose matrix is the identity at the point of evaluation."""
    return right_side


def _finite(values: Array) -> Array:
    return jnp.where(jnp.isfinite(values), values, 0)

"""Derivatives of every order for the engine's results.

The engine is never differentiated. Its basis makes the design orthonormal and its
coefficients leave only residuals, so in those fixed coordinates the textbook formulas
are well conditioned. The results keep the engine's values and take the derivatives of
the formulas, which XLA removes from a program that asks for none.
"""

from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._numerics import engine
from jaxlm._numerics.engine import Solution
from jaxlm._numerics.rows import Data
from jaxlm._numerics.small import einsum, inverse_cholesky, nonzero
from jaxlm._numerics.tuning import Tuning

T = TypeVar("T")


def solve(data: Data, drop: bool, tuning: Tuning) -> Solution:
    """`engine.solve`, differentiable in `data` with the rank and the counts held fixed."""
    design, response = engine.solve(lax.stop_gradient(data), drop, tuning)
    values = (
        (design.basis, design.unit_stderr, design.log_weight),
        (response.coef, response.rss, response.centred, response.uncentred),
    )
    formulas = _undefined_at_nan(values, _formulas(data, (design, response)))
    (basis, unit_stderr, log_weight), (coef, rss, centred, uncentred) = _graft(
        values, formulas
    )
    return (
        design._replace(basis=basis, unit_stderr=unit_stderr, log_weight=log_weight),
        response._replace(coef=coef, rss=rss, centred=centred, uncentred=uncentred),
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
    basis = _finite(design.root)
    scale = nonzero(_finite(response.scale))[..., None, :]
    # Rows of weight 0 stay in: the results have a one-sided derivative in that weight.
    usable = jnp.isfinite(data.X).all(-1, keepdims=True)
    usable &= jnp.isfinite(data.Y).any(-1, keepdims=True)
    weights = usable.astype(data.X.dtype)
    if data.weights is not None:
        weights = jnp.where(usable, _finite(data.weights), 0)
    X, Y = (jnp.where(usable, _finite(a), 0) for a in (data.X, data.Y))

    z = einsum("...np,...pi->...ni", X, basis)
    r = (Y - einsum("...np,...qp->...nq", X, _finite(response.coef))) / scale
    gram = einsum("...ni,...nj->...ij", weights * z, z)
    effects = einsum("...nq,...ni->...qi", weights * r, z)
    eye = jnp.broadcast_to(jnp.eye(z.shape[-1], dtype=z.dtype), gram.shape)
    gram, effects = _graft((eye, jnp.zeros_like(effects)), (gram, effects))
    step = lax.custom_linear_solve(
        partial(einsum, "...ij,...qj->...qi", gram), effects, _unchanged, symmetric=True
    )

    root = einsum("...pi,...ij->...pj", basis, inverse_cholesky(gram))
    length = nonzero(_finite(design.unit_stderr))
    squares = ((root / length[..., None]) ** 2).sum(-1)
    y = Y / scale
    mean = (weights * y).sum(-2, keepdims=True) / nonzero(weights.sum(-2, keepdims=True))
    log_weight = jnp.log(jnp.where(weights > 0, weights, 1)).sum((-2, -1))
    return (root, length * jnp.sqrt(nonzero(squares)), log_weight), (
        einsum("...pi,...qi->...qp", basis, step) * scale.mT,
        (weights * r * r).sum(-2) - (effects * step).sum(-1),
        (weights * (y - mean) ** 2).sum(-2),
        (weights * y * y).sum(-2),
    )


def _graft(values: T, formulas: T) -> T:
    """`values`, with the derivatives of `formulas`.

    They are presented as the solution `a` of `a - formulas * c = values, c = 1`.
    Unlike a `custom_jvp`, a linear solve keeps its rule when `scan` splits a program,
    so second derivatives stay right there.
    """

    def system(unknowns: tuple[T, Array]) -> tuple[T, Array]:
        a, c = unknowns
        return jax.tree.map(lambda a, f: a - f * c, a, formulas), c

    one = jnp.ones((), jax.tree.leaves(values)[0].dtype)
    return lax.custom_linear_solve(system, (values, one), _unchanged, _unchanged)[0]


def _undefined_at_nan(values: T, formulas: T) -> T:
    """`formulas`, whose derivatives are NaN where `values` are, unless they go unused."""

    def forward(_: object, tangents: T) -> T:
        return jax.tree.map(lambda v, t: jnp.where(jnp.isnan(v), v, t), values, tangents)

    def backward(_: object, cotangents: T) -> T:
        return jax.tree.map(
            lambda v, c: jnp.where(jnp.isnan(v) & (c != 0), v, c), values, cotangents
        )

    formulas = jax.tree.map(lambda v, f: jnp.broadcast_to(f, v.shape), values, formulas)
    return lax.custom_linear_solve(lambda a: a, formulas, forward, backward)


def _unchanged(_: object, right_side: T) -> T:
    """Solve a system whose matrix is the identity at the point of evaluation."""
    return right_side


def _finite(values: Array) -> Array:
    return jnp.where(jnp.isfinite(values), values, 0)

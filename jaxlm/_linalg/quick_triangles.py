"""A `Triangle` from the engine's Gram matrix, where its check accepts that.

Blocks that each pass the check add up to a whole that would: every block's error is
small beside its own squares, in every direction.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._linalg import cholesky_qr, columns, small
from jaxlm._linalg.columns import Operands, Origin
from jaxlm._linalg.frame import Frame, review
from jaxlm._linalg.rows import Data, Rows
from jaxlm._linalg.triangles import Triangle
from jaxlm._linalg.tuning import Tuning

if TYPE_CHECKING:
    from jaxtyping import Bool


@partial(jax.jit, static_argnames="tuning")
def reduce(data: Data, tuning: Tuning) -> tuple[Triangle, Bool[Array, ""]]:
    """The triangle of one dataset with a few responses, and whether it is accurate."""
    p, q = data.X.shape[-1], data.Y.shape[-1]
    rows = Rows(
        jax.tree.map(lambda a: a[None], data), False, tuning, jnp.zeros(1, jnp.int32), q
    )
    origin = Origin.guess(rows)
    stream = Operands.stream(rows, origin)
    raw = lax.optimization_barrier(columns.gram(stream))
    misread, _ = review(raw, origin)
    root, squares = jnp.sqrt(raw[-1, -1]), small.diagonal(raw)[:-1]
    drift, constant = raw[-1, :-1] / root, squares == 0
    centred = raw[:-1, :-1] - drift * drift[:, None] + (small.identity(p + q) & constant)
    factor = cholesky_qr.solve_gram(centred, p, by_loop=False)
    # The check scales each column by itself, so any units will do.
    condition, accurate = cholesky_qr.check(factor, jnp.where(constant, 1, squares))
    sound = (condition < jnp.inf) & ~misread
    frame = Frame(constant & False, 0 * drift, -drift / root, jnp.ones_like(drift))
    factor = cholesky_qr.correct(stream, frame, factor, sound & ~accurate)
    lower = lax.linalg.cholesky(centred[:p, :p, 0], symmetrize_input=False)
    effects = small.einsum("pi,pq->iq", lower, factor.coef[..., 0])
    below = jnp.block([[lower.T, effects], [jnp.zeros((1, p)), jnp.sqrt(factor.rss.T)]])
    below = jnp.pad(jnp.where(constant.T, 0, below), [(0, 0), (1, 0)])
    first = jnp.concatenate([root, drift[:, 0]])[None]
    nobs, log_weight = rows.count()
    triangle = Triangle(
        jnp.concatenate([first, below]),
        origin.offset[:-1, 0],
        nobs[0].astype(int),
        log_weight[0],
    )
    return triangle, (sound & (factor.rss > 0)).all()

"""Solving from a `Triangle`, with the engine's frame, rank rule and results."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlm._linalg import rank_revealing, small, triangles
from jaxlm._linalg.cholesky_qr import Factored
from jaxlm._linalg.columns import Columns, Origin, cross
from jaxlm._linalg.engine import Solution
from jaxlm._linalg.frame import Frame, Moments
from jaxlm._linalg.rank_revealing import Factor
from jaxlm._linalg.rows import Stream
from jaxlm._linalg.small import batch_last, total
from jaxlm._linalg.solution import finish_design, finish_riders
from jaxlm._linalg.tolerances import rank_tolerance
from jaxlm._linalg.triangles import Triangle

if TYPE_CHECKING:
    from jaxtyping import Bool

# A design this many times clear of the rank tolerance has full rank in any frame.
_CLEAR = 64


@partial(jax.jit, static_argnames=("dtype", "thorough"))
def solve(
    triangle: Triangle, centred: Bool[Array, ""], *, dtype: np.dtype, thorough: bool
) -> tuple[Solution, Bool[Array, " k"]]:
    """Solve `k` problems with a few responses each.

    Args:
        triangle: Their rows.
        centred: Whether a constant column counts as an intercept.
        dtype: The precision of the data, and of the results.
        thorough: Whether to decide the rank, which takes long to compile.

    Returns:
        The solutions, and which of them are not to be used unless `thorough`.
    """
    p, (k, m) = triangle.p, triangle.offset.shape
    # About an offset of zero, no column is seen to be constant.
    offset = jnp.where(centred | (np.arange(m) >= p), triangle.offset, 0)
    rows, origin = _columns(triangles.move(triangle, offset), dtype)
    raw = batch_last(cross(rows, rows))
    moments = Moments.of(raw, origin)
    frame, rows = Frame.of(moments, 1 if thorough else p), small.finite(rows)
    if thorough:
        stream = Stream(lambda _: Columns(rows, ()), 1, k)
        start = frame.gram(raw, moments.finite)
        factor = rank_revealing.factor(stream, p, frame, start, moments.finite[:p].all(0))
    else:
        level, inverse = frame.level.T[:, None], frame.inverse_length.T[:, None]
        factor = _substitute((rows[..., :-1] + rows[..., -1:] * level) * inverse, p)
    terms = total(jnp.abs(frame.to_original(factor.basis)))
    unclear = ~(terms * (_CLEAR * rank_tolerance(dtype)) < 1).all(0)
    fitted = total(frame.gram(raw, moments.finite)[:p, p:] * factor.coef)
    factored = Factored(
        origin,
        moments,
        frame,
        factor,
        fitted,
        jnp.full(k, jnp.inf),
        jnp.zeros(k, bool),
        origin,
    )
    design = finish_design(factored, triangle.nobs, triangle.log_weight.astype(dtype))
    return (design, finish_riders(factored)), unclear


def _columns(triangle: Triangle, dtype: np.dtype) -> tuple[Array, Origin]:
    """The factor as rows of `Columns`, scaled so that their squares are in range."""
    rows = jnp.roll(triangle.factor, -1, -1)
    offset = jnp.pad(triangle.offset, [(0, 0), (0, 1)])
    size = jnp.maximum(jnp.abs(rows).max(-2), jnp.abs(offset * rows[:, 0, -1:]))
    scale = small.unit_scale(size, dtype)
    origin = Origin(offset.T.astype(dtype), scale.T.astype(dtype))
    return (rows * scale[:, None]).astype(dtype), origin


def _substitute(rows: Array, p: int) -> Factor:
    upper = triangles.upper_rows(rows, p)
    right = jnp.where(
        np.arange(rows.shape[-1]) < p, jnp.eye(p, rows.shape[-1]), upper[:, :p]
    )
    solved = batch_last(
        lax.linalg.triangular_solve(
            upper[:, :p, :p], right.astype(rows.dtype), left_side=True
        )
    )
    aliased = jnp.zeros((p, len(rows)), bool)
    return Factor(solved[:, :p], aliased, solved[:, p:], upper[:, p, p:].T ** 2)

"""Solving for many responses on a design that is already factored."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._numerics import small
from jaxlm._numerics.cholesky_qr import Factored
from jaxlm._numerics.columns import Columns, Origin, cross, squares
from jaxlm._numerics.rows import Piece, Rows, per_run
from jaxlm._numerics.small import nonzero, total
from jaxlm._numerics.solution import ResponseSolution, finish_responses
from jaxlm._numerics.tolerances import exact_tolerance

if TYPE_CHECKING:
    from jaxtyping import Float

# A step gains the digits that the design's condition number leaves: at least one.
_MOST_STEPS = 20


class _Part(NamedTuple):
    piece: Piece
    design: Columns
    orthonormal: Float[Array, "runs rows p"]

    @property
    def ones(self) -> Float[Array, "runs rows 1"]:
        return self.design.main[..., -1:]


def solve(rows: Rows, factored: Factored) -> ResponseSolution:
    """Project the responses in view, then their residuals until nothing is left."""
    p, info = rows.p, jnp.finfo(rows.data.X.dtype)
    frame, origin = factored.frame.unrounded(factored.origin, factored.moments)
    origin = Origin(*(jnp.concatenate([a[:p], a[-1:]]) for a in origin))
    frame = jax.tree.map(lambda a: a[:p], frame)
    basis = jnp.where(factored.factor.aliased, 0, factored.factor.basis)
    one = origin.scale[-1]

    def prepare(piece: Piece) -> _Part:
        design = Columns.read(piece._replace(Y=piece.Y[..., :0]), origin)
        return _Part(piece, design, design.times(frame.to_columns(basis)))

    stream = rows.stream(prepare).kept()
    peak = stream.fold(lambda a: jnp.abs(a.piece.weigh(a.piece.Y)).max(1), jnp.maximum)
    scale = jnp.minimum(nonzero(peak), 1 / info.tiny)

    def about(level: Array, piece: Piece) -> Array:
        """The responses less `level`, in units of `scale`."""
        level, inverse = (per_run(a, piece.Y)[:, None] for a in (level, 1 / scale))
        return piece.weigh(piece.Y - level) * inverse

    def project(part: _Part) -> tuple[Array, Array, Array]:
        y = about(jnp.zeros_like(scale), part.piece)
        return cross(part.orthonormal, y), cross(part.ones, y)[:, 0], squares(part.ones)

    effects, sums, weight = stream.fold(project)
    explained, weight = total(effects * effects), nonzero(weight)

    def step(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        count, coef, rss, done = state
        vectors = frame.to_columns(coef)

        def measure(part: _Part) -> tuple[Array, Array]:
            # The fit's level is taken from the response first, which does not round.
            y = about(vectors[p] * scale * one, part.piece)
            r = lax.optimization_barrier(y - part.design.times(vectors.at[p].set(0)))
            return cross(part.orthonormal, r), squares(r)

        effects, rr = stream.fold(measure)
        removed = total(effects * effects)
        noise = exact_tolerance(coef.dtype) * (jnp.sqrt(explained) + total(jnp.abs(coef)))
        return (
            count + 1,
            jnp.where(done, coef, coef + small.product(basis, effects)),
            jnp.where(done, rss, jnp.maximum(rr - removed, 0)),
            done | ~(removed > 1e-4 * rr + noise**2),
        )

    _, coef, rss, done = lax.while_loop(
        lambda state: small.anywhere(~state[3]) & (state[0] < _MOST_STEPS),
        step,
        (jnp.int32(0), small.product(basis, effects), scale, jnp.zeros_like(scale, bool)),
    )

    def spread(part: _Part) -> tuple[Array, Array]:
        d = lax.optimization_barrier(about(sums / weight * scale * one, part.piece))
        return cross(part.ones, d)[:, 0], squares(d)

    drift, about_mean = stream.fold(spread)
    uncentred = explained + rss
    size = nonzero(uncentred)
    return finish_responses(
        factored,
        frame.to_original(coef) / jnp.sqrt(size),
        scale * jnp.sqrt(size),
        jnp.where(done, rss, jnp.nan) / size,
        (about_mean - drift * drift / weight) / size,
        uncentred / size,
        total(jnp.where(frame.anchor[:, None], 0, effects * effects)) / size,
    )

"""Solving for many responses on a design that is already factored."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._linalg import small
from jaxlm._linalg.cholesky_qr import Factored
from jaxlm._linalg.columns import Columns, Origin, cross, squares
from jaxlm._linalg.rows import Piece, Rows, per_run
from jaxlm._linalg.small import nonzero, total
from jaxlm._linalg.solution import ResponseSolution, finish_responses
from jaxlm._linalg.tolerances import exact_tolerance, growth_limit, harmless_condition
from jaxlm._runtime import control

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
    peak = stream.fold(lambda a: small.peak(a.piece.weigh(a.piece.Y), 1), jnp.maximum)
    scale = jnp.minimum(nonzero(peak), 1 / info.tiny)

    def about(level: Array, piece: Piece) -> Array:
        """The responses less `level`, in units of `scale`."""
        level, inverse = (per_run(a, piece.Y)[:, None] for a in (level, 1 / scale))
        return piece.weigh(piece.Y - level) * inverse

    def add_up(part: _Part) -> tuple[Array, Array, Array]:
        sums = total(part.ones * about(jnp.zeros_like(scale), part.piece), 1)
        return sums, squares(part.ones), cross(part.orthonormal, part.ones)

    sums, weight, of_ones = stream.fold(add_up)
    mean = sums / nonzero(weight)

    def project(part: _Part) -> tuple[Array, list[Array]]:
        d = lax.optimization_barrier(about(mean * scale * one, part.piece))
        pairs = (jnp.broadcast_to(part.ones, d.shape), d), (d, d)
        return cross(part.orthonormal, d), small.dots(list(pairs), 1)

    centred, (drift, about_mean) = stream.fold(project)
    anchored, others = frame.anchor.any(0), ~frame.anchor[:, None]
    effects = centred + mean * jnp.where(anchored & others, 0, of_ones)
    explained = total(effects * effects)
    # One pass is enough where the rule of the fast path would accept it.
    whole = about_mean + jnp.where(anchored, 0, mean * (2 * drift + mean * weight))
    rss = whole - jnp.where(anchored, total(centred * centred), explained)
    cancelled = whole * factored.condition > growth_limit(scale.dtype) * rss
    enough = (factored.condition < harmless_condition(p)) & ~cancelled

    def step(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        count, coef, rss, done = state
        vectors = frame.to_columns(coef)
        slopes = jnp.pad(vectors[:p], [(0, 1), (0, 0), (0, 0)])

        def measure(part: _Part) -> tuple[Array, Array]:
            # The fit's level is taken from the response first, which does not round.
            y = about(vectors[p] * scale * one, part.piece)
            r = lax.optimization_barrier(y - part.design.times(slopes))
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

    _, coef, rss, done = control.while_loop(
        lambda state: small.anywhere(~state[3]) & (state[0] < _MOST_STEPS),
        step,
        (jnp.int32(0), small.product(basis, effects), rss, enough),
    )

    uncentred = explained + rss
    size = nonzero(uncentred)
    return finish_responses(
        factored,
        frame.to_original(coef) / jnp.sqrt(size),
        scale * jnp.sqrt(size),
        jnp.where(done, rss, jnp.nan) / size,
        (about_mean - drift * drift / nonzero(weight)) / size,
        uncentred / size,
        total(jnp.where(others, effects * effects, 0)) / size,
    )

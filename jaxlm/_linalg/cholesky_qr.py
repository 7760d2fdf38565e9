"""The fast path: one Cholesky QR pass, kept only where a check proves it accurate.

A pass loses `cond**2` where Householder's method loses `cond`. So each dataset's
condition number is bounded from its own factor, and decides between keeping the
result, correcting it from the residuals, and the path in `rank_revealing`.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._linalg import columns, rank_revealing, small
from jaxlm._linalg.columns import Columns, Operands, Origin
from jaxlm._linalg.frame import Frame, Moments, review
from jaxlm._linalg.rank_revealing import Factor
from jaxlm._linalg.rows import Rows, Stream
from jaxlm._linalg.small import anywhere, batch_first, batch_last, tally, total
from jaxlm._linalg.tolerances import growth_limit, harmless_condition, rank_tolerance
from jaxlm._runtime import control

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

# An error may grow by this much and stay within a digit.
_HARMLESS = 8.0
_WORTH_A_PASS = 0.3


class Factored(NamedTuple):
    """The outcome for a block of datasets.

    Attributes:
        origin: From where the rows were read.
        moments: What was measured of each column.
        frame: The coordinates of `factor`.
        factor: The solution.
        fitted: The sums of squares of its fitted values.
        condition: A bound on `cond**2` in the frame; infinite if one pass is not enough.
        unfinished: Datasets whose solution is not to be used.
        better: The origin from which to read them next.
    """

    origin: Origin
    moments: Moments
    frame: Frame
    factor: Factor
    fitted: Float[Array, "q k"]
    condition: Float[Array, " k"]
    unfinished: Bool[Array, " k"]
    better: Origin

    @property
    def good(self) -> Bool[Array, " k"]:
        """Designs that are finite and finished."""
        return self.moments.finite[: len(self.factor.basis)].all(0) & ~self.unfinished

    @property
    def inverse_length(self) -> Float[Array, "m k"]:
        """What takes each column, as the caller gave it, to unit length."""
        return self.moments.inverse_length * self.origin.scale[:-1]


def factor(rows: Rows, origin: Origin, thorough: Bool[Array, ""]) -> Factored:
    """Factor the designs in view, and solve for the few responses in view.

    Designs that need more than the fast path are left unfinished unless `thorough`.
    """
    p = rows.p
    stream = Operands.stream(rows, origin)
    raw = lax.optimization_barrier(columns.gram(stream))
    misread, better = review(raw, origin)
    moments = Moments.of(raw, origin)
    frame = Frame.of(moments, p)
    gram = frame.gram(raw, moments.finite)
    fast = solve_gram(gram, p, p <= rows.tuning.loop_columns)
    error = jnp.maximum(small.diagonal(gram), moments.squares * frame.inverse_length**2)
    condition, accurate = check(fast, jnp.where(moments.finite, error, 1))
    sound = condition < jnp.inf
    rough = sound & ~accurate & moments.finite[p:] & ~misread
    unsound = ~sound & moments.finite[:p].all(0) & ~misread
    hard = unsound | rough.any(0)
    # A few hard datasets wait for a block of their own, and spare this one the passes.
    thorough |= tally(hard) > int(_WORTH_A_PASS * len(hard))
    fast = correct(stream, frame, fast, rough & thorough)

    def reveal() -> tuple[Frame, Factor]:
        # Rank is decided column by column, so only the first may centre the others.
        careful = Frame.of(moments, jnp.where(unsound, 1, p))
        start = careful.gram(raw, moments.finite)
        exact, reading = careful.unrounded(origin, moments)
        width = Columns.main_width(rows)
        again = rows.stream(lambda piece: Columns.read(piece, reading, width).joined())
        slow = rank_revealing.factor(again, p, exact, start, unsound)
        return careful, jax.tree.map(partial(jnp.where, unsound), slow, fast)

    frame, solved = control.cond(
        thorough & anywhere(unsound), reveal, lambda: (frame, fast)
    )
    fitted = total(frame.gram(raw, moments.finite)[:p, p:] * solved.coef)
    unfinished = misread | (hard & ~thorough)
    return Factored(origin, moments, frame, solved, fitted, condition, unfinished, better)


def solve_gram(gram: Float[Array, "m m k"], p: int, by_loop: bool) -> Factor:
    """Fit the columns past the first `p` on those. To be trusted only after `check`."""
    aliased = jnp.zeros_like(gram[0, :p], bool)
    if by_loop:
        matrix, _ = small.eliminate(gram, p)
        pivots = small.diagonal(matrix)
        basis = small.unit_upper(matrix[:p, :p]) * (1 / jnp.sqrt(pivots[:p]))
        return Factor(basis, aliased, -matrix[:p, p:], pivots[p:])
    basis = batch_last(small.inverse_cholesky(batch_first(gram[:p, :p])))
    return Factor(basis, aliased, *_project(basis, gram[:p, p:], small.diagonal(gram)[p:]))


def _project(
    basis: Float[Array, "p p k"], xy: Float[Array, "p q k"], yy: Float[Array, "q k"]
) -> tuple[Float[Array, "p q k"], Float[Array, "q k"]]:
    """Coefficients and residual sums of squares, from `X.T @ y` and `y @ y`."""
    effects = small.product(basis.swapaxes(0, 1), xy)
    return small.product(basis, effects), yy - total(effects * effects)


def check(
    factor: Factor, errors: Float[Array, "m k"]
) -> tuple[Float[Array, " k"], Bool[Array, "q k"]]:
    """The `condition` of `Factored`, and whether each solution is accurate.

    `errors` are the sums of squares to which the Gram matrix's rounding is relative.
    """
    p, dtype = len(factor.basis), factor.basis.dtype
    growth, error = growth_limit(dtype), errors[:p]
    scaled = jnp.abs(factor.basis) * jnp.sqrt(error)[:, None]
    # Row sums of |S| |S|' bound the eigenvalues of S S', the inverse correlations.
    bounds = total(scaled * total(scaled), 1)
    # Centring hides a column that varies only in its last digits from that bound.
    resolved = bounds * (2.5 * p * rank_tolerance(dtype)) ** 2 < error
    sound = ((bounds < growth) & resolved).all(0)

    terms = factor.coef * factor.coef * error[:, None]
    cancelled = errors[p:] + total(terms)
    # Beside its own term, a coefficient errs by about eps * bounds * sqrt(cancelled).
    bounds = bounds[:, None]
    harmless = harmless_condition(p)
    each = (terms * growth**2 > bounds * bounds * cancelled) | (bounds < harmless)
    # Any method's error has the term bounds * sqrt(rss), which then is as large.
    accurate = cancelled <= jnp.where(each.all(0), growth, _HARMLESS) * factor.rss
    return jnp.where(sound, bounds.max((0, 1)), jnp.inf), accurate


def correct(
    stream: Stream[Operands], frame: Frame, factor: Factor, flags: Bool[Array, "q k"]
) -> Factor:
    """Fit the residuals, which restores what cancellation took from a close fit."""
    p = len(factor.coef)

    def corrected() -> tuple[Array, Array]:
        to_residuals = frame.to_columns(factor.residual_vectors())
        products, rr = stream.fold(lambda part: part.residual_products(to_residuals))
        change, rss = _project(factor.basis, frame.from_columns(products)[:p], rr)
        return (
            jnp.where(flags, factor.coef + change, factor.coef),
            jnp.where(flags, rss, factor.rss),
        )

    coef, rss = control.cond(anywhere(flags), corrected, lambda: (factor.coef, factor.rss))
    return factor._replace(coef=coef, rss=rss)

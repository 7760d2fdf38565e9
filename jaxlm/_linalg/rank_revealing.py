"""The path for any design: repeated Cholesky QR, which also decides the rank.

Each pass multiplies the rows by the basis found so far and factors the Gram matrix
of the product, which gains half the precision's digits. The last pass sees nearly
orthogonal columns, so its error is that of the row-by-row product: no more than
Householder's, and no larger for more rows. That allows a rank tolerance of a few
roundings.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlm._linalg import small
from jaxlm._linalg.columns import Columns
from jaxlm._linalg.frame import Frame
from jaxlm._linalg.rows import Stream
from jaxlm._linalg.tolerances import rank_tolerance
from jaxlm._runtime import control

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

# A column is orthogonal enough if a pass shrinks its squared norm by less than this.
_SETTLED = 8.0


class Factor(NamedTuple):
    """A solved problem, in the coordinates of its `Frame`.

    Attributes:
        basis: `inv(R)`: the design times this has orthonormal columns. An aliased
            column holds instead the combination of columns that vanishes.
        aliased: Which columns depend on earlier ones.
        coef: Coefficients.
        rss: Residual sums of squares.
    """

    basis: Float[Array, "p p k"]
    aliased: Bool[Array, "p k"]
    coef: Float[Array, "p q k"]
    rss: Float[Array, "q k"]

    def residual_vectors(self) -> Float[Array, "p+q q k"]:
        """The combinations of `[X, Y]` that are the residuals."""
        _, q, k = self.coef.shape
        eye = jnp.broadcast_to(small.identity(q), (q, q, k))
        return jnp.concatenate([-self.coef, eye.astype(self.coef.dtype)])


class _State(NamedTuple):
    basis: Float[Array, "m m k"]
    pivots: Float[Array, "m k"]
    aliased: Bool[Array, "m k"]
    done: Bool[Array, " k"]


def factor(
    stream: Stream[Columns],
    p: int,
    frame: Frame,
    gram: Float[Array, "m m k"],
    wanted: Bool[Array, " k"],
) -> Factor:
    """Solve the `wanted` datasets of a finite `stream`, from their `gram` in `frame`."""
    m = len(gram)
    eye = jnp.broadcast_to(small.identity(m), gram.shape).astype(gram.dtype)

    def gram_in(basis: Array) -> Array:
        vectors = frame.to_columns(basis)
        return stream.fold(lambda columns: columns.gram_in(vectors))[:m, :m]

    def step(carry: tuple[Array, _State]) -> tuple[Array, _State]:
        passes, old = carry
        measured = control.cond(passes == 0, lambda: gram, lambda: gram_in(old.basis))
        new = _orthogonalise(old, measured, p, frame)
        return passes + 1, jax.tree.map(lambda a, b: jnp.where(old.done, a, b), old, new)

    # Two passes settle the first open column, and two or three usually settle all.
    _, (basis, pivots, aliased, done) = control.while_loop(
        lambda carry: small.anywhere(~carry[1].done) & (carry[0] < 2 * m + 8),
        step,
        (
            jnp.int32(0),
            _State(eye, gram[0], jnp.zeros_like(gram[0], bool), ~wanted),
        ),
    )
    basis = jnp.where(done, basis, jnp.nan)
    return Factor(basis[:p, :p], aliased[:p], -basis[:p, p:], pivots[p:])


def _orthogonalise(
    state: _State, gram: Float[Array, "m m k"], p: int, frame: Frame
) -> _State:
    """Improve the basis, given the Gram matrix of the rows in that basis."""
    m = len(gram)
    index = np.arange(m)
    squares = small.diagonal(gram)
    # A generous bound on the Gram matrix's own relative error.
    noise = float(jnp.finfo(gram.dtype).eps) ** 0.75

    def judge(steps: Array, vectors: Array) -> tuple[Array, Array]:
        """The squares that cancelled in each pivot, and the pivot that counts as 0."""
        size = small.total(jnp.abs(frame.to_original(vectors)))
        cancelled = small.total(steps * steps * squares[:, None])
        return cancelled, (rank_tolerance(gram.dtype) * size) ** 2

    def accept(j: Array, column: Array, pivot: Array) -> Array:
        steps = jnp.where(index[:, None] <= j, column[:m], 0)
        (cancelled,), (zero,) = judge(steps[:, None], column[m:, None])
        blur = noise * cancelled
        return (pivot > blur) & (pivot + blur > zero) & ~state.aliased[j]

    matrix, kept = small.eliminate(jnp.concatenate([gram, state.basis]), p, accept)
    pivots, basis = jnp.maximum(small.diagonal(matrix[:m]), 0), matrix[m:]
    # The barriers keep XLA from computing these again inside each use.
    cancelled, zero = lax.optimization_barrier(judge(small.unit_upper(matrix[:m]), basis))
    blur = noise * cancelled
    in_design = index[:, None] < p
    aliased = state.aliased | (in_design & ~kept & (pivots + blur <= zero))
    settled = (cancelled <= _SETTLED * pivots) | (~kept & (blur <= zero))
    settled &= kept | aliased | ~in_design
    unit = jnp.where(kept, 1 / jnp.sqrt(pivots), 1)
    aliased, settled, unit = lax.optimization_barrier((aliased, settled, unit))

    # An earlier pass may have used a column that has now proved to be aliased.
    stale = aliased[:, None] & ~small.identity(m) & (basis != 0)
    basis = jnp.where(stale, 0, basis) * unit
    return _State(basis, pivots, aliased, (settled & ~stale.any(0)).all(0))

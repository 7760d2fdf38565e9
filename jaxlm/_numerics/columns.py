"""The products that the engine takes of the rows: all of its O(n) arithmetic."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlm._numerics.loops import ceil_div
from jaxlm._numerics.rows import Piece, Rows, Stream, per_run
from jaxlm._numerics.small import einsum

if TYPE_CHECKING:
    from jaxtyping import Float


class Origin(NamedTuple):
    """Each column of `[X, Y, 1]` is read as `(column - offset) * scale`.

    An offset among the column's values removes a large mean without rounding. The
    scale is a power of two, and 1 unless the squares would leave the range of floats.
    """

    offset: Float[Array, "m+1 k"]
    scale: Float[Array, "m+1 k"]

    @classmethod
    def guess(cls, rows: Rows) -> "Origin":
        """The median of three rows: exact for a constant, and safe from an outlier."""
        samples = rows.samples()

        def median(columns: list[Array]) -> Array:
            a, b, c = (
                values
                if row.weights is None
                else jnp.where(row.weights > 0, values, jnp.nan)
                for values, row in zip(columns, samples, strict=True)
            )
            middle = jnp.fmax(jnp.fmin(a, b), jnp.fmin(jnp.fmax(a, b), c))[:, 0]
            return jnp.where(jnp.isfinite(middle), middle, 0)

        x, y = median([row.X for row in samples]), median([row.Y for row in samples])
        offset = jnp.concatenate([x, y, jnp.zeros_like(y[:, :1])], 1).T
        return cls(offset, jnp.ones_like(offset))


class Columns(NamedTuple):
    """A piece of the weighted `[X, Y, 1]`, read from an `Origin`.

    Attributes:
        main: The leading columns, perhaps padded to a whole number of vectors.
        side: The others. Where one or two columns would spill into another vector,
            they are cheaper to multiply singly.
    """

    main: Float[Array, "runs rows width"]
    side: tuple[Float[Array, "runs rows 1"], ...]

    @classmethod
    def read(cls, piece: Piece, origin: Origin, vector_bytes: int = 0) -> "Columns":
        """Lay the columns out for vectors of this size; by default, in one array."""
        p, count = piece.X.shape[-1], len(origin.offset)
        lanes = max(vector_bytes // piece.X.dtype.itemsize, 1)
        width = ceil_div(count, lanes) * lanes
        if count == p + 2 and lanes > 1:
            width = min((w for w in (p, p + 1) if w % lanes == 0 or w < 3), default=width)
        padding = max(width - count, 0)
        ones = jnp.ones((*piece.X.shape[:-1], 1 + padding), piece.X.dtype)
        parts = [(0, piece.X), (p, piece.Y), (count - 1, ones)]
        offset, scale = (_resize(per_run(a, piece.X), count + padding) for a in origin)

        def columns(start: int, stop: int) -> Array:
            values = jnp.concatenate([a for at, a in parts if start <= at < stop], -1)
            values = (values - offset[:, None, start:stop]) * scale[:, None, start:stop]
            return piece.weigh(values)

        side = tuple(columns(j, j + 1) for j in range(width, count))
        # Without the barrier XLA would build a copy for each product.
        return lax.optimization_barrier(cls(columns(0, width), side))

    def times(self, vectors: Float[Array, "count j k"]) -> Float[Array, "runs rows j"]:
        """`columns @ vectors`."""
        width, vectors = self.main.shape[-1], per_run(vectors, self.main)
        main = einsum("rni,rij->rnj", self.main, _resize(vectors, width))
        side = (a * vectors[:, None, j] for j, a in enumerate(self.side, width))
        return functools.reduce(jnp.add, side, main)

    def transposed_times(self, other: Float[Array, "runs rows j"]) -> list[Array]:
        """`other.T @ columns`, in parts of shape `(runs, j, columns)`."""
        return [cross(other, a) for a in (self.main, *self.side)]

    def finite(self) -> "Columns":
        """With zeros for NaN, which a product would spread from response to response."""
        return self._replace(main=jnp.where(jnp.isfinite(self.main), self.main, 0))


def gram(stream: Stream[Columns], count: int) -> Float[Array, "count count k"]:
    """The products of all pairs of columns."""

    def measure(columns: Columns) -> list[list[Array]]:
        parts = (columns.main, *columns.side)
        return [[cross(a, b) for b in parts[: i + 1]] for i, a in enumerate(parts)]

    lower = stream.fold(measure)
    rows = [
        jnp.concatenate([*row, *(r[i].swapaxes(0, 1) for r in lower[i + 1 :])], 1)
        for i, row in enumerate(lower)
    ]
    return jnp.concatenate(rows)[:count, :count]


def cross(
    a: Float[Array, "runs rows i"], b: Float[Array, "runs rows j"]
) -> Float[Array, "runs i j"]:
    """`a.T @ b` for each run."""
    if a.shape[-1] == 1:
        # XLA's own loop for this product walks down the columns, four times slower.
        return (a * b).sum(1)[:, None]
    return einsum("rni,rnj->rij", a, b)


def squares(a: Float[Array, "runs rows j"]) -> Float[Array, "runs j"]:
    """The sum of squares of each column."""
    return (a * a).sum(1)


def _resize(a: Array, width: int) -> Array:
    """Cut axis 1 to `width`, or pad it with zeros."""
    padding = [(0, 0, 0)] * a.ndim
    padding[1] = (0, width - a.shape[1], 0)
    return lax.pad(a, jnp.zeros((), a.dtype), padding)

"""The products that the engine takes of the rows: all of its O(n) arithmetic."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlm._linalg.rows import Piece, Rows, Stream, across, per_run
from jaxlm._linalg.small import dots, einsum, finite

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
        X, Y, weights = rows.samples()

        def median(values: Array) -> Array:
            if weights is not None:
                values = jnp.where(weights > 0, values, jnp.nan)
            a, b, c = jnp.unstack(values, axis=1)
            middle = jnp.fmax(jnp.fmin(a, b), jnp.fmin(jnp.fmax(a, b), c))
            if row_axes := rows.tuning.row_axes:
                known = jnp.where(jnp.isfinite(middle), middle, -jnp.inf)
                middle = across(row_axes, known, jnp.maximum)
            # Fused with the concatenation, this would be compiled to scalar code.
            return lax.optimization_barrier(finite(middle)).T

        offset = jnp.concatenate([median(X), median(Y), jnp.zeros((1, len(X)), X.dtype)])
        return cls(offset, jnp.ones_like(offset))


class Columns(NamedTuple):
    """A piece of the weighted `[X, Y, 1]`, read from an `Origin`.

    Attributes:
        main: The leading columns, for matrix products: none, those of `X`, or all.
        side: The others, which are multiplied one by one and need never be stored.
    """

    main: Float[Array, "runs rows width"]
    side: tuple[Float[Array, "runs rows"], ...]

    @classmethod
    def read(cls, piece: Piece, origin: Origin, width: int | None = None) -> "Columns":
        """Take `width` columns as the main ones; by default, all."""
        p, count = piece.X.shape[-1], len(origin.offset)
        width = count if width is None else width
        scaled = origin.offset * origin.scale, origin.scale
        offset, scale = (per_run(a, piece.X)[:, None] for a in scaled)

        def columns(values: Array, start: int) -> Array:
            at = slice(start, start + values.shape[-1])
            return piece.weigh(values * scale[..., at] - offset[..., at])

        main = piece.X[..., :width]
        if width > p:
            # XLA compiles padding and selection to a faster loop than concatenation.
            rest = _pad(piece.Y, p, 1, value=1)
            main = jnp.where(np.arange(count) < p, _pad(main, 0, count - p), rest)
        parts = (0, piece.X), (p, piece.Y), (count - 1, jnp.ones_like(piece.X[..., :1]))
        side = [jnp.unstack(columns(a, at), axis=-1) for at, a in parts if at >= width]
        # Without the barrier XLA would build a copy for each product.
        return cls(lax.optimization_barrier(columns(main, 0)), sum(side, ()))

    @staticmethod
    def main_width(rows: Rows) -> int | None:
        """The `width` that is fastest to read and multiply."""
        most = rows.tuning.fused_columns
        return 0 if rows.p + rows.q < most else rows.p if rows.q < most else None

    def joined(self) -> "Columns":
        """With zeros for what is not finite; and if any column is a main one, all are."""
        main, side = finite(self)
        if not main.shape[-1]:
            return Columns(main, side)
        whole = jnp.concatenate([main, *(a[..., None] for a in side)], -1)
        return Columns(lax.optimization_barrier(whole), ())

    def times(self, vectors: Float[Array, "count j k"]) -> Float[Array, "runs rows j"]:
        """`columns @ vectors`, where all the columns are main ones."""
        return einsum("rni,rij->rnj", self.main, per_run(vectors, self.main))

    def each_times(
        self, vectors: Float[Array, "count j k"]
    ) -> list[Float[Array, "runs rows"]]:
        """`columns @ vector` for each vector, where all the columns are at the side."""
        vectors = per_run(vectors, self.main)
        return [
            functools.reduce(
                lax.add, (a * vectors[:, i, j, None] for i, a in enumerate(self.side))
            )
            for j in range(vectors.shape[-1])
        ]

    def gram_in(self, vectors: Float[Array, "count j k"]) -> Float[Array, "runs j+ j+"]:
        """The Gram matrix of `columns @ vectors`, perhaps with zeros after it."""
        if not self.side:
            # A multiple of four columns keeps the products on the fast kernel.
            z = self.times(jnp.pad(vectors, [(0, 0), (0, -vectors.shape[1] % 4), (0, 0)]))
            return cross(z, z)
        z = self.each_times(vectors)
        return jnp.moveaxis(_symmetric(dots(_pairs(z)), len(z)), -1, 0)


class Operands(NamedTuple):
    """`Columns`, and unless all are at the side, a transposed copy of them all."""

    columns: Columns
    transposed: Float[Array, "runs count rows"] | None

    @classmethod
    def stream(cls, rows: Rows, origin: Origin) -> Stream["Operands"]:
        """The rows in view, in the layout that is fastest for their width."""
        width = Columns.main_width(rows)
        if width == 0:
            return rows.stream(lambda piece: cls(Columns.read(piece, origin, 0), None))

        def prepare(piece: Piece) -> "Operands":
            columns = Columns.read(piece, origin, width)
            parts = [columns.main.mT, *(a[:, None] for a in columns.side)]
            return cls(columns, lax.optimization_barrier(jnp.concatenate(parts, 1)))

        return rows.stream(prepare).kept()

    def residual_products(
        self, vectors: Float[Array, "count q k"]
    ) -> tuple[Float[Array, "runs count q"], Float[Array, "runs q"]]:
        """`columns.T @ r` and the sums of squares of `r = columns @ vectors`."""
        q = vectors.shape[1]
        # A product would spread NaN from response to response.
        columns, transposed = finite(self) if q > 1 else self
        if transposed is not None:
            vectors = per_run(vectors, columns.main)
            r = lax.optimization_barrier(einsum("rin,rij->rjn", transposed, vectors))
            # XLA threads this sum, but not a product with one vector.
            products = (
                (transposed * r).sum(-1, keepdims=True)
                if q == 1
                else einsum("rin,rjn->rij", transposed, r)
            )
            return products, (r * r).sum(-1)
        each = columns.each_times(vectors)
        pairs = [(a, r) for a in columns.side for r in each] + [(r, r) for r in each]
        sums = jnp.stack(dots(pairs), 1).reshape(len(columns.main), -1, q)
        return sums[:, :-1], sums[:, -1]


def gram(stream: Stream[Operands]) -> Float[Array, "count count k"]:
    """The products of all pairs of columns."""

    def measure(operands: Operands) -> tuple[Array, list[Array]]:
        (main, side), transposed = operands
        pairs = _pairs(side)
        if transposed is None:
            return jnp.zeros((len(main), len(side), 0), main.dtype), dots(pairs)
        return einsum("rin,rnj->rij", transposed, main), dots(pairs)

    left, lower = stream.fold(measure)
    count, width, _ = left.shape
    if width == count:
        return left
    right = [left[width:].swapaxes(0, 1), _symmetric(lower, count - width)]
    return jnp.concatenate([left, jnp.concatenate(right)], 1)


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


def _pairs(columns: Sequence[Array]) -> list[tuple[Array, Array]]:
    return [(a, b) for i, a in enumerate(columns) for b in columns[: i + 1]]


def _symmetric(lower: list[Float[Array, " k"]], m: int) -> Float[Array, "m m k"]:
    """From a value for each of the `_pairs`."""
    places = (sum(range(max(i, j) + 1)) + min(i, j) for i in range(m) for j in range(m))
    return jnp.stack([lower[place] for place in places]).reshape(m, m, -1)


def _pad(a: Array, before: int, after: int, value: int = 0) -> Array:
    widths = [(0, 0, 0), (0, 0, 0), (before, after, 0)]
    return lax.pad(a, np.asarray(value, a.dtype), widths)

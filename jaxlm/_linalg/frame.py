"""Well-conditioned coordinates for a dataset, found from its Gram matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlm._linalg.columns import Origin
from jaxlm._linalg.small import diagonal, identity, nonzero, total
from jaxlm._linalg.tolerances import growth_limit

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class Moments(NamedTuple):
    """What the Gram matrix of `Columns` says of each column of `[X, Y]`.

    Attributes:
        offset: The origin's offset, in multiples of the scaled column of ones.
        drift: The mean, less the offset.
        squares: Sum of squares about the offset.
        centred: Sum of squares about the mean.
        uncentred: Sum of squares about zero.
        inverse_length: One over the norm, or over that about the offset if greater.
        finite: Whether the column holds no NaN or infinity.
    """

    offset: Float[Array, "m k"]
    drift: Float[Array, "m k"]
    squares: Float[Array, "m k"]
    centred: Float[Array, "m k"]
    uncentred: Float[Array, "m k"]
    inverse_length: Float[Array, "m k"]
    finite: Bool[Array, "m k"]

    @classmethod
    def of(cls, gram: Float[Array, "m+1 m+1 k"], origin: Origin) -> "Moments":
        sums, weight, squares = gram[-1, :-1], gram[-1, -1], diagonal(gram)[:-1]
        offset, drift = (a[:-1] for a in _means(gram, origin))
        centred = jnp.maximum(squares - drift * sums, 0)
        uncentred = centred + weight * (offset + drift) ** 2
        finite = jnp.isfinite(uncentred)
        size = nonzero(jnp.where(finite, jnp.maximum(uncentred, squares), 1))
        return cls(offset, drift, squares, centred, uncentred, 1 / jnp.sqrt(size), finite)

    @property
    def constant(self) -> Bool[Array, "m k"]:
        """Whether the column has one nonzero value in every row."""
        return (self.squares == 0) & (self.uncentred > 0)


def _means(gram: Array, origin: Origin) -> tuple[Array, Array]:
    """The offset and the mean about it, in multiples of the scaled column of ones."""
    offset, scale = origin
    return offset * scale / scale[-1], gram[-1] / nonzero(gram[-1, -1])


def review(
    gram: Float[Array, "m+1 m+1 k"], origin: Origin
) -> tuple[Bool[Array, " k"], Origin]:
    """Whether `gram` lost digits to a poor origin, and a better one for those that did.

    Either its squares left the range of floats, or an offset was far from the mean.
    """
    info, (offset, scale) = jnp.finfo(gram.dtype), origin
    sums, weight, squares = gram[-1], gram[-1, -1], diagonal(gram)
    level, drift = _means(gram, origin)
    size = jnp.maximum(squares, weight * level**2)
    # A tiny column whose squares vanish still shows in its sum or its products.
    empty = (offset == 0) & (total(jnp.abs(gram)) == 0)
    small = (size < float(info.tiny / info.eps**3)) & ~empty
    # Once scaled down, an infinite square can only come from an infinite value.
    large = (size > float(info.max * info.eps)) & (scale >= 1)
    far = squares > growth_limit(gram.dtype) * (squares - drift * sums)
    far &= (np.arange(len(gram)) < len(gram) - 1)[:, None] & ~(small | large)

    # A little more than the square root, so that the largest float ends in range.
    integer = f"int{info.bits}"
    bias = info.maxexp - 1
    exponent = (lax.bitcast_convert_type(size, integer) >> info.nmant) - bias
    step = lax.bitcast_convert_type((bias - (exponent * 5 >> 3)) << info.nmant, gram.dtype)
    return (small | large | far).any(0), Origin(
        jnp.where(far, offset + drift * scale[-1] / scale, offset),
        jnp.where(small | large, jnp.minimum(scale * step, 1 / info.tiny), scale),
    )


class Frame(NamedTuple):
    """The columns of `[X, Y]` at unit length, then centred if `X` has a constant one.

    Centring is then only a change of basis, and it cures the ill-conditioning of
    years and timestamps.

    Attributes:
        anchor: Marks the constant column, if the others are centred.
        amount: The multiple of it that each column loses.
        level: How much of the column of ones is added to each of the `Columns`.
        inverse_length: What each is then multiplied by.
    """

    anchor: Bool[Array, "m k"]
    amount: Float[Array, "m k"]
    level: Float[Array, "m k"]
    inverse_length: Float[Array, "m k"]

    @classmethod
    def of(cls, moments: Moments, candidates: Int[Array, " k"] | int) -> "Frame":
        """Centre on the first constant column among the first `candidates`."""
        index = np.arange(len(moments.finite), dtype=np.int32)[:, None]
        first = jnp.where(moments.constant & (index < candidates), index, len(index)).min(0)
        anchor = index == first
        centre = (first < len(index)) & ~anchor & moments.finite
        mean = (moments.offset + moments.drift) * moments.inverse_length
        amount = jnp.where(centre, mean / total(jnp.where(anchor, mean, 0)), 0)
        level = jnp.where(
            centre, -moments.drift, jnp.where(moments.finite, moments.offset, 0)
        )
        return cls(anchor, amount, level, moments.inverse_length)

    def unrounded(self, origin: Origin, moments: Moments) -> tuple["Frame", Origin]:
        """The same frame, read without the offsets whose subtraction would round."""
        small = moments.uncentred < 4 * moments.squares
        offset = origin.offset * jnp.pad(~small, [(0, 1), (0, 0)])
        level = self.level - jnp.where(small, moments.offset, 0)
        return self._replace(level=level), origin._replace(offset=offset)

    def gram(
        self, gram: Float[Array, "m+1 m+1 k"], finite: Bool[Array, "m k"]
    ) -> Float[Array, "m m k"]:
        """The Gram matrix of the `Columns` in this frame; the identity where not finite."""
        sums, level = gram[-1, :-1], self.level
        moved = sums + gram[-1, -1] * level
        gram = gram[:-1, :-1] + level * sums[:, None] + moved * level[:, None]
        gram = gram * self.inverse_length * self.inverse_length[:, None]
        return jnp.where(finite & finite[:, None], gram, identity(len(level)))

    def to_original(self, vectors: Float[Array, "i j k"]) -> Float[Array, "i j k"]:
        """Coefficients of the first `i` original columns, taken at unit length."""
        i = len(vectors)
        change = total(self.amount[:i, None] * vectors)
        return jnp.where(self.anchor[:i, None], vectors - change, vectors)

    def to_columns(self, vectors: Float[Array, "m j k"]) -> Float[Array, "m+1 j k"]:
        """Coefficients of the `Columns`."""
        vectors = vectors * self.inverse_length[:, None]
        return jnp.concatenate([vectors, total(self.level[:, None] * vectors)[None]])

    def from_columns(self, products: Float[Array, "width j k"]) -> Float[Array, "m j k"]:
        """Products with the frame's columns, from products with the `Columns`."""
        m = len(self.level)
        moved = products[:m] + self.level[:, None] * products[m]
        return moved * self.inverse_length[:, None]

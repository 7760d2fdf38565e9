"""Least-squares problems, as rows and as the triangle that stands for those rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlm._runtime.namespace import namespace

if TYPE_CHECKING:
    from jaxtyping import Float, Real


class Data(NamedTuple):
    """The rows of a batch of problems. A batch axis of length 1 is shared by all."""

    X: Float[Any, "*#batch n p"]
    Y: Float[Any, "*#batch n q"]
    weights: Float[Any, "*#batch n 1"] | None = None

    @property
    def arrays(self) -> tuple[Any, ...]:
        return self[:2] if self.weights is None else self[:]

    @property
    def batch(self) -> tuple[Any, ...]:
        shapes = {a.shape[:-2] for a in self.arrays}
        return shapes.pop() if len(shapes) == 1 else jnp.broadcast_shapes(*shapes)

    def broadcast(self) -> Data:
        """With the whole batch in each array."""
        xp, batch = namespace(self), self.batch
        return jax.tree.map(lambda a: xp.broadcast_to(a, batch + a.shape[-2:]), self)

    def rows(self, which: slice) -> Data:
        return jax.tree.map(lambda a: a[..., which, :], self)

    def take(self, index: tuple[Any, ...]) -> Data:
        """The datasets at an `index` into the batch axes."""

        def pick(a: Any) -> Any:
            return a[tuple(i * (size > 1) for i, size in zip(index, a.shape, strict=False))]

        return jax.tree.map(pick, self)

    def row_weights(self, drop: bool) -> Any:
        """The weights. If rows that hold NaN are to `drop` out, theirs are 0."""
        if not drop:
            return self.weights
        xp = namespace(self)
        gaps = sum(xp.isnan(a).any(-1, keepdims=True) for a in jax.tree.leaves(self))
        weights = xp.ones((), self.X.dtype) if self.weights is None else self.weights
        return xp.where(gaps > 0, 0, weights)


class Triangle(NamedTuple):
    """All that least squares needs to know of some rows of `[X, Y]`.

    The columns are centred, so that years and timestamps cost no digits. Sizes are root
    mean squares, with the rows' weights, so they overflow only if the data do.

    Attributes:
        factor: `[R, Q'Y]`, where `QR` is the centred `X`. One more row holds the size of
            each response's residuals.
        offset: The mean of each column, rounded. It is exact for a constant column, and
            NaN for one that holds NaN or infinity. That column is zero in `factor`.
        remainder: The mean less `offset`.
        spread: The size of each centred column, which is also its norm in `factor`.
        grade: How many digits each column's values have; see `rank.grade`.
        root_weight: The square root of the sum of the weights.
        log_weight: The sum of the logarithms of the weights.
        nobs: How many rows took part.
    """

    factor: Float[Any, "*batch p+1 p+q"]
    offset: Float[Any, "*batch p+q"]
    remainder: Float[Any, "*batch p+q"]
    spread: Float[Any, "*batch p+q"]
    grade: Float[Any, "*batch p+q"]
    root_weight: Float[Any, "*batch"]
    log_weight: Float[Any, "*batch"]
    nobs: Real[Any, "*batch"]

    @property
    def p(self) -> int:
        return self.factor.shape[-2] - 1

    @property
    def q(self) -> int:
        return self.factor.shape[-1] - self.p

    @classmethod
    def shapes(cls, p: int, q: int) -> Any:
        """The shape of each field after the batch axes."""
        return cls._make([(p + 1, p + q), *[(p + q,)] * 4, (), (), ()])


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """`a + b` rounded, and what the rounding left out."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)

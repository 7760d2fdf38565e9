"""Gram-Schmidt on the rows of small matrices, with the batch axes first."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlm._linalg.small import matmul, matvec, nonzero, row_sum
from jaxlm._linalg.tolerances import estimable_tolerance
from jaxlm._runtime import control
from jaxlm._runtime.namespace import namespace, nowhere, stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

_FEW = 5


class Orthonormal(NamedTuple):
    """Orthonormal rows that span the given ones.

    Attributes:
        rows: Zero where a given row depends on earlier ones.
        transform: Takes the given rows to these. For a dependent row it holds the
            combination that vanishes, in which the terms have total size 1.
        kept: Which rows are independent.
    """

    rows: Float[Array, "*batch k p"]
    transform: Float[Array, "*batch k k"]
    kept: Bool[Array, "*batch k"]

    def repeated(self) -> "Orthonormal":
        """After a second pass, which restores orthogonality lost to rounding."""
        ones = namespace(self.rows).ones(self.kept.shape, self.rows.dtype)
        second = orthonormalise(self.rows, ones)
        return Orthonormal(second.rows, matmul(second.transform, self.transform), self.kept)

    def remove_from(
        self, vectors: Float[Array, "*batch j p"]
    ) -> Float[Array, "*batch j p"]:
        """What is left of each vector, orthogonal to the rows."""
        return vectors - matmul(matmul(vectors, self.rows.mT), self.rows)


def orthonormalise(
    rows: Float[Array, "*batch k p"], sizes: Float[Array, "*batch k"]
) -> Orthonormal:
    """Take the `rows` in order. Each is known to a rounding of its entry in `sizes`."""
    xp, k = namespace(rows, sizes), rows.shape[-2]
    inverse = 1 / nonzero(stop_gradient(sizes))
    rows = rows * inverse[..., None]
    eye = xp.zeros((*rows.shape[:-1], k), rows.dtype) + xp.eye(k, dtype=rows.dtype)
    # Each row carries along the combination of the given rows that it is.
    both, p = xp.concatenate([rows, eye], -1), rows.shape[-1]
    if k and p:
        both = _written_out(both, p) if k <= _FEW or xp is np else _by_loop(both, p)
    rows, transform = both[..., :p], both[..., p:]
    return Orthonormal(rows, transform * inverse[..., None, :], row_sum(rows * rows) > 0)


def diagonalise(
    gram: Float[Array, "*batch k k"],
) -> tuple[Float[Array, "*batch k k"], Float[Array, "*batch k"]]:
    """Gram-Schmidt on vectors that are known only by their inner products.

    Returns:
        The unit lower triangle that makes them orthogonal, and their squared norms then.
        One whose square is not positive is not removed from the later ones.
    """
    xp, k = namespace(gram), gram.shape[-1]
    index = xp.arange(k)

    def step(j: Any, both: Array) -> Array:
        row, column = both[..., j, :], both[..., j]
        pivot = row[..., j, None]
        use = (index > j) & (pivot > 0)
        shares = xp.where(use, column / xp.where(pivot > 0, pivot, 1), 0)
        return both - shares[..., None] * row[..., None, :]

    both = xp.concatenate([gram, xp.zeros_like(gram) + xp.eye(k, dtype=gram.dtype)], -1)
    both = control.fori_loop(0, k - 1, step, both)
    return both[..., k:], both[..., :k].diagonal(0, -2, -1)


def _written_out(rest: Array, p: int) -> Array:
    """A compiled loop would rewrite all the matrices of a large batch at each step."""
    done = []
    while rest.shape[-2] > 1:
        done.append(_normalise(rest[..., :1, :], p))
        rest = _without(done[-1], rest[..., 1:, :], p)
    return namespace(rest).concatenate([*done, _normalise(rest, p)], -2)


def _by_loop(start: Array, p: int) -> Array:
    index = jnp.arange(start.shape[-2])[:, None]

    def step(both: Array, j: Array) -> tuple[Array, None]:
        row = _normalise(lax.dynamic_slice_in_dim(both, j, 1, -2), p)
        both = jnp.where(index > j, _without(row, both, p), both)
        return jnp.where(index == j, row, both), None

    return control.scan(step, start, index[:, 0])[0]


def _without(unit: Array, others: Array, p: int) -> Array:
    return others - matvec(others[..., :p], unit[..., 0, :p])[..., None] * unit


def _normalise(both: Array, p: int) -> Array:
    xp, row = namespace(both), both[..., 0, :p]
    square, size = row_sum(row * row), row_sum(abs(both[..., 0, p:]))
    dependent = ~(square > (estimable_tolerance(row.dtype) * size) ** 2)
    if nowhere(dependent):
        return both / xp.sqrt(square)[..., None, None]
    scale = 1 / xp.where(dependent, size, xp.sqrt(xp.where(dependent, 1, square)))
    cleared = dependent[..., None, None] & (xp.arange(both.shape[-1]) < p)
    return both * scale[..., None, None] * ~cleared

"""Gram-Schmidt on the rows of small matrices, with the batch axes first."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlm._linalg.small import matmul, matvec, nonzero, row_sum
from jaxlm._linalg.tolerances import estimable_tolerance
from jaxlm._runtime import control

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
        second = orthonormalise(self.rows, jnp.ones(self.kept.shape, self.rows.dtype))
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
    k, inverse = rows.shape[-2], 1 / nonzero(lax.stop_gradient(sizes))
    eye = jnp.broadcast_to(jnp.eye(k, dtype=rows.dtype), (*rows.shape[:-1], k))
    result = Orthonormal(rows * inverse[..., None], eye, jnp.zeros(rows.shape[:-1], bool))
    if k and rows.shape[-1]:
        result = _written_out(result) if k <= _FEW else _by_loop(result)
    return result._replace(transform=result.transform * inverse[..., None, :])


def _written_out(start: Orthonormal) -> Orthonormal:
    """A loop would rewrite all the matrices of a large batch at each step."""
    done = []
    for row, combination in zip(*(jnp.unstack(a, axis=-2) for a in start[:2]), strict=True):
        for earlier, its_combination, _ in done:
            share = row_sum(row * earlier)[..., None]
            row, combination = row - share * earlier, combination - share * its_combination
        done.append(_normalise(row, combination))
    rows, transform = (jnp.stack([step[i] for step in done], -2) for i in range(2))
    return Orthonormal(rows, transform, row_sum(rows * rows) > 0)


def _by_loop(start: Orthonormal) -> Orthonormal:
    index = jnp.arange(start.kept.shape[-1])

    def step(state: Orthonormal, j: Array) -> tuple[Orthonormal, None]:
        *finished, keep = _normalise(
            *(lax.dynamic_index_in_dim(a, j, -2, False) for a in state[:2])
        )
        shares = jnp.where(index > j, matvec(state.rows, finished[0]), 0)[..., None]
        rows, transform = (
            jnp.where((index == j)[:, None], b[..., None, :], a - shares * b[..., None, :])
            for a, b in zip(state[:2], finished, strict=True)
        )
        kept = state.kept | ((index == j) & keep[..., None])
        return Orthonormal(rows, transform, kept), None

    return control.scan(step, start, index)[0]


def _normalise(row: Array, combination: Array) -> tuple[Array, Array, Array]:
    square, size = row_sum(row * row), row_sum(jnp.abs(combination))
    keep = square > (estimable_tolerance(row.dtype) * size) ** 2
    scale = 1 / jnp.where(keep, jnp.sqrt(jnp.where(keep, square, 1)), size)[..., None]
    return row * scale * keep[..., None], combination * scale, keep

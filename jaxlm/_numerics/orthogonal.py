"""Gram-Schmidt on the rows of small matrices, with the batch axes first."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlm._numerics.small import matmul, matvec, nonzero, row_sum
from jaxlm._numerics.tolerances import estimable_tolerance

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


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
        second = orthonormalise(self.rows, jnp.ones_like(self.rows[..., 0]))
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
    k, p = rows.shape[-2:]
    index, inverse = np.arange(k), 1 / nonzero(lax.stop_gradient(sizes))
    eye = jnp.broadcast_to(jnp.eye(k, dtype=rows.dtype), (*rows.shape[:-1], k))

    def step(state: Orthonormal, j: Array) -> tuple[Orthonormal, None]:
        row, combination = (lax.dynamic_index_in_dim(a, j, -2, False) for a in state[:2])
        square, size = row_sum(row * row), row_sum(jnp.abs(combination))
        keep = square > (estimable_tolerance(rows.dtype) * size) ** 2
        scale = 1 / jnp.where(keep, jnp.sqrt(jnp.where(keep, square, 1)), size)[..., None]
        row, combination = row * scale * keep[..., None], combination * scale
        shares = jnp.where(index > j, matvec(state.rows, row), 0)[..., None]
        rest = (
            jnp.where((index == j)[:, None], b[..., None, :], a - shares * b[..., None, :])
            for a, b in ((state.rows, row), (state.transform, combination))
        )
        return Orthonormal(*rest, jnp.where(index == j, keep[..., None], state.kept)), None

    result = Orthonormal(rows * inverse[..., None], eye, jnp.zeros(rows.shape[:-1], bool))
    if k and p:
        result, _ = lax.scan(step, result, index)
    return result._replace(transform=result.transform * inverse[..., None, :])

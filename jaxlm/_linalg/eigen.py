"""Eigenvectors of a symmetric matrix whose rows are in very different units.

A library's error is relative to the largest eigenvalue, and swamps the small ones. So its
answer is only the start for Jacobi's rotations, whose error is relative to each.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlm._linalg.small import matmul, matvec, nonzero
from jaxlm._runtime import control
from jaxlm._runtime.namespace import is_traced, namespace, stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Float

_MOST_SWEEPS = 30


def eigh(
    matrix: Float[Any, "*batch p p"], sizes: Float[Any, "*#batch p"]
) -> tuple[Float[Any, "*batch p"], Float[Any, "*batch p p"]]:
    """Eigenvalues and vectors. Entry `i, j` is at most about `sizes[i] * sizes[j]`."""
    xp = namespace(matrix, sizes)
    sizes = xp.broadcast_to(sizes, matrix.shape[:-1])
    values, vectors = _by_rotations(*stop_gradient((matrix, sizes)))
    if not is_traced(matrix):
        return values, vectors
    # The library is exact for a diagonal matrix, and then has the right derivatives.
    change = matmul(vectors.mT, matmul(matrix - stop_gradient(matrix), vectors))
    diagonal = values[..., None] * xp.eye(values.shape[-1], dtype=values.dtype)
    values, turn = xp.linalg.eigh(diagonal + change)
    return values, matmul(vectors, turn)


def _by_rotations(matrix: Any, sizes: Any) -> tuple[Any, Any]:
    xp, p, eps = (
        namespace(matrix, sizes),
        matrix.shape[-1],
        float(np.finfo(matrix.dtype).eps),
    )
    index = xp.arange(p)
    # The library does best with the largest rows first. Past some range, it only harms.
    order = (index[:, None] == xp.argsort(-sizes)[..., None, :]).astype(matrix.dtype)
    start = matmul(order, xp.linalg.eigh(matmul(order.mT, matmul(matrix, order)))[1])
    helps = sizes.min(-1) > eps**0.6 * sizes.max(-1)
    start = xp.where(helps[..., None, None], start, order)

    def unsettled(state: tuple[Any, ...]) -> Any:
        rotated, vectors = state[1:]
        own = xp.sqrt(matvec(vectors.mT**2, sizes**2))
        large = abs(rotated) > 8 * p * eps * own[..., None] * own[..., None, :]
        return large & (index[:, None] != index)

    def rotate(state: tuple[Any, ...]) -> tuple[Any, ...]:
        # Each round pairs the rows anew, and `p` rounds make every pair.
        turn, rotated, vectors = state
        partner, diagonal = (turn - index) % p, rotated.diagonal(0, -2, -1)
        lower, higher = xp.minimum(index, partner), xp.maximum(index, partner)
        entry, gap = (
            rotated[..., lower, higher],
            diagonal[..., lower] - diagonal[..., higher],
        )
        angle = xp.where(gap == 0, np.pi / 4, xp.arctan(2 * entry / nonzero(gap)) / 2)
        angle = xp.where(unsettled(state)[..., lower, higher], angle, 0)
        angle = (angle * xp.sign(partner - index).astype(angle.dtype))[..., None, :]

        def turned(columns: Any) -> Any:
            return columns * xp.cos(angle) + columns[..., partner] * xp.sin(angle)

        return turn + 1, turned(turned(rotated).mT), turned(vectors)

    def go_on(state: tuple[Any, ...]) -> Any:
        return (state[0] < _MOST_SWEEPS * p) & xp.triu(unsettled(state)).any()

    first = xp.asarray(0), matmul(start.mT, matmul(matrix, start)), start
    _, rotated, vectors = control.while_loop(go_on, rotate, first)
    return rotated.diagonal(0, -2, -1), vectors

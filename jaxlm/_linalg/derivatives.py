"""Derivatives of every order for the engine's results.

The engine is never differentiated. The tangent of a solution is a closed form in the data
and the solution itself, so differentiating it again gives the next order. It multiplies
by the basis last, and so never squares the condition number.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxlm._linalg.small import across, einsum, finite, matmul, nonzero, row_sum
from jaxlm._linalg.solution import Solution, pivoted, with_pivoted
from jaxlm._linalg.surrogates import nan_if_used, with_derivatives_of
from jaxlm._linalg.triangle import Data
from jaxlm._runtime.namespace import standard_promotion

if TYPE_CHECKING:
    from jaxtyping import Float

# Up to this many columns, a product with a vector is faster written out.
_NARROW = 5
# The basis, unit errors and log weight; the coefficients, rss and explained squares.
_Smooth = tuple[Array, ...]
_Axes = tuple[Any, ...]


def tangent(data: Data, solution: Solution, changes: Any, drop: bool) -> Solution:
    """How the `solution` moves with the data. `None` stands for no change, in and out."""
    gaps, still = drop or data.weights is not None, jax.tree.map(lambda _: None, solution)
    main, other = (
        replaced(still, _defined(gaps, (), data, one, changes))
        for one in (solution, pivoted(solution))
    )
    return with_pivoted(main, other)


@partial(jax.jit, static_argnames=("drop", "row_axes"))
def attach(data: Data, solution: Solution, drop: bool, row_axes: _Axes = ()) -> Solution:
    """The `solution` of `data`, which has no derivatives, with them."""
    return replaced(
        solution, _attached(drop or data.weights is not None, row_axes, data, solution)
    )


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _attached(gaps: bool, row_axes: _Axes, data: Data, solution: Solution) -> _Smooth:
    # `scan` can strip a function of its rule. What is left then has the first derivative.
    linear = _tangents(gaps, row_axes, lax.stop_gradient(data), solution, data)
    return tuple(map(with_derivatives_of, smooth(solution), linear))


def _attached_jvp(
    gaps: bool, row_axes: _Axes, primals: tuple[Data, Solution], tangents: Any
) -> tuple[_Smooth, _Smooth]:
    data, solution = primals
    values = _attached(gaps, row_axes, data, solution)
    changes = (None if isinstance(a, SymbolicZero) else a for a in tangents[0])
    return values, _defined(
        gaps, row_axes, data, replaced(solution, values), tuple(changes)
    )


_attached.defjvp(_attached_jvp, symbolic_zeros=True)


@partial(jax.jit, static_argnums=(0, 1))
def _defined(
    gaps: bool, row_axes: _Axes, data: Data, solution: Solution, changes: Any
) -> _Smooth:
    """The tangents, which are NaN where the solution is."""
    linear = _tangents(gaps, row_axes, data, solution, changes)
    return tuple(map(nan_if_used, smooth(solution), linear))


def smooth(solution: Solution) -> _Smooth:
    design, response = solution
    shared = design.basis, design.unit_stderr, design.log_weight
    return *shared, response.coef, response.rss, response.explained


def replaced(solution: Solution, values: _Smooth) -> Solution:
    basis, unit_stderr, log_weight, coef, rss, explained = values
    return (
        solution[0]._replace(basis=basis, unit_stderr=unit_stderr, log_weight=log_weight),
        solution[1]._replace(coef=coef, rss=rss, explained=explained),
    )


@standard_promotion()
def _tangents(
    gaps: bool,
    row_axes: _Axes,
    data: Data,
    solution: Solution,
    changes: tuple[Array | None, ...],
) -> _Smooth:
    """How the solution moves with the data. A change of `None` is zero.

    Rows of weight 0 stay in, for the one-sided derivative. Rows that are not finite are
    left out: if there are no `gaps`, their fit has failed, and `X` need not be copied.
    """
    (X, Y, weights), (dX, dY, dw), (design, response) = data, changes, solution
    basis, root, coef = map(finite, (design.basis, design.root, response.coef))
    scale = nonzero(finite(response.scale))[..., None, :]
    inverse = 1 / scale
    r = Y - _times(X, coef)
    usable = jnp.isfinite(r)
    rows = usable.any(-1, keepdims=True)
    if gaps:
        X = finite(X)
        r = Y - _times(X, coef)
    w = jnp.where(rows, 1 if weights is None else finite(weights), 0).astype(X.dtype)
    r = jnp.where(usable, r, 0) * inverse
    y = jnp.where(usable, Y, 0) * inverse
    sums, weight = across(row_axes, [a.sum(-2, keepdims=True) for a in (w * y, w)])
    y -= design.has_constant[..., None, None] * (sums / nonzero(weight))

    # Each list gathers the terms of one sum: the changes in `w r` with `coef` held, in
    # `X' w r` beyond that, and in the Gram matrix of the basis.
    dr, pulls, grams = [], [], []
    rss, total, log_weight = [], [], jnp.zeros_like(design.log_weight)
    if dY is not None:
        dy = jnp.where(usable, dY, 0) * inverse
        dr, total = [w * dy], [2 * w * y * dy]
    if dX is not None:
        dX = jnp.where(rows, dX, 0)
        dr.append(-w * _times(dX, coef, tangent=True) * inverse)
        pulls.append(_against(dX, w * r, tangent=True))
        half = matmul(
            basis.mT, matmul(einsum("...ni,...nj->...ij", dX, w * X if gaps else X), basis)
        )
        grams.append(half + half.mT)
    # Rounding in `coef` leaves a part of the fit in `r`, which large coefficients magnify.
    stray = matmul(matmul(across(row_axes, _against(X, w * r)), root), root.mT)
    clean = r - lax.stop_gradient(jnp.where(usable, _times(X, finite(stray)), 0))
    rss = [2 * clean * a for a in dr]
    if dw is not None:
        dw, z = jnp.where(rows, dw, 0), einsum("...np,...pi->...ni", X, basis)
        dr, rss, total = [*dr, dw * r], [*rss, dw * r * r], [*total, dw * y * y]
        grams.append(einsum("...ni,...nj->...ij", dw * z, z))
        log_weight = jnp.where(w > 0, dw / nonzero(w), 0).sum((-2, -1))

    pull = sum(pulls, _against(X, _add(dr, r)))
    sums = pull, _add(grams, basis), _add(rss, r).sum(-2), _add(total, r).sum(-2)
    pull, gram, drss, dtotal, log_weight = across(row_axes, (*sums, log_weight))
    # A kept column shares each change with its partner; a null vector takes it all.
    share = jnp.where(design.aliased, 1, 0.5).astype(X.dtype)[..., None, :]
    dbasis = -matmul(root, gram * share)
    units = root / nonzero(finite(design.unit_stderr))[..., None]
    return (
        dbasis,
        row_sum(units * dbasis),
        log_weight,
        matmul(matmul(pull, root), root.mT) * scale.mT,
        drss,
        dtotal - drss,
    )


def _add(terms: list[Array], like: Array) -> Array:
    return sum(terms[1:], terms[0]) if terms else jnp.zeros_like(like)


def _times(
    X: Float[Array, "*batch n p"], coef: Float[Array, "*batch q p"], tangent: bool = False
) -> Float[Array, "*batch n q"]:
    """`X @ coef.T`. For one response, it and its transpose fuse with their neighbours."""
    if (*X.shape[:-2], 1) != coef.shape[:-1] or not (tangent or X.shape[-1] <= _NARROW):
        return einsum("...np,...qp->...nq", X, coef)
    return ((X * coef).sum(-1) if tangent else row_sum(X * coef))[..., None]


def _against(
    X: Float[Array, "*batch n p"], r: Float[Array, "*batch n q"], tangent: bool = False
) -> Float[Array, "*batch q p"]:
    """`r.T @ X`, likewise."""
    if (*X.shape[:-1], 1) != r.shape or not (tangent or 0 < X.shape[-1] <= _NARROW):
        return einsum("...np,...nq->...qp", X, r)
    if tangent:
        return (X * r).sum(-2, keepdims=True)
    return jnp.stack([(a[..., None] * r).sum(-2) for a in jnp.unstack(X, axis=-1)], -1)

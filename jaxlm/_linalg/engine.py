"""Least squares for a batch: cuts it into blocks, and folds `vmap` into the batch."""

import dataclasses
import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from jaxlm._linalg import cholesky_qr, many_responses
from jaxlm._linalg.columns import Origin
from jaxlm._linalg.loops import easy_first, even_split, in_blocks
from jaxlm._linalg.rows import Data, Rows
from jaxlm._linalg.solution import (
    DesignSolution,
    ResponseSolution,
    finish_design,
    finish_riders,
)
from jaxlm._linalg.tuning import Tuning

Solution = tuple[DesignSolution, ResponseSolution]

# Two readings can mend an origin's scale, and three more its offset.
_MOST_ATTEMPTS = 8
# The small algebra is vectorised over the datasets of a block, this many at a time.
_LANES = 8


def solve(data: Data, drop: bool, tuning: Tuning) -> Solution:
    """Solve every problem in `data`. Not differentiable: see `derivatives`.

    Args:
        data: Designs, responses and weights.
        drop: Whether rows that hold NaN are left out.
        tuning: Sizes for the device.

    Returns:
        Arrays that start with the batch axes, then for responses an axis of `q`.
    """
    # Plain vmap would run every branch for every dataset, and in one large block.
    solver = custom_vmap(partial(_solve_any_size, drop=drop, tuning=tuning))

    @solver.def_vmap
    def _(size: int, mapped: list[Data], data: Data) -> tuple[Solution, Solution]:
        (is_mapped,) = mapped
        shared = not (is_mapped.X or is_mapped.weights or drop)
        if shared:
            design, responses = _solve_as_responses(data, tuning)
        else:
            data = jax.tree.map(lambda a, m: a if m else a[None], data, is_mapped)
            design, responses = solve(data, drop, tuning)
        return (design, responses), (
            jax.tree.map(lambda _: not shared, design),
            jax.tree.map(lambda _: True, responses),
        )

    return solver(data)


def are_few(p: int, q: int) -> bool:
    """Whether responses ride along in the design's own product, as further columns."""
    return q <= max(4, p)


def _solve_as_responses(data: Data, tuning: Tuning) -> Solution:
    """Solve for `Y` mapped over its first axis, factoring the design once."""
    size, *batch, n, q = data.Y.shape
    Y = jnp.moveaxis(data.Y, 0, -2).reshape(*batch, n, size * q)
    design, responses = solve(data._replace(Y=Y), False, tuning)
    axis = len(batch)

    def unfold(a: Array) -> Array:
        shape = (*a.shape[:axis], size, q, *a.shape[axis + 1 :])
        return jnp.moveaxis(a.reshape(shape), axis, 0)

    return design, jax.tree.map(unfold, responses)


def _solve_any_size(data: Data, drop: bool, tuning: Tuning) -> Solution:
    """Give each empty axis one entry of zeros, solve, and take it out again."""
    batch, (n, p), q = data.batch, data.X.shape[-2:], data.Y.shape[-1]
    if n == 0:
        data = data._replace(weights=jnp.zeros((*batch, 0, 1), data.X.dtype))
    filled = jax.tree.map(lambda a: jnp.pad(a, [(0, int(s == 0)) for s in a.shape]), data)
    design, responses = _solve_in_blocks(filled, drop, tuning)

    def trim(a: Array, *leading: int) -> Array:
        shape = (*leading, p, p)[: len(filled.batch) + a.ndim - 1]
        a = a.reshape(*filled.batch, *a.shape[1:])
        return a[tuple(slice(size) for size in shape)]

    return (
        jax.tree.map(lambda a: trim(a, *batch), design),
        jax.tree.map(lambda a: trim(a, *batch, q), responses),
    )


def _solve_in_blocks(data: Data, drop: bool, tuning: Tuning) -> Solution:
    (n, p), q = data.X.shape[-2:], data.Y.shape[-1]
    few = are_few(p, q)
    riders = q if few else 1
    view = Rows(data, drop, tuning, jnp.zeros(1, jnp.int32), q)
    q_at_once = q if few else max(view.budget // (n + 2 * p), 4 * p, 64)
    view = dataclasses.replace(view, q=min(q, q_at_once))

    def solve_block(
        members: Array, origin: Origin, attempt: Array
    ) -> tuple[Solution, Array, Origin]:
        rows = dataclasses.replace(view, members=members, q=riders)
        origin = jax.tree.map(partial(jnp.where, attempt > 1), origin, Origin.guess(rows))
        factored = cholesky_qr.factor(rows, origin, thorough=attempt > 0)

        def solve_responses(first: Array, count: int) -> ResponseSolution:
            some = dataclasses.replace(rows, q=count, first_response=first)
            return many_responses.solve(some, factored)

        responses = (
            finish_riders(factored)
            if few
            else in_blocks(solve_responses, q, q_at_once, axis=1)
        )
        solution = finish_design(factored, *rows.count()), responses
        return solution, factored.unfinished, factored.better

    # The small matrices of a dataset take about as much room as 2p of its rows.
    total = math.prod(data.batch)
    _, size = even_split(total, view.capacity // (n + 2 * p))
    if _LANES <= size < total:
        size = min(round(size / _LANES) * _LANES, total)
    blank = jnp.zeros((p + riders + 1, size), data.X.dtype)
    return easy_first(solve_block, total, size, Origin(blank, blank), _MOST_ATTEMPTS)

"""Least squares on the dummies of some factors, without building them.

The factor with the most levels is eliminated exactly. The normal equations of the others
are solved by conjugate gradients, which work on tables of levels and not on the rows.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax

from jaxlm._linalg.segments import count_by, sum_by
from jaxlm._linalg.small import nonzero
from jaxlm._runtime import control
from jaxlm._runtime.namespace import namespace, stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

# After this many steps the levels are poorly connected, and NumPy tries a direct solver.
_QUICK_STEPS = 100
# That solver is used if its factor cannot have more entries than this.
_MOST_FILL = 30_000_000


class Factor(NamedTuple):
    """Each row's level, from 0 to below `levels`."""

    codes: Int[Any, " n"]
    levels: int


def accuracy(dtype: np.dtype, factors: int) -> float:
    """A bound on the error of the fitted values, as a share of the column's size."""
    if dtype == np.float64:
        return 1e-9 if factors > 1 else 1e-13
    return 1e-4 if factors > 1 else 1e-5


def without_singletons(factors: Sequence[Factor], present: Bool[Any, " n"]) -> Any:
    """The `present` rows, less those that are alone in a level, until none is."""

    def step(state: tuple[Any, Any]) -> tuple[Any, Any]:
        rows, changed = state[0], False
        for codes, levels in factors:
            alone = count_by(codes, levels, rows) == 1
            if namespace(alone) is not np or alone.any():
                rows, changed = rows & ~alone[codes], changed | alone.any()
        return rows, namespace(rows).asarray(changed)

    start = present, namespace(present, factors).asarray(True)
    return control.while_loop(lambda state: state[1], step, start)[0]


def connected_sets(a: Factor, b: Factor, present: Bool[Any, " n"]) -> Int[Any, " levels"]:
    """The connected set of each level of `a`, and then of `b`. Rows connect levels."""
    size = a.levels + b.levels
    if namespace(a.codes, present) is np:
        ends = np.stack([a.codes, b.codes + a.levels])
        ends = ends if present.all() else ends[:, present]
        # A sample of the rows joins most sets. Only rows that still link two are left to
        # do.
        sets = _components(ends[:, :: max(ends.shape[1] // (4 * size), 1)], size)
        ends = sets[ends]
        return _components(ends[:, ends[0] != ends[1]], size)[sets]

    def step(state: tuple[Any, Any]) -> tuple[Any, Any]:
        # Each set joins the lowest one that it touches, and paths to it are halved.
        old = state[0]
        ends = old[a.codes], old[b.codes + a.levels]
        new = old.at[jnp.maximum(*ends)].min(jnp.where(present, jnp.minimum(*ends), size))
        return new[new[new]], (new[new] != old).any()

    start = jnp.arange(size, dtype=np.int32), jnp.asarray(True)
    return control.while_loop(lambda state: state[1], step, start)[0]


def solve(
    factors: Sequence[Factor], weights: Float[Any, " n"], values: Float[Any, "n k"]
) -> list[Float[Any, "levels k"]]:
    """The factors' effects whose sum best fits each column; NaN without convergence."""
    xp = namespace(factors, weights, values)
    order = sorted(range(len(factors)), key=lambda i: -factors[i].levels)
    factors = [factors[i] for i in order]
    sums = [sum_by(*factor, values, weights) for factor in factors]
    totals = [sum_by(*factor, weights[:, None]) for factor in factors]
    if len(factors) == 1:
        return [sums[0] / nonzero(totals[0])]
    # A ridge at the level of rounding keeps rounding from making the equations unsolvable.
    totals[1:] = [a * (1 + 4 * float(np.finfo(a.dtype).eps)) for a in totals[1:]]
    equations = _Equations(factors, weights, [nonzero(a) for a in totals])
    if xp is np:
        effects = equations.solve(sums)
    else:
        effects = lax.custom_linear_solve(
            equations.times, sums, lambda _, sums: equations.solve(sums), symmetric=True
        )
    return [effects[order.index(i)] for i in range(len(order))]


def _components(ends: np.ndarray, size: int) -> np.ndarray:
    graph = scipy.sparse.coo_array(
        (np.ones(ends.shape[1], bool), tuple(ends)), (size, size)
    )
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def _table(a: Factor, b: Factor, weights: Any) -> Any:
    """In NumPy, the matrix of the weights in each pair of levels."""
    shape = a.levels, b.levels
    if a.levels * b.levels > len(weights):
        return scipy.sparse.coo_array((weights, (a.codes, b.codes)), shape)
    cells = a.codes * np.int64(b.levels) + b.codes
    return np.bincount(cells, weights, a.levels * b.levels).reshape(shape)


class _Equations:
    """The normal equations. Their unknowns are a list with the effects of each factor."""

    def __init__(self, factors: Sequence[Factor], weights: Any, totals: list[Any]) -> None:
        self.factors, self.weights, self.totals = factors, weights, totals
        self.xp, self.tables = namespace(factors, weights), {}
        for i, j in itertools.combinations(range(len(factors)), 2) if self.xp is np else ():
            self.tables[i, j] = _table(factors[i], factors[j], weights)
            self.tables[j, i] = self.tables[i, j].T

    def times(self, effects: list[Any]) -> list[Any]:
        return [self._row(i, effects) for i in range(len(effects))]

    def solve(self, sums: list[Any]) -> list[Any]:
        xp, ends = self.xp, np.cumsum([f.levels for f in self.factors[1:-1]]).tolist()
        diagonal, others = xp.concatenate(self.totals[1:]), range(1, len(sums))

        def with_first(rest: Any, first_sums: Any) -> list[Any]:
            parts = xp.split(rest, ends)
            return [(first_sums - self._row(0, [None, *parts])) / self.totals[0], *parts]

        def reduced(rest: Any) -> Any:
            effects = with_first(rest, 0)
            return xp.concatenate([self._row(i, effects) for i in others])

        alone = [sums[0] / self.totals[0], *[None] * len(others)]
        target = xp.concatenate([sums[i] - self._row(i, alone) for i in others])
        size = sum(
            (a * a / total).sum(0) for a, total in zip(sums, self.totals, strict=True)
        )
        goal = size * (1e-26 if target.dtype == np.float64 else 4e-12)

        def attempt(precondition: Callable[[Any], Any], steps: int) -> Any:
            return _conjugate_gradients(reduced, precondition, target, goal, steps)

        most = 4 * len(diagonal) + 1000
        rest = attempt(lambda a: a / diagonal, _QUICK_STEPS if xp is np else most)
        if xp is np and np.isnan(rest).any():
            rest = attempt(self._direct() or (lambda a: a / diagonal), min(most, 20_000))
        return with_first(rest, sums[0])

    def _row(self, i: int, effects: list[Any]) -> Any:
        """The left side of factor `i`'s equations. Effects of `None` are zero."""
        total = 0 if effects[i] is None else self.totals[i] * effects[i]
        others = [(j, a) for j, a in enumerate(effects) if j != i and a is not None]
        if self.xp is np:
            return sum((self.tables[i, j] @ a for j, a in others), total)
        fitted = sum(a[self.factors[j].codes] for j, a in others)
        return total + sum_by(*self.factors[i], fitted, self.weights)

    def _direct(self) -> Callable[[Any], Any] | None:
        """An almost exact preconditioner, from a sparse factorisation, if that is cheap."""
        sparse, first, each = scipy.sparse, self.factors[0].levels, range(len(self.totals))
        diagonal = [sparse.diags_array(a[:, 0] * (1 + 1e-12)) for a in self.totals]
        blocks = [
            [sparse.coo_array(self.tables.get((i, j), diagonal[i])) for j in each]
            for i in each
        ]
        matrix = sparse.block_array(blocks, format="csr")
        order = sparse.csgraph.reverse_cuthill_mckee(matrix, True)
        banded = matrix[order][:, order]
        envelope = (
            np.arange(len(order)) - np.minimum.reduceat(banded.indices, banded.indptr[:-1])
        ).sum()
        if min(envelope, (len(order) - first) ** 2) > _MOST_FILL:
            return None
        options = {
            "permc_spec": "MMD_AT_PLUS_A",
            "diag_pivot_thresh": 0,
            "options": {"SymmetricMode": True},
        }
        factor = sparse.linalg.splu(matrix.tocsc(), **options)
        return lambda a: factor.solve(np.pad(a, [(first, 0), (0, 0)]))[first:]


def _conjugate_gradients(
    times: Callable[[Any], Any],
    precondition: Callable[[Any], Any],
    target: Any,
    goal: Any,
    steps: int,
) -> Any:
    """Each column stops when its squared error reaches the `goal`; NaN if it never does."""
    xp, goal = namespace(target), stop_gradient(goal)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, solution, left, direction, error = state
        moved, going = times(direction), error > goal
        length = xp.where(going, error / nonzero((direction * moved).sum(0)), 0)
        left = left - length * moved
        change = precondition(left)
        new = (left * change).sum(0)
        turned = change + xp.where(going, new / nonzero(error), 0) * direction
        return count + 1, solution + length * direction, left, turned, new

    first = precondition(target)
    start = xp.asarray(0), xp.zeros_like(target), target, first, (target * first).sum(0)
    end = control.while_loop(lambda s: (s[0] < steps) & (s[-1] > goal).any(), step, start)
    return xp.where(end[-1] <= goal, end[1], np.nan)

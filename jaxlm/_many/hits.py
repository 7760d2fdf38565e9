"""`scan_hits`: a scan that keeps only its small p-values.

A product in float32 rules out most candidates, with a margin for its rounding. The rest
go through `scan`'s own arithmetic, so the numbers are the same.
"""

from __future__ import annotations

import dataclasses
import math
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm._distributions import quantiles
from jaxlm._inputs.arrays import ArrayLike, check_eager, real_array
from jaxlm._linalg.blocks import even_split
from jaxlm._linalg.small import einsum
from jaxlm._many import blocks, scanning
from jaxlm._many.projection import Projection, Remainders
from jaxlm._model.outcomes import Tabular
from jaxlm._model.solving import Plan, solve_design
from jaxlm._runtime import calls, precision
from jaxlm._runtime.pipeline import overlap, progress

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

_MOST_RESPONSES = 1024
_MOST_CANDIDATES = 1024
_CANDIDATE_BYTES = 32 << 20
_SURVIVORS_AT_ONCE = 32
_TESTS_AT_ONCE = 8192


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Hits(Tabular):
    """The pairs that `scan_hits` kept, by response and then by candidate.

    Attributes:
        response: The column of `Y`; 0 if there is only one.
        candidate: The column of `candidates`.
        coef: As in `scan`, like the other fields.
    """

    response: Int[Array, " k"]
    candidate: Int[Array, " k"]
    coef: Float[Array, " k"]
    stderr: Float[Array, " k"]
    tvalue: Float[Array, " k"]
    pvalue: Float[Array, " k"]
    log_pvalue: Float[Array, " k"]

    def __len__(self) -> int:
        return len(self.coef)


class _Panel(NamedTuple):
    """Some responses, and in float32 what the screen multiplies the candidates by."""

    responses: Remainders
    probes: Float[Array, "q+p n"]


def scan_hits(
    X: Float[ArrayLike, "n p"],
    Y: Float[ArrayLike, " n"] | Float[ArrayLike, "n q"],
    candidates: Float[ArrayLike, "n m"],
    *,
    max_pvalue: float,
) -> Hits:
    """The pairs of `scan` whose p-value is at most `max_pvalue`. Eager.

    Candidates are read a few at a time, so they may be a memory map, of int8 for example,
    larger than memory. Only the hits grow with the number of pairs.

    Returns:
        The fields of `scan`, flat, with the indices `response` and `candidate`.

    Examples:
        >>> candidates = [[1, 0], [0, 1], [0, 2], [1, 3]]
        >>> jaxlm.scan_hits([[1]] * 4, [1, 3, 2, 5], candidates, max_pvalue=0.2)
        Hits
          response candidate coef stderr tvalue pvalue log_pvalue
        0        0         1  1.1 0.5196  2.117 0.1685     -1.781
    """
    check_eager("scan_hits", "`scan`", X, Y, candidates, max_pvalue)
    (X, Y, G), limit = scanning.read(X, Y, candidates), _read_limit(max_pvalue)
    if X.ndim != 2:
        raise ValueError(
            f"`X` has shape {X.shape}, but needs (n, p). Scan each dataset alone."
        )
    dtype = precision.working_dtype(X, Y, G)
    (n, m), Y, G = G.shape, np.asarray(Y if Y.ndim == 2 else Y[:, None]), np.asarray(G)
    _, height = even_split(max(Y.shape[1], 1), _MOST_RESPONSES)
    _, width = even_split(
        max(m, 1), min(_CANDIDATE_BYTES // (4 * n + 1) + 8, _MOST_CANDIDATES)
    )
    few = min(width, _SURVIVORS_AT_ONCE)
    log_limit = np.asarray(math.log(max(limit, np.finfo(float).tiny)), dtype)
    design, df, least = calls.step(
        _prepare, dtype, precision.cast(X, dtype), log_limit, plan=Plan(dtype)
    )
    panels = {
        first: calls.step(
            _panel, dtype, design, _columns(Y, slice(first, first + height), height, dtype)
        )
        for first in range(0, Y.shape[1], height)
    }
    # Loose, so that rounding in the quantile loses no hit. The p-values then decide.
    least_t = 0.999 * float(np.asarray(least))
    cosine = math.sin(math.atan2(least_t, math.sqrt(np.asarray(df))))

    def step(start: int) -> list[tuple[np.ndarray, ...]]:
        block, found = G[:, start : start + width], []
        rough = _columns(block, slice(None), width, np.float32)
        for first, panel in panels.items():
            flags = np.asarray(
                calls.step(_screen, dtype, panel.probes, rough, cosine, q=height)
            )
            survivors = np.flatnonzero(flags[: block.shape[1]])
            for i in range(0, len(survivors), few):
                some = survivors[i : i + few]
                columns = _columns(block, some, few, dtype)
                result = calls.step(
                    _exact, dtype, design, panel.responses, columns, least_t
                )
                near, coef, stderr = map(np.asarray, result)
                at = np.unravel_index(np.flatnonzero(near), near.shape)
                found.append((first + at[0], start + some[at[1]], coef[at], stderr[at]))
        return found

    starts = range(0, m, width)
    found = [(*np.zeros((2, 0), int), *np.zeros((2, 0), dtype))]
    for some in progress(overlap(step, starts), "scan", len(starts)):
        found += [blocks.join(some)] if some else []
    return calls.deliver(_finish(blocks.join(found), np.asarray(df), limit), dtype)


def _read_limit(value: ArrayLike) -> float:
    limit = real_array("max_pvalue", value)
    if limit.ndim or not 0 <= float(limit) <= 1:
        raise ValueError(
            f"`max_pvalue` is {limit}. Pass one number from 0 to 1, such as 1e-6."
        )
    return float(limit)


def _columns(
    array: np.ndarray, which: ArrayLike, width: int, dtype: ArrayLike
) -> np.ndarray:
    """A copy of some columns, and zeros up to `width`, which give no hits."""
    some, block = array[:, which], precision.aligned((len(array), width), dtype)
    with np.errstate(over="ignore"):
        block[:, : some.shape[1]], block[:, some.shape[1] :] = some, 0
    return block


@partial(jax.jit, static_argnames="plan")
def _prepare(X: Array, log_limit: Array, plan: Plan) -> tuple[Projection, Array, Array]:
    """The design, the tests' degrees of freedom, and the least t of a hit."""
    X = X.astype(plan.dtype)
    design = Projection.of(solve_design(X, plan), X)
    df = jnp.maximum(len(X) - design.rank - 1, 1).astype(plan.dtype)
    f = quantiles.critical_value(log_limit, 1, df)
    return design, df, jnp.where(log_limit < -1e-3, jnp.sqrt(f.clip(max=1e30)), 0)


@jax.jit
def _panel(design: Projection, Y: Array) -> _Panel:
    responses = design.remove(Y)
    probes = jnp.concatenate([responses.units, design.orthonormal], 1)
    return _Panel(responses, probes.T.astype(jnp.float32))


@partial(jax.jit, static_argnames="q")
def _screen(probes: Array, G: Array, cosine: float, *, q: int) -> Bool[Array, " m"]:
    """Whether a candidate's residual may come within this `cosine` of a response's."""
    products, squares = einsum("kn,nm->km", probes, G), (G * G).sum(0)
    # Rounding grows about as the root of the number of terms. This is many times that.
    error = (4 * math.sqrt(len(G)) + 16) * float(jnp.finfo(G.dtype).eps)
    left = squares * (1 - error * (len(probes) - q + 2)) - (products[q:] ** 2).sum(0)
    bound = cosine * jnp.sqrt(jnp.maximum(left, 0)) - error * jnp.sqrt(squares)
    return ~(jnp.abs(products[:q]).max(0) < bound)


@jax.jit
def _exact(
    design: Projection, responses: Remainders, G: Array, least_t: float
) -> tuple[Array, Array, Array]:
    result = scanning.pairs(design, responses, design.remove(G))
    near = jnp.abs(result.coef / result.stderr) >= least_t
    return near, result.coef, result.stderr


@jax.jit
def _tests(df: Array, pairs: tuple[Array, Array]) -> list[Array]:
    return [
        scanning.t_field(*pairs, df, field=f) for f in ("tvalue", "pvalue", "log_pvalue")
    ]


def _finish(found: Any, df: np.ndarray, limit: float) -> Hits:
    response, candidate, coef, stderr = found
    tests = partial(calls.on_host, _tests, df)
    tvalue, pvalue, log_pvalue = blocks.in_blocks(tests, (coef, stderr), _TESTS_AT_ONCE)
    kept = np.flatnonzero(
        np.where(pvalue > 0, pvalue, np.exp(log_pvalue, dtype=float)) <= limit
    )
    order = kept[np.argsort(response[kept], kind="stable")]
    return blocks.take(
        Hits(response, candidate, coef, stderr, tvalue, pvalue, log_pvalue), order
    )

"""`scan_hits`: a scan that keeps only its small p-values.

A product in float32 rules out most candidates, with a margin for its rounding. The rest
go through `scan`'s own arithmetic, so the numbers are the same.
"""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple, final

import jax
import numpy as np
from jax import Array

from jaxlm._distributions import quantiles
from jaxlm._inputs.arrays import ArrayLike, check_eager, real_array
from jaxlm._linalg.rank import smallest_square
from jaxlm._linalg.small import peak
from jaxlm._many import scanning, slices
from jaxlm._many.projection import Projection, Remainders
from jaxlm._model.layout import Plan, solve_design
from jaxlm._model.outcomes import Tabular
from jaxlm._runtime import calls, precision
from jaxlm._runtime.pipeline import progress

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

_MOST_RESPONSES = 1024
_MOST_CANDIDATES = 1024
_CANDIDATE_BYTES = 32 << 20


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
    probes: Float[np.ndarray, "q+p n"]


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
    X, Y, G = calls.to_host((X, Y if Y.ndim == 2 else Y[:, None], G))
    with np.errstate(all="ignore"):
        return calls.deliver(_search(*precision.cast((X, Y), dtype), G, limit), dtype)


def _search(X: Any, Y: Any, G: Any, limit: float) -> Hits:
    (n, m), dtype = G.shape, X.dtype
    design = Projection.of(solve_design(X, Plan(dtype)), X)
    df: Any = np.maximum(design.df_with_candidate, 1).astype(dtype)
    log_limit: Any = np.asarray(math.log(max(limit, np.finfo(float).tiny)))
    # Loose, so that rounding in the quantile loses no hit. The p-values then decide.
    least_t = (
        0.999 * float(quantiles.critical_t(log_limit, df.astype(float)))
        if log_limit < -1e-3
        else 0
    )
    cosine = math.sin(math.atan2(least_t, math.sqrt(df)))
    panels = {
        first: _panel(design, Y[:, first : first + _MOST_RESPONSES])
        for first in range(0, Y.shape[1], _MOST_RESPONSES)
    }
    width = min(_CANDIDATE_BYTES // (4 * n + 1) + 8, _MOST_CANDIDATES)

    found: list[Any] = [(*np.zeros((2, 0), int), *np.zeros((2, 0), dtype))]
    for start in progress(starts := range(0, m, width), "scan", len(starts)):
        block = G[:, start : start + width]
        rough = block.astype(np.float32)
        squares = np.einsum("nm,nm->m", rough, rough)
        for first, panel in panels.items():
            some = np.flatnonzero(_screen(panel, rough, squares, cosine))
            if len(some):
                candidates = design.remove(block[:, some].astype(dtype))
                coef, stderr = scanning.pairs(design, panel.responses, candidates)
                at = np.nonzero(abs(coef / stderr) >= least_t)
                found.append((first + at[0], start + some[at[1]], coef[at], stderr[at]))
    return _finish(slices.join(found), df, limit)


def _read_limit(value: ArrayLike) -> float:
    limit = real_array("max_pvalue", value)
    if limit.ndim or not 0 <= float(limit) <= 1:
        raise ValueError(
            f"`max_pvalue` is {limit}. Pass one number from 0 to 1, such as 1e-6."
        )
    return float(limit)


def _panel(design: Projection, Y: Any) -> _Panel:
    responses = design.remove(Y)
    probes = np.concatenate([responses.units, design.orthonormal], 1)
    return _Panel(responses, probes.T.astype(np.float32))


def _screen(
    panel: _Panel, G: np.ndarray, squares: np.ndarray, cosine: float
) -> Bool[Any, " m"]:
    """Whether a candidate's residual may come within this `cosine` of a response's."""
    products, q = panel.probes @ G, len(panel.responses.length)
    # Rounding grows about as the root of the number of terms. This is many times that.
    error = (4 * math.sqrt(len(G)) + 16) * float(np.finfo(G.dtype).eps)
    left = squares * (1 - error * (len(products) - q + 2)) - (products[q:] ** 2).sum(0)
    bound = cosine * np.sqrt(np.maximum(left, 0)) - error * np.sqrt(squares)
    # Squares too small for float32 have lost their digits.
    return ~(peak(products[:q], 0) < bound) | (squares < smallest_square(G.dtype))


def _finish(found: Any, df: Any, limit: float) -> Hits:
    response, candidate, coef, stderr = found
    tvalue, pvalue, log_pvalue = (
        scanning.t_field(coef, stderr, df[None], field=name)
        for name in ("tvalue", "pvalue", "log_pvalue")
    )
    # A pair that `scan` puts exactly at the limit may be rounded differently here.
    slack = 1 + 1000 * float(np.finfo(coef.dtype).eps)
    kept = np.flatnonzero(
        np.where(pvalue > 0, pvalue, np.exp(log_pvalue, dtype=float)) <= limit * slack
    )
    pvalue = pvalue.clip(max=limit)
    order = kept[np.argsort(response[kept], kind="stable")]
    return slices.take(
        Hits(response, candidate, coef, stderr, tvalue, pvalue, log_pvalue), order
    )

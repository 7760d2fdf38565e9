"""`scan`: each of many candidates added to one design, for each of many responses."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, final

import jax
import numpy as np
from jax import Array

from jaxlm._display import tables
from jaxlm._inputs import checks
from jaxlm._inputs.alignment import check_same_rows
from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._linalg.batches import over_batch
from jaxlm._linalg.blocks import blockwise
from jaxlm._linalg.rank import smallest_square
from jaxlm._linalg.small import einsum, matmul, nonzero, peak, replace
from jaxlm._linalg.tolerances import (
    exact_tolerance,
    growth_limit,
    inflation_limit,
)
from jaxlm._many.projection import Projection, Remainders
from jaxlm._model.contrasts import Contrasts
from jaxlm._model.estimates import nan_where, sqrt
from jaxlm._model.layout import Plan, solve_design
from jaxlm._runtime import calls, control, precision
from jaxlm._runtime.namespace import AnyArray, namespace, nowhere, stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Float

# With more values than this, the candidates' residuals cost more than a check does.
_LARGE = 20_000
# At most about this many values of residuals exist at once.
_MOST_HELD = 1 << 22


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """The candidates' rows of the coefficient tables, from `scan`.

    The tests are computed when first asked.

    Attributes:
        coef: 0 for a candidate that the design determines.
        stderr: NaN for such a candidate.
    """

    coef: Float[Array, "*batch q m"]
    stderr: Float[Array, "*batch q m"]
    _df: Float[Array, "*batch 1 1"]

    @property
    def tvalue(self) -> Float[Array, "*batch q m"]:
        """`coef / stderr`."""
        return self._test("tvalue")

    @property
    def pvalue(self) -> Float[Array, "*batch q m"]:
        """Two-sided p-values."""
        return self._test("pvalue")

    @property
    def log_pvalue(self) -> Float[Array, "*batch q m"]:
        """Their natural logarithms, right even where they underflow to 0."""
        return self._test("log_pvalue")

    def _test(self, field: str) -> Array:
        arrays = self.coef, self.stderr, self._df
        return calls.cached(self, field, t_field, self.coef.dtype, *arrays, field=field)

    def __repr__(self) -> str:
        return tables.render("Scan", {"coef": self.coef, "stderr": self.stderr})


def scan(
    X: Float[ArrayLike, "*batch n p"],
    Y: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"],
    candidates: Float[ArrayLike, "*batch n m"],
) -> Scan:
    """The row of `g` in `fit([X, g], y)`, for each candidate `g` and each response `y`.

    It costs one matrix product: both are fitted on `X` once, and their residuals compared.

    Args:
        X: The covariates, with the intercept.
        Y: One response, or `q` of them.
        candidates: A column for each. NaN in one makes only its own results NaN.

    Returns:
        `coef`, `stderr`, `tvalue`, `pvalue` and `log_pvalue`, each `(q, m)`, or `(m,)` for
        one response. For more pairs than memory holds, see `scan_hits`.

    Examples:
        >>> candidates = [[0, 7], [1, 7], [2, 7], [3, 7]]
        >>> print(jaxlm.scan([[1]] * 4, [1, 3, 2, 5], candidates).pvalue.round(4))
        [0.1685    nan]
    """
    X, Y, candidates = read(X, Y, candidates)
    dtype = precision.working_dtype(X, Y, candidates)
    arrays = precision.cast((X, Y, candidates), dtype)
    return calls.run(_scan, dtype, *arrays, plan=Plan(dtype))


def read(X: ArrayLike, Y: ArrayLike, candidates: ArrayLike) -> tuple[AnyArray, ...]:
    check_same_rows(X=X, Y=Y, candidates=candidates)
    (X, Y, _), G = checks.read_data(X, Y, None), real_array("candidates", candidates)
    if G.shape[:-1] != X.shape[:-1]:
        remedy = "Give it a row for each observation and a column for each candidate."
        if G.shape == X.shape[:-1]:
            remedy = "For one candidate, pass `candidates[..., None]`."
        elif G.shape[-1:] == X.shape[-2:-1]:
            remedy = "It looks transposed: pass `candidates.T`."
        raise ValueError(
            f"`candidates` has shape {G.shape}, but `X` has {X.shape}. {remedy}"
        )
    return X, Y, G


def t_field(coef: Array, stderr: Array, df: Array, *, field: str) -> Array:
    """One field of the t tests. An exact fit's coefficient is 0 if it is only rounding."""

    def some(coef: Array, stderr: Array, df: Array) -> Array:
        undefined = stderr != stderr
        coef, stderr = replace(undefined, 0, coef), replace(undefined, 1, stderr)
        return getattr(Contrasts(coef, stderr, 0.0, undefined, undefined, df), field)()

    return blockwise(
        some, (coef, stderr, df), coef.shape, coef.dtype.itemsize * (namespace(coef) is np)
    )


def pairs(
    design: Projection, y: Remainders, g: Remainders, cosine: Any = None
) -> list[Array]:
    """`coef` and `stderr` of each candidate `g`, for each response `y`."""
    xp, dtype, df = namespace(y, g), y.units.dtype, design.df_with_candidate
    aliased = (g.length <= g.noise) | (df < 0)
    if cosine is None:
        cosine = matmul(y.units.T, replace(aliased, 0, g.units))
    # Rounding, as a share of each response's residual, and what a candidate adds to it.
    noise = xp.where(y.length == 0, 1, exact_tolerance(dtype) * y.terms / nonzero(y.length))
    carried = exact_tolerance(dtype) * g.terms / nonzero(g.length)
    count, inverse = xp.maximum(df, 1).astype(dtype), 1 / xp.where(aliased, 1, g.length)

    def some(
        cosine: Array, y_units: Array, length: Array, noise: Array, failed: Array
    ) -> list[Array]:
        sine, ratio = sqrt(_unexplained(cosine, y_units.T, g.units)), length * inverse
        coef, stderr = cosine * ratio, sine * ratio * count**-0.5
        if not nowhere(sine <= noise + carried.max(initial=0)):
            exact = sine <= noise + abs(cosine) * carried
            coef = xp.where(exact & (abs(cosine) <= noise), 0, coef)
            stderr = xp.where(exact, 0, stderr)
        coef, stderr = (nan_where(failed, nan_where(g.failed, a)) for a in (coef, stderr))
        return [coef, nan_where(aliased | (df <= 0), stderr)]

    # XLA fuses these steps. NumPy takes a few responses at a time, which stay in cache.
    arrays = cosine, y.units.T, *(a[:, None] for a in (y.length, noise, y.failed))
    cost = cosine.shape[1] * dtype.itemsize * 4 * (xp is np)
    return blockwise(some, arrays, cosine.shape[:1], cost)


def _without_residuals(design: Projection, y: Remainders, G: Any) -> list[Any]:
    """`pairs` on NumPy. Only candidates in which much cancels have their residuals formed.

    The responses' residuals are orthogonal to the design, so their products with a
    candidate are those with its residual. Its length follows from Pythagoras.
    """
    Q, q, eps = design.orthonormal, len(y.length), float(np.finfo(G.dtype).eps)
    products, gram = matmul(np.c_[y.units, Q].T, G), matmul(Q.T, Q)
    whole, limit = einsum("nk,nk->k", G, G), inflation_limit(G.dtype)
    squares = whole - einsum("pk,pk->k", products[q:], products[q:])
    easy = (limit * squares > whole) & (squares > smallest_square(G.dtype) / eps)
    easy &= abs(gram - gram.round()).max(initial=0) < limit * eps and not design.failed
    length, cosine = np.sqrt(replace(~easy, 1, squares)), products[:q]
    cosine /= length
    easy &= 1 - peak(cosine, 0) ** 2 > 2 / growth_limit(G.dtype)
    cosine[:, hard := np.flatnonzero(~easy)] = 0

    results = pairs(
        design, y, Remainders(G, length, length, 0 * length, np.zeros_like(easy)), cosine
    )
    for some in np.array_split(hard, len(hard) * len(G) // _MOST_HELD + 1):
        again = pairs(design, y, design.remove(G[:, some]))
        for result, values in zip(results, again, strict=True):
            result[:, some] = values
    return results


def _unexplained(cosine: Array, y: Float[Array, "n q"], g: Float[Array, "n m"]) -> Array:
    """`1 - cosine**2`; from the residuals, for a candidate where that would cancel."""
    xp, rough = namespace(cosine), (1 - cosine) * (1 + cosine)
    if not rough.size:
        return rough
    fixed, cosine, y, g = stop_gradient((rough, cosine, y, g))
    close = fixed.min(0) < 1 / growth_limit(y.dtype)
    queue = np.flatnonzero(close) if xp is np else xp.flatnonzero(close, size=len(close))

    def recompute(i: Array, whole: Any) -> Array:
        j = queue[i]
        column = g[:, j, None]
        left = y - column * cosine[:, j]
        squares = (left * left).sum(0) - (left * column).sum(0) ** 2
        if xp is not np:
            return whole.at[:, j].set(squares)
        whole[:, j] = squares
        return whole

    recomputed = control.fori_loop(0, close.sum(), recompute, fixed)
    return recomputed if xp is np else recomputed + (rough - fixed)


def _scan(X: Array, Y: Array, candidates: Array, *, plan: Plan) -> Scan:
    def one(X: Array, Y: Array, G: Array) -> Scan:
        design = Projection.of(solve_design(X, plan), X)
        y = design.remove(Y if Y.ndim == 2 else Y[:, None])
        if namespace(y, G) is np and G.size > _LARGE:
            coef, stderr = _without_residuals(design, y, G)
        else:
            coef, stderr = pairs(design, y, design.remove(G))
        df = namespace(y).maximum(design.df_with_candidate, 1).astype(G.dtype)
        result = Scan(coef, stderr, df.reshape(1, 1))
        return result if Y.ndim == 2 else jax.tree.map(lambda a: a[0], result)

    arrays = [a.astype(plan.dtype, copy=False) for a in (X, Y, candidates)]
    return over_batch(one, arrays, (2, Y.ndim - X.ndim + 2, 2))

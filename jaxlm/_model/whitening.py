"""Generalised least squares: transforming the rows to ones with independent errors."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple, final

import jax
import numpy as np
import scipy
from jax import lax

from jaxlm._inputs.alignment import check_square
from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._linalg import engine
from jaxlm._linalg.batches import over_batch
from jaxlm._linalg.blocks import blockwise
from jaxlm._linalg.small import (
    by_columns,
    finite,
    matmul,
    matmul_like,
    nonzero,
    replace,
    row_sum,
)
from jaxlm._linalg.solution import Solution, with_pivoted
from jaxlm._linalg.triangle import Data
from jaxlm._model.estimates import sqrt
from jaxlm._runtime.namespace import is_traced, namespace, nowhere, stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Float, Int


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class AR1:
    """Errors whose correlation is `rho**k` at `k` periods apart, for `correlation`.

    Attributes:
        rho: Between -1 and 1: one number, or one for each dataset.

    Examples:
        >>> X, y = jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5]
        >>> print(jaxlm.fit(X, y, correlation=jaxlm.AR1(0.5)).coef.round(4))
        [0.9462 1.2581]
    """

    rho: ArrayLike


class Autoregression(NamedTuple):
    """AR(1) errors. The rows are in order of `unit`, and then of `time`, if those exist."""

    rho: Float[Any, "*#batch"]
    time: Int[Any, " n"] | None = None
    unit: Int[Any, " n"] | None = None


type Correlation = Autoregression | Float[Any, "*#batch n n"]


def read(correlation: Any, rows: tuple[int, ...]) -> Correlation:
    """Checked for `rows`, which is `(*batch, n)`, and with that many batch axes."""
    *batch, n = rows
    if isinstance(correlation, AR1):
        rho = real_array("rho", correlation.rho)
        if rho.shape not in ((), tuple(batch)):
            raise ValueError(
                f"`rho` has shape {rho.shape}. Pass one number, or one for each dataset: "
                f"{tuple(batch)}."
            )
        if not is_traced(rho) and not (abs(np.asarray(rho)) < 1).all():
            raise ValueError(f"`rho` is {rho}, but must lie strictly between -1 and 1.")
        return Autoregression(rho.reshape(rho.shape or (1,) * len(batch)))
    check_square("correlation", correlation)
    C = real_array("correlation", correlation)
    if C.shape not in ((n, n), (*rows, n)):
        raise ValueError(
            f"`correlation` has shape {C.shape}, but needs {(n, n)}: a row and a column "
            "for each row of `X`. For AR(1) errors, pass `jaxlm.AR1(rho)`."
        )
    if not is_traced(C) and not np.allclose(C, np.asarray(C).mT, 1e-5, 1e-7, True):
        raise ValueError("`correlation` is not symmetric. Pass the whole matrix.")
    return C.reshape((1,) * (len(rows) + 1 - C.ndim) + C.shape)


def solve(data: Data, drop: bool, correlation: Correlation, intercept: bool) -> Solution:
    """The `correlation` has the batch axes of the `data`, or length 1 in their place."""
    if not isinstance(correlation, Autoregression) or correlation.time is not None:
        return _solve(data, correlation, drop, intercept)
    size = data.X.shape[-2] * (data.X.shape[-1] + data.Y.shape[-1]) * data.X.dtype.itemsize
    cost = size if namespace(data, correlation) is np else 0
    return blockwise(
        lambda rows, own: _solve(rows, own, drop, intercept),
        (data, correlation),
        data.batch,
        cost,
    )


def _solve(data: Data, correlation: Correlation, drop: bool, intercept: bool) -> Solution:
    """Whitening magnifies rounding, so the plain fit decides the rank and exactness.

    What is whitened are that fit's orthonormal columns, and its residuals.
    """
    xp, dtype = namespace(data, correlation), data.X.dtype
    design, response = engine.solve(data, drop, intercept=intercept)
    weights, exact = data.row_weights(drop), response.rss == 0
    root, coef = finite(stop_gradient((design.root, response.coef)))
    # Beside a constant column, taking a row away removes a large mean without rounding.
    centred = design.has_constant[..., None, None]
    X, Y = (by_columns(a) for a in data[:2])
    origin, level = (xp.where(centred, _example(a, weights), 0) for a in (X, Y))
    X, Y = X - origin, Y - level
    Z = matmul_like(X, root, X) + matmul(origin, root)
    left = Y - matmul(X, coef.mT) + (level - matmul(origin, coef.mT))

    ones = xp.ones((*[1] * len(data.batch), X.shape[-2], 1), dtype)
    present, columns, log_weight = None, [Z, left, Y, ones], 0
    if weights is not None:
        present = None if nowhere(weights == 0) else weights != 0
        log_weight = xp.log(nonzero(weights)).sum((-2, -1))
        roots = xp.sqrt(nonzero(weights))
        columns = [replace(weights == 0, 0, a) * roots for a in columns]
    whiten = _by_recursion if isinstance(correlation, Autoregression) else _by_cholesky
    (Z, left, Y, ones), log_determinant = whiten(columns, present, correlation)
    counted = None if present is None else present.astype(dtype)
    inner, step = engine.solve(Data(Z, left, counted))

    aliased, unit = design.aliased[..., None, :], nonzero(stop_gradient(design.unit_stderr))
    new_root, change = matmul(root, inner.root), matmul(step.coef, root.mT)
    change = change - stop_gradient(xp.where(exact[..., None], finite(change), 0))
    rss = step.rss * (step.scale / response.scale) ** 2
    rss = rss - stop_gradient(xp.where(exact, finite(rss), 0))
    # R-squared is against the generalised mean, if a column is constant.
    Y = Y / response.scale[..., None, :]
    mean = matmul(ones.mT, Y) / nonzero(row_sum(ones.mT**2))[..., None]
    explained = row_sum((Y - ones * (mean * centred)).mT ** 2) - rss
    nothing = (explained < 0) | (response.explained == 0) & (
        exact | (design.rank <= 1)[..., None]
    )

    design = design._replace(
        basis=xp.where(aliased, design.basis, new_root),
        unit_stderr=sqrt(row_sum((new_root / unit[..., None]) ** 2)) * unit,
        log_weight=xp.broadcast_to(log_weight - log_determinant, design.nobs.shape).astype(
            dtype
        ),
    )
    response = response._replace(
        coef=coef + change, rss=rss, explained=xp.where(nothing, 0, explained)
    )
    return with_pivoted((design, response), (design, response))


def _example(rows: Any, weights: Any) -> Any:
    """A row that is present, without derivatives."""
    xp, rows = namespace(rows, weights), stop_gradient(rows)
    if weights is None or not rows.shape[-2]:
        return finite(rows[..., :1, :].sum(-2, keepdims=True))
    return finite(xp.take_along_axis(rows, (weights != 0).argmax(-2, keepdims=True), -2))


def _by_recursion(
    columns: list[Any], present: Any, serial: Autoregression
) -> tuple[list[Any], Any]:
    """Take from each row its share of the last present one, and rescale."""
    xp, dtype = namespace(columns, present, serial), columns[0].dtype
    rho, place = serial.rho.astype(dtype)[..., None], xp.arange(columns[0].shape[-2])
    rho = rho + xp.where(abs(rho) < 1, 0, np.nan).astype(dtype)
    last = xp.broadcast_to(place - 1, (*[1] * (rho.ndim - 1), len(place)))
    if present is not None:
        marks = xp.where(present[..., 0], place, -1)
        marks = (
            np.maximum.accumulate(marks, -1)
            if xp is np
            else lax.cummax(marks, marks.ndim - 1)
        )
        last = xp.where(present[..., 0] & (place > 0), xp.roll(marks, 1, -1), -1)
    linked, last = last >= 0, xp.maximum(last, 0)
    steps = place - last if serial.time is None else serial.time - serial.time[last]
    if serial.unit is not None:
        linked = linked & (serial.unit == serial.unit[last])
    share = xp.where(linked, rho ** xp.where(linked, steps, 1), 0).astype(dtype)
    rest = (1 - share) * (1 + share)
    inverse = (1 / xp.sqrt(rest))[..., None]

    def whitened(a: Any) -> Any:
        if present is None:
            earlier = xp.roll(a, 1, -2)
        else:
            earlier = xp.take_along_axis(a, last[..., None], -2)
        return (a - share[..., None] * earlier) * inverse

    return [whitened(a) for a in columns], xp.log(rest).sum(-1)


def _by_cholesky(columns: list[Any], present: Any, C: Any) -> tuple[list[Any], Any]:
    """An absent row is deleted from `C` by making it independent of all the others."""
    xp, dtype, n = namespace(columns, present, C), columns[0].dtype, C.shape[-1]
    batch = xp.broadcast_shapes(*(a.shape[:-2] for a in (*columns, C)))
    values = xp.concatenate([xp.broadcast_to(a, batch + a.shape[-2:]) for a in columns], -1)
    present = xp.ones((n, 1), bool) if present is None else present

    def one(C: Any, present: Any, values: Any) -> tuple[Any, Any]:
        C = xp.where(present & present.T, C, xp.eye(n, dtype=dtype)).astype(dtype)
        if xp is not np:
            lower = xp.linalg.cholesky(C)
            solved = lax.linalg.triangular_solve(lower, values, left_side=True, lower=True)
        else:
            lower = _checked_cholesky(C)
            solved = scipy.linalg.solve_triangular(
                lower, values, lower=True, check_finite=False
            )
        return solved, 2 * xp.log(lower.diagonal()).sum()

    if math.prod(C.shape[:-2]) == math.prod(present.shape[:-2]) == 1:
        moved = xp.moveaxis(values, -2, 0)
        flat = moved.reshape(n, math.prod(moved.shape[1:]))
        solved, log_determinant = one(C.reshape(n, n), present.reshape(n, 1), flat)
        solved = xp.moveaxis(solved.reshape(moved.shape), 0, -2)
    else:
        solved, log_determinant = over_batch(one, (C, present, values), (2, 2, 2))
    ends = np.cumsum([a.shape[-1] for a in columns[:-1]]).tolist()
    return xp.split(solved, ends, -1), log_determinant


def _checked_cholesky(C: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.cholesky(C)
    except np.linalg.LinAlgError:
        raise ValueError(
            "`correlation` is not positive definite, so no errors can have it. Check its "
            "entries, or add a little to its diagonal."
        ) from None

"""`ridge`: least squares with a penalty, and its exact leave-one-out error."""

from __future__ import annotations

import dataclasses
from functools import partial
from typing import TYPE_CHECKING, Any, final

import jax
import numpy as np
from jax import Array

from jaxlm._inputs.alignment import check_columns, check_entries, with_index
from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._linalg import engine
from jaxlm._linalg.accumulating import Accumulated
from jaxlm._linalg.blocks import blockwise
from jaxlm._linalg.small import (
    cholesky,
    einsum,
    finite,
    if_any,
    matmul,
    matvec,
    nonzero,
    replace,
    row_sum,
)
from jaxlm._linalg.surrogates import with_derivatives_of
from jaxlm._linalg.tolerances import growth_limit, inflation_limit
from jaxlm._linalg.triangle import Data, Triangle
from jaxlm._model import prediction
from jaxlm._model.estimates import nan_where, with_rank
from jaxlm._model.job import Job
from jaxlm._model.layout import Layout, Plan
from jaxlm._runtime import calls, precision
from jaxlm._runtime.namespace import is_traced, namespace, stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Float


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Ridge:
    """Penalised fits, from `ridge`. `*batch` ends with the axis of responses, if any.

    Attributes:
        coef: 0 for a column without a penalty that depends on earlier ones.
        rss: The weighted residual sum of squares, without the penalty.
        df: The effective number of coefficients, which is the sum of the leverages.
        loo_rss: The same as `rss`, with each row predicted from all the others. It is NaN
            if a row has leverage 1.
    """

    coef: Float[Array, "*batch p"]
    rss: Float[Array, "*batch"]
    df: Float[Array, "*batch"]
    loo_rss: Float[Array, "*batch"]
    _many: bool = dataclasses.field(metadata={"static": True}, repr=False)
    _columns: tuple[str, ...] = dataclasses.field(metadata={"static": True}, repr=False)

    def predict(self, X: Float[ArrayLike, "*batch m p"]) -> Array:
        """`X @ coef`, laid out like `y`.

        Examples:
            >>> fit = jaxlm.ridge(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5], 0.5)
            >>> print(fit.predict([[1, 4]]).round(4))
            [5.25]
        """
        check_columns("X", X, self._columns, "the fit")
        rows, dtype = real_array("X", X), self.coef.dtype
        shape = prediction.prediction_shape(self.coef.shape, self._many, rows.shape)
        values = calls.run(
            _predict, dtype, self.coef, precision.cast(rows, dtype), many=self._many
        )
        return with_index(values, X) if len(shape) == 1 + self._many else values


def ridge(
    X: Float[ArrayLike, "*batch n p"],
    y: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"],
    penalty: float | Float[ArrayLike, " p"],
    *,
    weights: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"] | None = None,
) -> Ridge:
    """Minimise `rss + sum(penalty * coef**2)`. The columns may far outnumber the rows.

    The columns are not rescaled, so give them like units. To try many penalties, `vmap`
    over them: the rows are then factored once.

    Args:
        X: The design.
        y: The response, or `q` of them.
        penalty: One for each column; or one number, which spares the first constant
            column that is not 0.
        weights: As for `fit`.

    Examples:
        >>> fit = jaxlm.ridge(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5], 0.5)
        >>> print(fit.coef.round(4), fit.df.round(4))
        [1.25 1.  ] 1.9091
    """
    job = Job.read(X, y, weights=weights)
    check_entries("penalty", penalty, job.columns, "`X`")
    penalty, (X, y, weights) = real_array("penalty", penalty), job.arrays[:3]
    if penalty.shape not in ((), X.shape[-1:]):
        raise ValueError(
            f"`penalty` has shape {penalty.shape}, but `X` has {X.shape[-1]} columns. "
            "Pass one number, or one for each column; to try several penalties, use "
            "`jax.vmap`."
        )
    if (
        not is_traced(penalty)
        and not (np.isfinite(known := calls.to_host(penalty)) & (known >= 0)).all()
    ):
        raise ValueError(f"`penalty` is {penalty}, but must be finite and not negative.")
    dtype = precision.working_dtype(X, y, weights=weights, others=penalty)
    arrays = precision.cast((X, y, weights, penalty), dtype)
    coef, rss, df, loo_rss = calls.run(_ridge, dtype, *arrays, plan=Plan(dtype))
    return Ridge(coef, rss, df, loo_rss, y.ndim == X.ndim, job.columns)


def _predict(coef: Any, X: Any, *, many: bool) -> Any:
    return (
        matmul(X.astype(coef.dtype), coef.mT)
        if many
        else matvec(X.astype(coef.dtype), coef)
    )


def _ridge(*arrays: Any, plan: Plan) -> list[Any]:
    X, y, weights, penalty = plan.cast(arrays)
    layout, xp = Layout.of(X, y, weights, plan), namespace(arrays)
    data = layout.data(X, y, weights)
    (X, Y, weights), (n, p) = data, X.shape[-2:]
    if weights is not None:
        X, Y = (replace((weights == 0) & ~xp.isfinite(a), 0, a) for a in (X, Y))
        data = Data(X, Y, weights)
    coef, rss, df, loo_rss = (_by_rows if p > n > 0 else _by_columns)(data, penalty)
    results = coef, rss, xp.broadcast_to(df[..., None], rss.shape) + 0 * rss, loo_rss
    return [
        a.squeeze(len(data.batch)) if layout.separate or not layout.many else a
        for a in results
    ]


def _spared(constant: Any, penalty: Any) -> Any:
    """The penalty of each column, given which are constant and not 0."""
    first = constant & (constant.cumsum(-1) == 1)
    return penalty * ~(first & (penalty.ndim == 0))


def _by_columns(data: Data, penalty: Any) -> tuple[Any, ...]:
    (X, Y, weights), rows = data, Accumulated.of(data)
    weights, T = 1 if weights is None else weights, rows.triangle
    constant = ((T.spread == 0) & (abs(T.offset) > 0))[..., : T.p]
    stable = partial(_with_more_rows, X, rows, _spared(constant, penalty))
    if is_traced(penalty) and penalty.ndim == 0 and T.p:
        quick, inexact = _by_singular_values(*stop_gradient((X, T, constant, penalty)))
        values = if_any(inexact, lambda: stop_gradient(stable()), lambda: quick)
        coef, df, unit_leverage = map(with_derivatives_of, values, stable())
    else:
        coef, df, unit_leverage = stable()

    spare = 1 - weights * unit_leverage[..., None]
    lone = spare <= growth_limit(X.dtype) * float(np.finfo(X.dtype).eps)
    squares = weights * (Y - einsum("...np,...qp->...nq", X, coef)) ** 2
    loo_rss = nan_where(lone.any(-2), (squares / replace(lone, 1, spare) ** 2).sum(-2))
    return coef, squares.sum(-2), df, loo_rss


def _with_more_rows(X: Any, rows: Accumulated, penalties: Any) -> tuple[Any, Any, Any]:
    """The coefficients, `df`, and the leverages at weight 1.

    The penalty is one more row for each column, whose weight it is.
    """
    xp, p, q = namespace(X, penalties), rows.triangle.p, rows.triangle.q
    prior = xp.eye(p, dtype=X.dtype), xp.zeros((p, q), X.dtype)
    prior = Data(
        with_rank(prior[0], X.ndim), with_rank(prior[1], X.ndim), penalties[..., None]
    )
    design, response = rows.plus(Accumulated.of(prior)).solve()

    def leverage(X: Any, root: Any) -> Any:
        return row_sum(matmul(X, root[..., 0, :, :]) ** 2)

    arguments, batch = (X, design.root[..., None, :, :]), (*design.nobs.shape, X.shape[-2])
    df = design.rank.astype(X.dtype) - row_sum(penalties * design.unit_stderr**2)
    return response.coef, df, blockwise(leverage, arguments, batch, p * X.dtype.itemsize)


def _by_singular_values(
    X: Any, T: Triangle, constant: Any, penalty: Any
) -> tuple[Any, Any]:
    """The same for one penalty, without derivatives; and whether that is inexact.

    Only the last steps depend on the penalty, so a `vmap` over penalties shares the rest.
    """
    xp, p, weight = namespace(X, penalty), T.p, T.root_weight[..., None]
    centred, mean = constant.any(-1, keepdims=True), T.offset[..., None, :]
    rows = xp.concatenate([xp.where(centred[..., None], 0, mean), T.factor], -2)
    rows = finite(rows * weight[..., None])
    left, values, axes = xp.linalg.svd(rows[..., :p], full_matrices=False)
    # A centred constant column adds a singular value of 0.
    real = ~centred | (xp.arange(p) < p - 1)
    inverse = xp.where(real, 1 / nonzero(values**2 + penalty), 0)

    effects = matmul(rows[..., p:].mT, left) * values[..., None, :]
    coef = einsum("...qi,...ip->...qp", effects * inverse[..., None, :], axes)
    coef = xp.where(constant[..., None, :], 0, coef)
    # Through this step, NaN in a column's mean reaches all that depends on it.
    level = mean[..., p:].mT - matmul(coef, mean[..., :p].mT)
    first = (_spared(constant, xp.ones(())) == 0)[..., None, :]
    coef = coef + level * xp.where(first, 1 / nonzero(mean[..., :p]), 0)

    rotated = matmul(X - xp.where(centred[..., None], mean[..., :p], 0), axes.mT)
    leverage = einsum("...np,...p->...n", rotated**2, inverse)
    leverage = leverage + xp.where(centred, 1 / nonzero(weight**2), 0)
    df = row_sum(values**2 * inverse) + centred[..., 0]
    # Small singular values are known only to a rounding of the largest.
    spread = values[..., 0] ** 2 * inverse.max(-1)
    accurate = (spread < growth_limit(X.dtype) ** 2) & (penalty > 0)
    return (coef, df, leverage), ~accurate


def _by_rows(data: Data, penalty: Any) -> tuple[Any, ...]:
    """For more columns than rows. The penalised columns act as correlated errors.

    Their covariance is `I + X @ inv(penalty) @ X.T`, whose factor comes from the columns
    taken as rows. The others are then fitted by generalised least squares.
    """
    (X, Y, weights), xp, n = data.broadcast(), namespace(data, penalty), data.X.shape[-2]
    weights = xp.ones_like(X[..., :1]) if weights is None else weights
    present, roots = weights != 0, xp.sqrt(nonzero(weights))
    example = xp.take_along_axis(X, present.argmax(-2, keepdims=True), -2)
    constant = ((example == X) | ~present).all(-2) & (example[..., 0, :] != 0)
    each = _spared(constant, penalty)
    X, Y = (xp.where(present, a * roots, 0) for a in (X, Y))
    failed, X = ~xp.isfinite(X).all((-2, -1)) | ~(each >= 0).all(-1), finite(X)

    def spread(penalties: Any) -> Any:
        return xp.where(
            penalties > 0, 1 / xp.sqrt(xp.where(penalties > 0, penalties, 1)), 0
        )

    # A huge column is factored accurately only if it has a part in the first rows.
    halves = np.arange(n) + 0.5
    mix = (np.cos(np.pi / n * np.outer(halves, halves)) * (2 / n) ** 0.5).astype(X.dtype)
    columns = matmul(X.mT, mix)
    Q, root = _beside_identity(columns * spread(each)[..., None])
    if is_traced(penalty) and penalty.ndim == 0:
        # This first step is the same for every penalty, but it may have no derivative.
        penalised = _spared(constant, xp.ones_like(penalty))[..., None]
        outer, R = _qr(stop_gradient(columns * penalised))
        inner, value = _beside_identity(R * spread(stop_gradient(penalty)))
        root = with_derivatives_of(value, root)
    else:
        outer = inner = None
    root = matmul(mix, root)

    order = xp.argsort(each != 0, axis=-1, stable=True)[..., None, :n]
    is_free = xp.take_along_axis(each[..., None, :], order, -1) == 0
    free = matmul(root.mT, xp.where(is_free, xp.take_along_axis(X, order, -1), 0))
    design, response = engine.solve(Data(free, matmul(root.mT, Y)))
    whitened = matmul(root.mT, Y) - matmul(free, response.coef.mT)
    residuals, effects = matmul(root, whitened), matmul(Q, whitened)
    if outer is not None:
        value = matmul(outer, matmul(inner, stop_gradient(whitened)))
        effects = with_derivatives_of(value, effects)
    places = xp.minimum(xp.cumsum(each == 0, -1) - 1, n).clip(0)[..., None, :]
    padded = xp.concatenate([response.coef, 0 * response.coef[..., :1]], -1)
    penalised = effects.mT * spread(each)[..., None, :]
    coef = xp.where(
        (each == 0)[..., None, :], xp.take_along_axis(padded, places, -1), penalised
    )

    whole = row_sum(root**2)[..., None]
    spare = whole - row_sum(matmul(root, matmul(free, design.root)) ** 2)[..., None]
    lone = spare <= growth_limit(X.dtype) * float(np.finfo(X.dtype).eps) * whole
    loo_rss = nan_where(lone.any(-2), ((residuals / replace(lone, 1, spare)) ** 2).sum(-2))
    # Only the first `n` free columns were tried, which is enough if they fit every row.
    failed = failed | ((each == 0).sum(-1) > n) & (design.rank < present.sum((-2, -1)))
    if xp is np and (failed & np.isfinite(data.X).all((-2, -1))).any():
        return _by_columns(data, penalty)
    results = coef, (residuals**2).sum(-2), n - spare.sum((-2, -1)), loo_rss
    return tuple(
        nan_where(failed[(..., *[None] * (a.ndim - failed.ndim))], a) for a in results
    )


def _beside_identity(rows: Any) -> tuple[Any, Any]:
    """The orthonormal `rows`, and the inverse of the factor, of them with the identity."""
    xp, (*batch, count, n) = namespace(rows), rows.shape
    eye = xp.broadcast_to(xp.eye(n, dtype=rows.dtype), (*batch, n, n))
    Q, R = _qr(xp.concatenate([rows, eye], -2))
    # With a positive diagonal the factor is unique, whichever way it was found.
    signs = xp.sign(R.diagonal(0, -2, -1))[..., None, :]
    return Q[..., :count, :] * signs, xp.linalg.inv(R) * signs


def _qr(rows: Any) -> tuple[Any, Any]:
    """By cross-products if they are well conditioned, or else by Householder's method."""
    xp, gram = namespace(rows), matmul(rows.mT, rows)
    fixed = stop_gradient(gram)
    inflation = fixed.diagonal(0, -2, -1) * row_sum(cholesky(fixed)[1].mT ** 2)

    def quick() -> tuple[Any, Any]:
        lower, inverse = cholesky(gram)
        return matmul(rows, inverse.mT), lower.mT

    def stable() -> tuple[Any, Any]:
        # With the largest rows taken first, each keeps its own digits.
        order = xp.argsort(-abs(stop_gradient(rows)).max(-1))[..., None]
        Q, R = xp.linalg.qr(xp.take_along_axis(rows, order, -2))
        return xp.take_along_axis(Q, xp.argsort(order, axis=-2), -2), R

    return if_any(~(inflation <= inflation_limit(rows.dtype)), stable, quick)

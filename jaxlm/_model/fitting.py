"""`fit`: from the caller's arrays to a `Fit`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm._inputs import checks, precision
from jaxlm._inputs.arrays import AnyArray, ArrayLike, check_same_rows, is_traced, real_array
from jaxlm._model.result import Fit
from jaxlm._numerics import derivatives, engine, tuning
from jaxlm._numerics.rows import Data

if TYPE_CHECKING:
    from jaxtyping import Float


def fit(
    X: Float[ArrayLike, "*batch n p"],
    y: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"],
    *,
    weights: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"] | None = None,
    missing: Literal["propagate", "drop"] = "propagate",
) -> Fit:
    """Fit `y = X @ coef + error` by least squares, for every dataset and response.

    The errors are taken to be independent and normal, with variance `sigma**2 / weights`.
    A column that depends on earlier ones is dropped, as in R.

    Args:
        X: The design. It gets no intercept unless you add one: see `add_intercept`.
        y: The response, or `q` of them that share the design.
        weights: Inverse variances, per row or shaped like `y`. A row of weight 0 is
            absent, whatever it holds.
        missing: With `"propagate"`, NaN in a row makes that dataset's or that response's
            results NaN. With `"drop"`, the row is left out.

    Returns:
        The fits. The coefficient axis is last: `coef` is `(*batch, p)` or `(*batch, q, p)`.

    Examples:
        >>> X = jaxlm.add_intercept([0, 1, 2, 3])
        >>> fit = jaxlm.fit(X, [1, 3, 2, 5])
        >>> print(fit.coef.round(4), fit.stderr.round(4), fit.pvalue.round(4))
        [1.1 1.1] [0.9721 0.5196] [0.3752 0.1685]
    """
    checks.check_choice("missing", missing, ("propagate", "drop"))
    check_same_rows(X=X, y=y, weights=weights)
    X, y = real_array("X", X), real_array("y", y)
    checks.check_design(X.shape)
    checks.check_response(X.shape, y.shape)
    if weights is not None:
        weights = real_array("weights", weights)
        checks.check_weights(weights, X.shape, y.shape)

    drop, many = missing == "drop", y.ndim == X.ndim
    separate = many and (
        (weights is not None and weights.ndim == y.ndim) or (drop and _gaps_may_differ(y))
    )
    dtype = precision.working_dtype(X, y, weights=weights)
    arrays = jax.tree.map(lambda a: precision.cast(a, dtype), (X, y, weights))
    options = {"drop": drop, "separate": separate, "sizes": tuning.default()}
    options["traced"] = is_traced(arrays)
    return precision.run(_fit, dtype, *arrays, precision=dtype, **options)


def add_intercept(
    x: Float[ArrayLike, " n"] | Float[ArrayLike, "*batch n p"],
) -> Float[AnyArray, "*batch n p+1"]:
    """Put a column of ones before the predictors.

    Args:
        x: One predictor, or a design. A batch of single predictors is `x[..., None]`.

    Returns:
        The design: a JAX array if `x` is one, or else a NumPy array.

    Examples:
        >>> jaxlm.add_intercept([2.0, 5.0]).tolist()
        [[1.0, 2.0], [1.0, 5.0]]
    """
    x = real_array("x", x)
    if x.ndim == 0:
        raise ValueError(f"`x` is the single number {x}. For one row, pass `[x]`.")
    x = x[:, None] if x.ndim == 1 else x
    xp = np if isinstance(x, np.ndarray) else jnp
    return xp.concatenate([xp.ones((*x.shape[:-1], 1), x.dtype), x], -1)


def _gaps_may_differ(Y: AnyArray) -> bool:
    if is_traced(Y):
        return Y.shape[-1] > 1
    gaps = np.isnan(np.asarray(Y))
    return bool((gaps != gaps[..., :1]).any())


@partial(jax.jit, static_argnames=("precision", "drop", "separate", "sizes", "traced"))
def _fit(
    X: jax.Array,
    y: jax.Array,
    weights: jax.Array | None,
    *,
    precision: np.dtype,
    drop: bool,
    separate: bool,
    sizes: tuning.Tuning,
    traced: bool,
) -> Fit:
    """Fit checked arrays. If `separate`, each response has its own rows or weights."""
    many, axis = y.ndim == X.ndim, X.ndim - 2
    X, Y, weights = jax.tree.map(
        lambda a: (a if a.ndim == X.ndim else a[..., None]).astype(precision),
        (X, y, weights),
    )
    data = Data(X, Y, weights)
    if separate:
        Y, weights = jax.tree.map(lambda a: a.mT[..., None], (Y, weights))
        data = Data(X[..., None, :, :], Y, weights)
    # Nobody can ask for the derivatives of concrete arrays, and they take time to trace.
    design, response = (derivatives.solve if traced else engine.solve)(data, drop, sizes)
    if separate or not many:
        response = jax.tree.map(lambda a: a.squeeze(axis + separate), response)
    else:
        design = jax.tree.map(lambda a: jnp.expand_dims(a, axis), design)
    return Fit(design, response, many)

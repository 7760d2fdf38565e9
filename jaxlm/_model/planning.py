"""What a study would find, before its data exist."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax import Array

from jaxlm._distributions import noncentral, quantiles
from jaxlm._inputs import arguments, checks
from jaxlm._inputs.alignment import check_entries, check_same_rows, with_index
from jaxlm._inputs.arguments import Alternative
from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._inputs.libraries import column_names
from jaxlm._linalg.small import matvec, nonzero, row_sum
from jaxlm._model.estimates import is_positive, nan_where
from jaxlm._model.hypotheses import Hypothesis
from jaxlm._model.layout import Plan, solve_design
from jaxlm._runtime import calls, precision
from jaxlm._runtime.namespace import AnyArray, namespace

if TYPE_CHECKING:
    from jaxtyping import Float


def power(
    coef: Float[ArrayLike, "*#batch p"],
    sigma: Float[ArrayLike, "*#batch"],
    X: Float[ArrayLike, "*#batch n p"],
    A: Float[ArrayLike, " p"] | Float[ArrayLike, "k p"],
    b: ArrayLike = 0,
    *,
    alpha: float = 0.05,
    alternative: Alternative = "two-sided",
    known_sigma: bool = False,
) -> Float[Array, "*batch"]:
    """The exact chance that the test of `A @ beta = b` rejects, if `beta` is `coef`.

    The statistic follows a noncentral t or F distribution, or with a known sigma a normal
    or noncentral chi-squared one. The leading axes of `coef`, `sigma` and `X` broadcast.

    Args:
        coef: The true coefficients.
        sigma: The true standard deviation of the errors.
        X: The design.
        A: The hypothesis, as for `Fit.f_test`.
        b: One value, or one for each row.
        alpha: The level of the test.
        alternative: As for `Fit.t_test`. One side needs a single row.
        known_sigma: Whether the test uses `sigma` rather than its estimate.

    Examples:
        >>> X = jaxlm.add_intercept([0, 1] * 20)
        >>> jaxlm.power([[0, 0], [0, 1]], 1, X, [0, 1]).round(4).tolist()
        [0.05, 0.869]
    """
    checks.check_choice("alternative", alternative, arguments.ALTERNATIVES)
    if not isinstance(known_sigma, bool | np.bool_):
        raise TypeError(
            f"`known_sigma` is {known_sigma!r}. Pass True or False: its value is `sigma`."
        )
    check_entries("A", A, column_names(X), "`X`")
    check_same_rows(A=A, b=b)
    coef, sigma, X, batch = _read_model(coef, sigma, X)
    arguments.check_sigma(sigma)
    A = arguments.read_rows("A", A, X.shape[-1])
    b = arguments.read_right_side(b, A.shape, batch)
    if alternative != "two-sided" and A.shape[:-1] not in ((), (1,)):
        raise ValueError(
            f"`alternative` is {alternative!r}, but `A` has {len(A)} rows, and a joint "
            "test has no sides. Pass a single row."
        )
    arrays = coef, sigma, X, A, b, arguments.read_probability("alpha", alpha, 0.05)
    dtype = precision.working_dtype(X, others=arrays)
    options = {"alternative": alternative, "known_sigma": bool(known_sigma)}
    arrays = precision.cast(arrays, dtype)
    return calls.run(_power, dtype, *arrays, plan=Plan(dtype), **options)


def simulate(
    key: Array,
    coef: Float[ArrayLike, "*#batch p"],
    sigma: Float[ArrayLike, "*#batch"],
    X: Float[ArrayLike, "*#batch n p"],
    *,
    draws: int,
) -> Float[Array, "*batch n draws"]:
    """Responses `X @ coef + sigma * normal`, ready for `fit(X, Y)`.

    Args:
        key: From `jax.random.key`.
        coef: The true coefficients.
        sigma: The standard deviation of the errors.
        X: The design.
        draws: How many responses to draw.

    Examples:
        >>> import jax
        >>> X = jaxlm.add_intercept([0, 1, 2, 3])
        >>> Y = jaxlm.simulate(jax.random.key(0), [1, 2], 0.5, X, draws=10_000)
        >>> jaxlm.fit(X, Y).coef.mean(0).round(1).tolist()
        [1.0, 2.0]
    """
    arguments.check_key(key)
    frame = X
    coef, sigma, X, batch = _read_model(coef, sigma, X)
    arguments.check_sigma(sigma, zero=True)
    shape = (*batch, X.shape[-2], arguments.read_count("draws", draws))
    dtype = precision.working_dtype(X, others=(key, coef, sigma))
    arrays = precision.cast((coef, sigma, X), dtype)
    Y = calls.run_compiled(_simulate, dtype, key, *arrays, shape=shape, dtype=dtype)
    return Y if batch else with_index(Y, frame)


def _read_model(
    coef: ArrayLike, sigma: ArrayLike, X: ArrayLike
) -> tuple[AnyArray, AnyArray, AnyArray, tuple[int, ...]]:
    check_entries("coef", coef, column_names(X), "`X`")
    coef, sigma = real_array("coef", coef), real_array("sigma", sigma)
    X = checks.read_design(X)
    if coef.shape[-1:] != X.shape[-1:]:
        raise ValueError(
            f"`coef` has shape {coef.shape}, but `X` has {X.shape[-1]} columns. Give one "
            "coefficient for each, the intercept too."
        )
    shapes = coef.shape[:-1], sigma.shape, X.shape[:-2]
    if not arguments.broadcastable(*shapes):
        raise ValueError(
            f"The batch shapes of `coef`, `sigma` and `X` are {shapes}, which do not "
            "broadcast. Add axes of length 1 to cross them, as in `sigma[:, None]`."
        )
    return coef, sigma, X, np.broadcast_shapes(*shapes)


def _power(
    *arrays: Array, plan: Plan, alternative: str, known_sigma: bool
) -> Float[Array, "*batch"]:
    xp = namespace(arrays)
    coef, sigma, X, A, b, alpha = (a.astype(plan.dtype) for a in arrays)
    fit = solve_design(X, plan)
    fit = fit._replace(response=fit.response._replace(coef=coef))
    hypothesis = Hypothesis.of(fit, A)
    along, undefined, _ = hypothesis.discrepancy(b)
    shift, df = along / sigma[..., None], nonzero(hypothesis.df)
    undefined = (
        undefined | (hypothesis.df == 0) | ~is_positive(sigma) | ~xp.isfinite(coef).all(-1)
    )
    undefined = (
        undefined | (fit.saturated & (not known_sigma)) | ~((alpha > 0) & (alpha < 1))
    )
    df_den = xp.full_like(df, xp.inf) if known_sigma else fit.df_resid

    if alternative == "two-sided":
        critical = quantiles.critical_value(xp.log(alpha), df, df_den)
        chance = noncentral.f_tail(critical, df, df_den, row_sum(shift * shift))
    else:
        # Past one half the critical t is negative, and the test accepts in the far tail.
        side = xp.where(alpha > 0.5, -1, 1) * (1 if alternative == "greater" else -1)
        both = xp.minimum(2 * xp.minimum(alpha, 1 - alpha), 1 - xp.finfo(df.dtype).epsneg)
        critical = quantiles.critical_value(xp.log(both), 1, df_den)
        chance = noncentral.t_tail(critical, df_den, side * shift[..., 0])
        chance = xp.where(alpha > 0.5, 1 - chance, chance)
    return nan_where(undefined, chance)


@partial(jax.jit, static_argnames=("shape", "dtype"))
def _simulate(
    key: Array, *arrays: Array, shape: tuple[int, ...], dtype: np.dtype
) -> Float[Array, "*batch n draws"]:
    coef, sigma, X = (a.astype(dtype) for a in arrays)
    noise = jax.random.normal(key, shape, dtype)
    return matvec(X, coef)[..., None] + nan_where(sigma < 0, sigma)[..., None, None] * noise

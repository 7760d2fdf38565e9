"""The normal log-likelihood, and what autodiff derives from it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._likelihood.means import Dataset, Mean, Model, Problem
from jaxlm._likelihood.user_functions import Versioned
from jaxlm._linalg.small import matmul
from jaxlm._model.estimates import is_positive, nan_where, sqrt
from jaxlm._model.layout import Plan, solve
from jaxlm._runtime.namespace import is_traced

if TYPE_CHECKING:
    from jaxtyping import Float


def log_likelihood(
    coef: Float[ArrayLike, "*#batch p"],
    sigma2: Float[ArrayLike, "*#batch"],
    X: Float[ArrayLike, "*batch n d"],
    y: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"],
    *,
    weights: ArrayLike | None = None,
    mean: Mean | None = None,
) -> Float[Array, "*batch"]:
    """The log-likelihood of independent `y ~ N(mean(coef, X), sigma2 / weights)`.

    Args:
        coef: The coefficients. Its leading axes, and `sigma2`, broadcast against the fits.
        sigma2: The variance of a row of weight 1.
        X: The predictors. With `mean`, a single one needs no axis of columns.
        y: The response, or `q` of them.
        weights: Inverse variances. A row of weight 0 is absent.
        mean: A differentiable function of one dataset; by default `X @ coef`.

    Examples:
        >>> X, y = jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5]
        >>> print(jaxlm.log_likelihood([1.1, 1.1], 0.675, X, y).round(4))
        -4.8897
    """
    return _call(_observed, coef, sigma2, X, real_array("y", y), weights, mean, order=0)


def score(
    coef: Float[ArrayLike, "*#batch p"],
    sigma2: Float[ArrayLike, "*#batch"],
    X: Float[ArrayLike, "*batch n d"],
    y: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"],
    *,
    weights: ArrayLike | None = None,
    mean: Mean | None = None,
) -> Float[Array, "*batch p+1"]:
    """The gradient of `log_likelihood` in `(coef, sigma2)`.

    Examples:
        >>> X, y = jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5]
        >>> jaxlm.score([1, 1], 1, X, y).tolist()
        [1.0, 2.0, -0.5]
    """
    return _call(_observed, coef, sigma2, X, real_array("y", y), weights, mean, order=1)


def fisher_information(
    coef: Float[ArrayLike, "*#batch p"],
    sigma2: Float[ArrayLike, "*#batch"],
    X: Float[ArrayLike, "*batch n d"],
    y: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"] | None = None,
    *,
    weights: ArrayLike | None = None,
    mean: Mean | None = None,
) -> Float[Array, "*batch p+1 p+1"]:
    """Minus the Hessian of `log_likelihood`: observed at `y`, or else its expectation.

    Examples:
        >>> X = jaxlm.add_intercept([0, 1, 2, 3])
        >>> jaxlm.fisher_information([1, 1], 2, X).tolist()
        [[2.0, 3.0, 0.0], [3.0, 7.0, 0.0], [0.0, 0.0, 0.5]]
    """
    if y is None:
        return _call(_expected, coef, sigma2, X, y, weights, mean)
    return _call(_observed, coef, sigma2, X, y, weights, mean, order=2)


def cramer_rao_bound(
    coef: Float[ArrayLike, "*#batch p"],
    sigma2: Float[ArrayLike, "*#batch"],
    X: Float[ArrayLike, "*batch n d"],
    *,
    weights: ArrayLike | None = None,
    mean: Mean | None = None,
) -> Float[Array, "*batch p+1 p+1"]:
    """The inverse of the expected information: no unbiased estimate varies less.

    It comes from a QR factor of the Jacobian, so the condition number is not squared.
    As in `Fit.cov`, the row and column of an aliased coefficient are NaN.

    Examples:
        >>> X = jaxlm.add_intercept([0, 1, 2, 3])
        >>> jaxlm.cramer_rao_bound([1, 1], 2, X).diagonal().round(4).tolist()
        [1.4, 0.4, 2.0]
    """
    return _call(_bound, coef, sigma2, X, None, weights, mean)


def _call(
    function: Callable[..., Array],
    coef: ArrayLike,
    sigma2: ArrayLike,
    X: ArrayLike,
    y: ArrayLike | None,
    weights: ArrayLike | None,
    mean: Mean | None,
    **options: Any,
) -> Array:
    problem = Problem.read(mean, {"coef": coef, "sigma2": sigma2}, X, y, weights)
    if not is_traced(sigma2) and (negative := np.asarray(problem.arrays[-1]) < 0).any():
        raise ValueError(
            f"`sigma2` is {np.asarray(sigma2)[negative][0]}, but a variance cannot be "
            "negative. To optimise it, pass `exp` of a free parameter."
        )
    return problem.solve(function, **options)


def _derivative(
    rss: Callable[[Array], Array], weights: Array, coef: Array, sigma2: Array, order: int
) -> Array:
    """The log-likelihood, its gradient or minus its Hessian, given the sum of squares."""
    n = (weights != 0).sum().astype(sigma2.dtype)
    log_weight = jnp.log(jnp.where(weights == 0, 1, weights)).sum()

    def value(parameters: Array) -> Array:
        coef, sigma2 = parameters[:-1], parameters[-1]
        return (log_weight - n * jnp.log(2 * math.pi * sigma2) - rss(coef) / sigma2) / 2

    function = (value, jax.grad(value), jax.hessian(lambda a: -value(a)))[order]
    parameters = jnp.append(coef, sigma2)
    return nan_where(~jnp.isfinite(value(parameters)), function(parameters))


def _observed(
    mean: Versioned[Model], data: Dataset, coef: Array, sigma2: Array, *, order: int
) -> Array:
    data = data.with_stand_ins(mean.value, coef)
    X, y, weights = data.X, data.y, data.each_weight
    return _derivative(
        lambda c: (weights * (y - mean.value(c, X)) ** 2).sum(),
        weights,
        coef,
        sigma2,
        order,
    )


def _expected(mean: Versioned[Model], data: Dataset, coef: Array, sigma2: Array) -> Array:
    """Block diagonal: the residuals' part of the Hessian has expectation 0."""
    data = data.with_stand_ins(mean.value, coef)
    X, weights = data.X, data.each_weight
    values, jacobian = mean.value.linearise(coef, X)
    gram = matmul(jacobian.T * weights, jacobian) / sigma2
    variance = _of_variance(weights, sigma2)
    undefined = ~jnp.isfinite((weights * values).sum() + variance)
    return nan_where(undefined, block_diag(gram, variance))


def _of_variance(weights: Array, sigma2: Array) -> Array:
    """The expected information about `sigma2`."""
    noise, no_coef = (weights != 0).sum() * sigma2, jnp.zeros(0, sigma2.dtype)
    return _derivative(lambda _: noise, weights, no_coef, sigma2, order=2)[0, 0]


def _bound(mean: Versioned[Model], data: Dataset, coef: Array, sigma2: Array) -> Array:
    data = data.with_stand_ins(mean.value, coef)
    X, y, weights = data.X, data.y, data.each_weight
    _, jacobian = mean.value.linearise(coef, X)
    fit = solve(jacobian, y, weights, Plan(coef.dtype))
    # In units of sigma first, as `inv(X'WX)` or `sigma2**2` alone could be out of range.
    root = fit.design.root * sqrt(sigma2)
    of_variance = sigma2 * (sigma2 / _of_variance(weights, jnp.ones_like(sigma2)))
    bound = block_diag(matmul(root, root.T), of_variance)
    aliased = jnp.append(fit.design.aliased, False)
    failed = ~is_positive(sigma2) | jnp.isnan(fit.response.rss) | (fit.design.nobs == 0)
    return nan_where(aliased | aliased[:, None] | failed, bound)

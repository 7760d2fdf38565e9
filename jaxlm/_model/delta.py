"""Tests of nonlinear functions of the coefficients, by the delta method."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm._inputs.indices import check_indices
from jaxlm._linalg.small import finite, matvec, row_sum
from jaxlm._model.contrasts import Contrasts, inestimable, tabulate
from jaxlm._model.estimates import Estimates
from jaxlm._model.outcomes import TTest
from jaxlm._runtime import calls
from jaxlm._runtime.namespace import is_traced, standard_promotion


def linearise(function: Callable[[Array], Any], fit: Estimates) -> tuple[Array, Array]:
    """The function's values at `coef`; and its Jacobian there and at an equal solution.

    It is run operation by operation, since a program would go stale when a value that it
    closes over changes.
    """
    points = calls.step(_solutions, fit.dtype, fit)
    *batch, p = points.shape
    count = points.size // max(p, 1)

    def twice(coef: Array) -> tuple[Array, Array]:
        values = jnp.asarray(function(coef), fit.dtype)
        return values, values

    with calls.scope(fit.dtype, points), standard_promotion():
        check_indices("c(coef)", function, [jax.ShapeDtypeStruct((p,), fit.dtype)])
        flat = points.reshape(count, p)
        if isinstance(flat, np.ndarray):
            # Each operation is compiled for its shape, so the shapes are kept few.
            flat = jax.device_put(np.resize(flat, (1 << (count - 1).bit_length(), p)))
        try:
            with jax.transfer_guard_host_to_device("allow"):
                results = jax.vmap(jax.jacfwd(twice, has_aux=True))(flat)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise TypeError(
                "`c` is a function that JAX cannot differentiate. Write it with "
                "`jax.numpy`, not `numpy` or `math`, and with `jnp.where` for any `if`."
            ) from error
        if results[1].ndim > 2:
            raise ValueError(
                f"`c` returns shape {results[1].shape[1:]}, but must give a number or a "
                "vector. Flatten it with `ravel()`."
            )
        if isinstance(points, np.ndarray) and not is_traced(results):
            results = calls.to_host(results)
        jacobians, values = (a[:count].reshape(*batch, *a.shape[1:]) for a in results)
        return values[0], jacobians


def tests(
    fit: Estimates,
    values: Array,
    jacobians: Array,
    value: Array,
    *,
    alternative: str,
    curve: bool,
) -> TTest:
    """The t tests that the `values` from `linearise` equal `value`.

    An aliased coefficient of a `curve` is on its bound, and counts as a constant.
    """
    single = values.ndim < fit.response.coef.ndim
    if single:
        values, jacobians = values[..., None], jacobians[..., None, :]
    fixed = False
    if curve:
        jacobians = fit.xp.where(fit.design.aliased[..., None, :], 0, jacobians[:1])
        fixed = ~jacobians[0].any(-1)
    rows = Contrasts.of(fit, finite(jacobians[0]))
    # A slope may vanish only because an aliased coefficient is 0, as its square's does.
    undefined = inestimable(fit.design, jacobians[-1]) | rows.inestimable
    undefined = undefined | ~fit.xp.isfinite(values)
    no_slope = fixed | ~fit.xp.isfinite(row_sum(jacobians[0]))
    rows = rows._replace(
        estimate=finite(values),
        inestimable=undefined,
        untestable=rows.untestable | undefined | no_slope,
    )
    return tabulate(fit, rows, value, alternative, single)


def _solutions(fit: Estimates) -> Array:
    """`coef`, stacked on another least-squares solution if a column is aliased."""
    fit, _ = fit.with_stand_ins()
    design, coef = fit.design, fit.response.coef
    # Irregular multiples of the null vectors, so that they cannot cancel.
    multiples = fit.xp.sqrt(fit.xp.arange(2, coef.shape[-1] + 2, dtype=fit.dtype)) / 16
    shift = matvec(design.basis, design.aliased * multiples) * fit.response.scale[..., None]
    return fit.xp.stack([coef, coef + shift])

"""`maximize_likelihood`: any log-likelihood, climbed by optax and finished by Newton."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxlm._inputs.arrays import real_array
from jaxlm._inputs.indices import check_indices
from jaxlm._likelihood import user_functions
from jaxlm._likelihood.user_functions import Static, Versioned
from jaxlm._linalg.small import inverse_cholesky, matmul, matvec
from jaxlm._model.estimates import nan_where
from jaxlm._optimize import implicit
from jaxlm._optimize.descent import descend, is_finite_minimum
from jaxlm._runtime import calls, control, precision

if TYPE_CHECKING:
    import optax
    from jaxtyping import Bool, Float

_USAGE = "loglik(params, *args)"


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class MaximumLikelihood:
    """The result of `maximize_likelihood`.

    Attributes:
        params: The estimates, in the tree of `init`; the last point if not converged.
        stderr: Their standard errors, in the same tree.
        cov: The inverse of the observed information, in the order of `ravel_pytree`.
        loglik: The log-likelihood at `params`.
        converged: Whether `params` is a strict maximum. If not, `stderr` and `cov` are NaN.
    """

    params: Any
    stderr: Any
    cov: Float[Array, "p p"]
    loglik: Float[Array, ""]
    converged: Bool[Array, ""]


def maximize_likelihood(
    loglik: Callable[..., Array],
    init: Any,
    *args: Any,
    optimizer: optax.GradientTransformation | None = None,
) -> MaximumLikelihood:
    """Maximise `loglik(params, *args)`, with standard errors from the observed information.

    The optimiser climbs for up to 20,000 steps, and Newton's method takes the last ones.
    Map it over datasets with `vmap`. Derivatives in `args` come from the implicit function
    theorem.

    Args:
        loglik: Returns one number, the sum over the observations. Twice differentiable.
        init: Where to start: any pytree of arrays.
        *args: The data. Arrays and floats are traced; anything else is fixed.
        optimizer: Any optax optimiser; by default L-BFGS.

    Examples:
        >>> import jax.numpy as jnp
        >>> import numpy as np
        >>> def poisson(rate, counts):
        ...     return jnp.sum(counts * jnp.log(rate) - rate)
        >>> result = jaxlm.maximize_likelihood(poisson, 1.0, np.array([2, 6, 3, 5]))
        >>> print(result.params.round(6), result.stderr.round(6))
        4.0 1.0
    """
    if not callable(loglik):
        raise TypeError(
            f"`loglik` is a {type(loglik).__name__}. Pass `loglik(params, *args)`."
        )
    if optimizer is not None and not (
        hasattr(optimizer, "init") and hasattr(optimizer, "update")
    ):
        raise TypeError(
            f"`optimizer` is {optimizer!r}. Pass one from optax, as `optax.adam(0.1)`."
        )
    init = jax.tree.map(partial(real_array, "init"), init, is_leaf=_is_numbers)
    if not sum(a.size for a in jax.tree.leaves(init)):
        raise ValueError(
            "`init` holds no number. Give a starting value for each parameter."
        )
    leaves, structure = jax.tree.flatten(args, is_leaf=_is_numbers)
    traced = [real_array("args", a) if _is_data(a) else None for a in leaves]
    fixed = tuple(None if _is_data(a) else Static(a) for a in leaves)
    data = [a for a in traced if a is not None and a.ndim] or jax.tree.leaves(init)
    dtype = precision.working_dtype(*data, others=(init, traced))
    init = precision.cast(init, dtype)
    traced = jax.tree.map(
        lambda a: precision.cast(a, dtype if a.dtype.kind == "f" else a.dtype.name), traced
    )
    call = _Call(Static(loglik), optimizer, structure, fixed, dtype)
    # An object among the fixed arguments may change too.
    sources = loglik, *(a.value for a in fixed if a and not isinstance(a.value, int | str))
    with calls.scope(dtype, (init, traced)):
        known = user_functions.versioned(call, sources, call.minus_loglik, init, traced)
    return calls.run_compiled(_maximize, dtype, init, traced, known=known, rest=call[1:])


def _is_numbers(node: object) -> bool:
    """Whether this is a list that stands for an array."""
    return (
        isinstance(node, list)
        and bool(node)
        and all(isinstance(a, numbers.Real) or _is_numbers(a) for a in node)
    )


def _is_data(leaf: object) -> bool:
    return (
        isinstance(leaf, float | list)
        or hasattr(leaf, "__array__")
        or isinstance(leaf, Array)
    )


class _Call(NamedTuple):
    """What is fixed when a maximisation is compiled."""

    loglik: Static
    optimizer: Any
    structure: Any
    fixed: tuple[Any, ...]
    dtype: np.dtype

    def arguments(self, traced: Sequence[Array | None]) -> Any:
        leaves = (
            b.value if a is None else a for a, b in zip(traced, self.fixed, strict=True)
        )
        return self.structure.unflatten(leaves)

    def minus_loglik(self, params: Any, traced: list[Array | None]) -> Array:
        params = jax.tree.map(lambda a: a.astype(self.dtype), params)
        value = user_functions.traced_call(
            _USAGE, self.loglik.value, params, *self.arguments(traced)
        )
        if value.shape:
            raise ValueError(
                f"`loglik` returned shape {value.shape}. Return the sum over all rows."
            )
        return -value.astype(self.dtype)


@partial(jax.jit, static_argnames=("known", "rest"))
def _maximize(
    init: Any, traced: list[Array | None], *, known: Versioned[_Call], rest: Hashable
) -> MaximumLikelihood:
    """`rest` is what a compiled program depends on, besides the function."""
    call = known.value
    start, unravel = ravel_pytree(jax.tree.map(lambda a: a.astype(call.dtype), init))
    start = control.varying_like(start, traced)
    check_indices(
        _USAGE,
        lambda params, *data: call.loglik.value(params, *call.arguments(data)),
        [unravel(start), *traced],
    )

    def minus_loglik(flat: Array, traced: list[Array | None]) -> Array:
        return call.minus_loglik(unravel(flat), traced)

    # What `loglik` closes over may be differentiated, like its arguments.
    converted, constants = jax.closure_convert(minus_loglik, start, traced)

    def loss(flat: Array, data: Any) -> Array:
        return converted(flat, data[0], *data[1])

    data = traced, constants
    fixed_loss = partial(loss, data=lax.stop_gradient(data))
    end = descend(fixed_loss, lax.stop_gradient(start), unravel, call.optimizer)

    def results(flat: Array, data: Any) -> tuple[Array, Array, Array, Array]:
        in_basis = jax.hessian(lambda u: loss(flat + matvec(end.point.root, u), data))
        root = matmul(end.point.root, inverse_cholesky(in_basis(jnp.zeros_like(flat))))
        return flat, jnp.linalg.norm(root, axis=1), matmul(root, root.T), -loss(flat, data)

    converged = end.converged & is_finite_minimum(fixed_loss, end.point)
    flat, stderr, cov, value = implicit.at_optimum(
        loss, results, end.point.flat, end.point.root, converged, data
    )
    stderr, cov = (nan_where(~converged, a) for a in (stderr, cov))
    flat = nan_where(~jnp.isfinite(value), flat)
    return MaximumLikelihood(unravel(flat), unravel(stderr), cov, value, converged)

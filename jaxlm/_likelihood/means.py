"""Mean functions that users supply, and the data that they are given."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlm._inputs import arguments, calls, checks, precision
from jaxlm._inputs.arrays import (
    AnyArray,
    ArrayLike,
    check_same_rows,
    real_array,
    traced_call,
)
from jaxlm._model.solving import by_response
from jaxlm._numerics import control
from jaxlm._numerics.small import matvec

if TYPE_CHECKING:
    from jaxtyping import Float

Mean = Callable[[Array, Array], Array]
T = TypeVar("T")


class Model(NamedTuple):
    """A mean function of one dataset.

    Attributes:
        function: The user's, or `None` for `X @ coef`.
        columns: How many predictors it takes.
        vector: Whether it takes its one predictor without an axis of columns.
    """

    function: Mean | None
    columns: int
    vector: bool

    def __call__(
        self, coef: Float[Array, " p"], X: Float[Array, "n d"]
    ) -> Float[Array, " n"]:
        if self.function is None:
            return matvec(X, coef)
        values = traced_call("mean", self.function, coef, X[:, 0] if self.vector else X)
        if values.shape not in ((len(X),), (len(X), 1), ()):
            raise ValueError(
                f"`mean` returned shape {values.shape} for a dataset of {len(X)} rows. "
                "Write it for one dataset, and return one value per row."
            )
        return jnp.broadcast_to(values.ravel(), len(X)).astype(coef.dtype)


def linearise(
    mean: Mean, coef: Float[Array, " p"], X: Float[Array, "n d"]
) -> tuple[Float[Array, " n"], Float[Array, "n p"]]:
    """The mean and its Jacobian.

    At a dose of 0, autodiff makes `0 * inf` of a power or a logarithm whose mean is smooth.
    Such a row takes the limit from above.
    """

    def at(X: Array) -> tuple[Array, Array]:
        return jax.jacfwd(lambda c: (mean(c, X),) * 2, has_aux=True)(coef)

    (jacobian, values), eps = at(X), jnp.finfo(X.dtype).eps

    def with_limits() -> Array:
        least = jnp.where(X > 0, X, 1).min(0, initial=1)
        limit, near = at(jnp.where(X == 0, lax.stop_gradient(least) * eps**1.5, X))
        smooth = jnp.abs(near - values) <= eps**0.25 * jnp.nanmax(
            jnp.abs(values), initial=0
        )
        return jnp.where(jnp.isnan(jacobian) & smooth[:, None], limit, jacobian)

    return values, control.cond((X == 0).any(), with_limits, lambda: jacobian)


class Dataset(NamedTuple):
    """Rows for a `Model`. The leading axes, of datasets and then responses, broadcast."""

    X: Float[Array, "*#batch n d"]
    y: Float[Array, "*#batch n"]
    weights: Float[Array, "*#batch n"]

    def harmless(self, mean: Mean, coef: Array) -> "Dataset":
        """One dataset, in which no row of weight 0 can put NaN into a derivative."""
        X, y, weights = self
        if not len(y):
            return self
        values = jax.jvp(lambda c: mean(c, X), (coef,), (jnp.ones_like(coef),))
        size = lax.stop_gradient((y - values[0]) ** 2 + values[1] ** 2)
        replace = (weights == 0) & ~jnp.isfinite(size)
        row = jnp.argmax(weights)
        X = jnp.where(replace[:, None], lax.stop_gradient(X[row]), X)
        return Dataset(X, jnp.where(replace, 0, y), jnp.where(replace, 0, weights))


class Problem(NamedTuple):
    """The checked arguments of a call, still laid out as the user gave them."""

    model: Model
    dtype: np.dtype
    many: bool
    arrays: tuple[Any, ...]

    @classmethod
    def read(
        cls,
        mean: Mean | None,
        parameters: dict[str, ArrayLike],
        X: ArrayLike,
        y: ArrayLike | None,
        weights: ArrayLike | None,
    ) -> "Problem":
        """The first of the `parameters` is a vector for each fit; the rest are numbers."""
        if mean is not None and not callable(mean):
            raise TypeError(
                f"`mean` is a {type(mean).__name__}. Pass a function `mean(coef, X)`."
            )
        check_same_rows(X=X, y=y, weights=weights)
        (name, _), *_ = parameters.items()
        coef, *others = (real_array(*item) for item in parameters.items())
        X = real_array("X", X)
        if not coef.ndim or (mean is None and X.ndim > 1 and coef.shape[-1] != X.shape[-1]):
            raise ValueError(
                f"`{name}` has shape {coef.shape}, and `X` has {X.shape}. Give it a last "
                "axis with every coefficient, the intercept too."
            )
        vector = mean is not None and _takes_a_vector(mean, coef, X, y)
        X = X[..., None] if vector else X
        blank = np.broadcast_to(False, X.shape[:-1])
        X, rows, weights = checks.read_data(X, blank if y is None else y, weights)
        many = rows.ndim == X.ndim
        shapes = (
            coef.shape[:-1],
            *(a.shape for a in others),
            X.shape[:-2] + rows.shape[-1:] * many,
        )
        if not arguments.broadcastable(*shapes):
            raise ValueError(
                f"The batch shapes of `{'`, `'.join(parameters)}` and the data are "
                f"{shapes}, which do not broadcast. Give one value, or one for each fit."
            )
        data = (X,) if y is None else (X, rows)
        dtype = precision.working_dtype(*data, weights=weights, others=(coef, others))
        return cls(
            Model(mean, X.shape[-1], vector),
            dtype,
            many,
            (X, None if y is None else rows, weights, coef, *others),
        )

    def solve(self, function: Callable[..., T], **options: Any) -> T:
        """`function(model, dataset, *parameters)` for each fit, compiled."""
        task = function, self.model, self.dtype, tuple(options.items())
        run = calls.run_long if self.model.function else calls.run
        return run(
            _each_fit, self.dtype, *precision.cast(self.arrays, self.dtype), task=task
        )


def over_batch(
    function: Callable[..., T], arrays: tuple[Any, ...], ranks: tuple[int, ...]
) -> T:
    """Map `function` over all but the last `ranks` axes of `arrays`, which broadcast."""
    shapes = [a.shape[: a.ndim - rank] for a, rank in zip(arrays, ranks, strict=True)]
    batch = np.broadcast_shapes(*shapes)
    if not batch:
        return function(*arrays)

    def flatten(a: Array, shape: tuple[int, ...], shared: bool) -> Array:
        core = a.shape[len(shape) :]
        if shared:
            return a.reshape(core)
        return jnp.broadcast_to(a, batch + core).reshape(int(np.prod(batch)), *core)

    shared = [np.prod(shape) == 1 for shape in shapes]
    axes = [None if s else 0 for s in shared]
    mapped = jax.vmap(function, axes, axis_size=int(np.prod(batch)))
    results = mapped(*map(flatten, arrays, shapes, shared))
    return jax.tree.map(lambda a: a.reshape(batch + a.shape[1:]), results)


def _takes_a_vector(mean: Mean, coef: AnyArray, X: AnyArray, y: ArrayLike | None) -> bool:
    """Whether `X` is one predictor, or a batch of them that `mean` takes value by value."""
    if X.ndim < 2 or X.shape[-1] == 1 or (y is not None and np.shape(y) != X.shape):
        return X.ndim == 1
    shapes = (jax.ShapeDtypeStruct(s, np.float32) for s in (coef.shape[-1:], X.shape[-2:]))
    try:
        return jax.eval_shape(mean, *shapes).shape == X.shape[-2:]
    except (TypeError, ValueError):
        return True  # It cannot take a matrix. Any other fault shows again in the call.


@partial(jax.jit, static_argnames="task")
def _each_fit(
    X: Array, y: Array | None, weights: Array | None, *parameters: Array, task: Any
) -> Any:
    function, model, dtype, options = task
    y = jnp.zeros(X.shape[:-1]) if y is None else y
    weights = jnp.ones(X.shape[-2]) if weights is None else weights
    data = by_response(X, y, weights) if y.ndim == X.ndim else (X, y, weights)

    def one(X: Array, y: Array, weights: Array, *parameters: Array) -> Any:
        return function(model, Dataset(X, y, weights), *parameters, **dict(options))

    arrays = tuple(a.astype(dtype) for a in (*data, *parameters))
    return over_batch(one, arrays, (2, 1, 1, 1, 0)[: len(arrays)])

"""Mean functions that users supply, and the data that they are given."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlm._inputs import arguments, checks, functions
from jaxlm._inputs.alignment import check_columns, check_entries, check_same_rows
from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._inputs.functions import Static
from jaxlm._inputs.libraries import column_names
from jaxlm._linalg.batches import over_batch
from jaxlm._linalg.small import if_any, matvec
from jaxlm._model.solving import by_response
from jaxlm._runtime import calls, precision
from jaxlm._runtime.namespace import AnyArray

if TYPE_CHECKING:
    from jaxtyping import Float

type Mean = Callable[[Array, Array], Array]

_USAGE = "mean(coef, X)"


class Model(NamedTuple):
    """A mean function of one dataset.

    Attributes:
        function: The user's, or `None` for `X @ coef`.
        columns: How many predictors it takes.
        vector: Whether it takes its one predictor without an axis of columns.
    """

    function: Static | None
    columns: int
    vector: bool

    def __call__(
        self, coef: Float[Array, " p"], X: Float[Array, "n d"]
    ) -> Float[Array, " n"]:
        if self.function is None:
            return matvec(X, coef)
        values = functions.traced_call(
            _USAGE, self.function.value, *self._arguments(coef, X)
        )
        if values.shape not in ((len(X),), (len(X), 1), ()):
            raise ValueError(
                f"`mean` returned shape {values.shape} for a dataset of {len(X)} rows. "
                "Write it for one dataset, and return one value per row."
            )
        return jnp.broadcast_to(values.ravel(), len(X)).astype(coef.dtype)

    def linearise(self, coef: Array, X: Array) -> tuple[Array, Array]:
        return linearise(self, coef, X) if self.function else (self(coef, X), X)

    def check(self, coef: Array, X: Array) -> None:
        if self.function:
            functions.check_indices(_USAGE, self.function.value, self._arguments(coef, X))

    def fingerprint(self, dtype: np.dtype, coef: AnyArray, X: AnyArray) -> Hashable:
        """Of one dataset of a batch. A compiled program holds as long as this does."""
        if self.function is None:
            return None
        shapes = (jax.ShapeDtypeStruct(s, dtype) for s in (coef.shape[-1:], X.shape[-2:]))
        return functions.fingerprint([self.function.value], self, *shapes)

    def _arguments(self, coef: Array, X: Array) -> list[Array]:
        return [coef, X[:, 0] if self.vector else X]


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

    return values, if_any(X == 0, with_limits, lambda: jacobian)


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


class _Unweighted(Dataset):
    """Every row counts, so none need be copied and replaced."""

    def harmless(self, mean: Mean, coef: Array) -> Dataset:
        return self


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
        check_columns("weights", weights, column_names(y), "`y`")
        (name, first), *_ = parameters.items()
        if mean is None:
            check_entries(name, first, column_names(X), "`X`")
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
            Model(None if mean is None else Static(mean), X.shape[-1], vector),
            dtype,
            many,
            (X, None if y is None else rows, weights, coef, *others),
        )

    def solve[T](self, function: Callable[..., T], **options: Any) -> T:
        """`function(model, dataset, *parameters)` for each fit, compiled."""
        X, _, _, coef, *_ = self.arrays
        with calls.scope(self.dtype, self.arrays):
            version = self.model.fingerprint(self.dtype, coef, X)
        task = function, self.model, self.dtype, tuple(options.items()), version
        run = calls.run_long if self.model.function else calls.run
        return run(
            _each_fit, self.dtype, *precision.cast(self.arrays, self.dtype), task=task
        )


def _takes_a_vector(mean: Mean, coef: AnyArray, X: AnyArray, y: ArrayLike | None) -> bool:
    """Whether `X` is one predictor, or a batch of them that `mean` takes value by value."""
    if X.ndim < 2 or X.shape[-1] == 1 or (y is not None and np.shape(y) != X.shape):
        return X.ndim == 1
    shapes = (jax.ShapeDtypeStruct(s, np.float32) for s in (coef.shape[-1:], X.shape[-2:]))
    try:
        return (
            jax.eval_shape(lambda *a: jnp.asarray(mean(*a)), *shapes).shape == X.shape[-2:]
        )
    except (TypeError, ValueError):
        return True  # It cannot take a matrix. Any other fault shows again in the call.


@partial(jax.jit, static_argnames="task")
def _each_fit(
    X: Array, y: Array | None, weights: Array | None, *parameters: Array, task: Any
) -> Any:
    function, model, dtype, options, _ = task
    y = jnp.zeros(X.shape[:-1]) if y is None else y
    kind = _Unweighted if weights is None else Dataset
    weights = jnp.ones(X.shape[-2]) if weights is None else weights
    data = by_response(X, y, weights) if y.ndim == X.ndim else (X, y, weights)

    def one(X: Array, y: Array, weights: Array, *parameters: Array) -> Any:
        model.check(parameters[0], X)
        return function(model, kind(X, y, weights), *parameters, **dict(options))

    arrays = tuple(a.astype(dtype) for a in (*data, *parameters))
    return over_batch(one, arrays, (2, 1, 1, 1, 0)[: len(arrays)])

"""Mean functions that users supply, and the data that they are given."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlm._inputs import arguments, checks
from jaxlm._inputs.alignment import check_columns, check_entries, check_same_rows
from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._inputs.indices import check_indices
from jaxlm._inputs.libraries import column_names
from jaxlm._likelihood import saturation, user_functions
from jaxlm._likelihood.user_functions import Static, Versioned
from jaxlm._linalg.batches import over_batch
from jaxlm._linalg.small import matvec
from jaxlm._model.layout import by_response
from jaxlm._runtime import calls, precision
from jaxlm._runtime.namespace import AnyArray, is_traced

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
        mean, constants = self.opened(coef, X)
        return mean(coef, X, constants)

    def opened(self, coef: Array, X: Array) -> tuple[Callable[..., Array], list[Array]]:
        """The mean as a function of `(coef, X, constants)`, and those constants.

        They are what it closes over, which may be mapped or differentiated like the data.
        """
        program = jax.make_jaxpr(lambda *arguments: self._plain(*arguments))(coef, X)

        def mean(coef: Array, X: Array, constants: list[Array]) -> Array:
            return saturation.evaluate(program.jaxpr, constants, coef, X)[0]

        return mean, [jnp.asarray(a) for a in program.consts]

    def linearise(self, coef: Array, X: Array) -> tuple[Array, Array]:
        """The mean and its Jacobian."""
        if self.function is None:
            return matvec(X, coef), X
        return linearise(lambda coef: self(coef, X), coef)

    def check(self, coef: Array, X: Array) -> None:
        if self.function:
            check_indices(_USAGE, self.function.value, self._arguments(coef, X))

    def versioned(self, dtype: np.dtype, coef: AnyArray, X: AnyArray) -> Versioned[Any]:
        """As a static argument, for batches of these arrays."""
        if self.function is None:
            return Versioned(self)
        shapes = (jax.ShapeDtypeStruct(s, dtype) for s in (coef.shape[-1:], X.shape[-2:]))
        known = user_functions.versioned(self, [self.function.value], self._plain, *shapes)
        return dataclasses.replace(known, version=(known.version, self.vector))

    def _plain(self, coef: Array, X: Array) -> Array:
        if self.function is None:
            return matvec(X, coef)
        values = user_functions.traced_call(
            _USAGE, self.function.value, *self._arguments(coef, X)
        )
        if values.shape not in ((len(X),), (len(X), 1), ()):
            raise ValueError(
                f"`mean` returned shape {values.shape} for a dataset of {len(X)} rows. "
                "Write it for one dataset, and return one value per row."
            )
        return jnp.broadcast_to(values.ravel(), len(X)).astype(coef.dtype)

    def _arguments(self, coef: Array, X: Array) -> list[Array]:
        return [coef, X[:, 0] if self.vector else X]


def linearise(
    function: Callable[[Array], Array], coef: Float[Array, " p"]
) -> tuple[Float[Array, " n"], Float[Array, "n p"]]:
    """The values of a function of the coefficients, and its Jacobian."""
    return jax.jacfwd(lambda c: (function(c),) * 2, has_aux=True)(coef)[::-1]


class Dataset(NamedTuple):
    """The rows of one fit. `weights` is `None` if all are 1."""

    X: Float[Array, "n d"]
    y: Float[Array, " n"]
    weights: Float[Array, " n"] | None

    @property
    def each_weight(self) -> Float[Array, " n"]:
        return jnp.ones_like(self.y) if self.weights is None else self.weights

    def weigh(self, values: Float[Array, " n"]) -> Float[Array, " n"]:
        """`values` as rows of the equivalent unweighted problem."""
        if self.weights is None:
            return values
        return jnp.where(self.weights == 0, 0, values * jnp.sqrt(self.weights))

    def without_gaps(self) -> Dataset:
        """With a weight of 0 for each row that holds NaN."""
        gap = jnp.isnan(self.X).any(1) | jnp.isnan(self.y) | jnp.isnan(self.each_weight)
        return self._replace(weights=jnp.where(gap, 0, self.each_weight))

    def with_stand_ins(self, mean: Mean, coef: Array) -> Dataset:
        """The same fit, in which no row of weight 0 can put NaN into a derivative."""
        X, y, weights = self
        if weights is None or not len(y):
            return self
        values = jax.jvp(lambda c: mean(c, X), (coef,), (jnp.ones_like(coef),))
        size = lax.stop_gradient((y - values[0]) ** 2 + values[1] ** 2 + X.sum(1))
        replace = (weights == 0) & ~jnp.isfinite(size)
        row = jnp.argmax(weights)
        X = jnp.where(replace[:, None], lax.stop_gradient(X[row])[None], X)
        return Dataset(X, jnp.where(replace, 0, y), jnp.where(replace, 0, weights))


class Problem(NamedTuple):
    """The checked arguments of a call, still laid out as the user gave them."""

    model: Model
    dtype: np.dtype
    many: bool
    batch: tuple[int, ...]
    arrays: tuple[Any, ...]

    @classmethod
    def read(
        cls,
        mean: Mean | None,
        parameters: dict[str, ArrayLike],
        X: ArrayLike,
        y: ArrayLike | None,
        weights: ArrayLike | None,
        others: object = None,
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
        coef, *numbers = (real_array(*item) for item in parameters.items())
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
            *(a.shape for a in numbers),
            X.shape[:-2] + rows.shape[-1:] * many,
        )
        if not arguments.broadcastable(*shapes):
            raise ValueError(
                f"The batch shapes of `{'`, `'.join(parameters)}` and the data are "
                f"{shapes}, which do not broadcast. Give one value, or one for each fit."
            )
        data = (X,) if y is None else (X, rows)
        dtype = precision.working_dtype(
            *data, weights=weights, others=(coef, numbers, others)
        )
        return cls(
            Model(None if mean is None else Static(mean), X.shape[-1], vector),
            dtype,
            many,
            cast("Any", jnp.broadcast_shapes(*shapes)),
            (X, None if y is None else rows, weights, coef, *numbers),
        )

    def solve[T](self, function: Callable[..., T], *more: Any, **options: Any) -> T:
        """`function(model, dataset, *parameters, *more)` for each fit, compiled.

        Each of `more` is shaped like the coefficients.
        """
        X, _, _, coef, *numbers = self.arrays
        arrays = *self.arrays, *more
        with calls.scope(self.dtype, arrays):
            model = self.model.versioned(self.dtype, coef, X)
        model = dataclasses.replace(model, traced=model.traced or is_traced(arrays))
        ranks = 2, 1, 1, 1, *[0] * len(numbers), *[1] * len(more)
        task = function, model, self.dtype, ranks, tuple(options.items())
        return calls.run_compiled(
            _each_fit, self.dtype, *precision.cast(arrays, self.dtype), task=task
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
    function, model, dtype, ranks, options = task
    weighted = weights is not None
    y = jnp.zeros(X.shape[:-1]) if y is None else y
    weights = jnp.ones(X.shape[-2]) if weights is None else weights
    data = by_response(X, y, weights) if y.ndim == X.ndim else (X, y, weights)

    def one(X: Array, y: Array, weights: Array, *parameters: Array) -> Any:
        model.value.check(parameters[0], X)
        dataset = Dataset(X, y, weights if weighted else None)
        return function(model, dataset, *parameters, **dict(options))

    return over_batch(one, [a.astype(dtype) for a in (*data, *parameters)], ranks)

"""`fit_nonlinear`, whose inference is that of the linear model at the optimum."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sized
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NoReturn, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm import stored
from jaxlm._inputs import arguments, checks
from jaxlm._inputs.alignment import check_columns
from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._inputs.libraries import column_names
from jaxlm._likelihood.curves import fit_curve
from jaxlm._likelihood.means import Mean, Model, Problem
from jaxlm._likelihood.user_functions import Static, Versioned
from jaxlm._linalg.batches import over_batch
from jaxlm._model import prediction
from jaxlm._model.estimates import Estimates, nan_where
from jaxlm._model.kinds import Kind
from jaxlm._model.result import Fit
from jaxlm._runtime import calls, precision
from jaxlm._runtime.namespace import AnyArray, is_traced, namespace

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


def fit_nonlinear(
    mean: Mean,
    init: Float[ArrayLike, "*#batch p"],
    X: Float[ArrayLike, "*batch n d"],
    y: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"],
    *,
    weights: ArrayLike | None = None,
    missing: Literal["propagate", "drop"] = "propagate",
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
) -> NonlinearFit:
    """Fit `y = mean(coef, X) + error` by least squares, for every dataset and response.

    Standard errors, tests and intervals are those of the model made linear at the optimum,
    as in R's `nls`. Derivatives in the data come from the implicit function theorem.

    Args:
        mean: A differentiable function of one dataset, with a value for each row.
        init: Where to start: one vector, or one for each fit.
        X: The predictors. A single one needs no axis of columns.
        y: The response, or `q` of them.
        weights: Inverse variances. A row of weight 0 is absent.
        missing: With `"propagate"`, NaN in a row makes that fit NaN. With `"drop"`, the
            row is left out.
        bounds: `(lower, upper)`, each one number or shaped like `init`; infinite for no
            bound. A coefficient that ends on its bound counts as fixed: it has NaN
            inference, and is left out of `rank`.

    Returns:
        A `Fit` that also has `converged`. Where that is false, `coef` is the best point
        found, and all else is NaN.

    Examples:
        >>> import jax.numpy as jnp
        >>> def decay(coef, x):
        ...     return coef[0] * jnp.exp(-coef[1] * x)
        >>> fit = jaxlm.fit_nonlinear(decay, [1, 1], [0, 1, 2, 3], [8.1, 3.9, 2.1, 0.9])
        >>> print(fit.converged, fit.coef.round(2))
        True [8.08 0.71]
    """
    if mean is None:
        raise TypeError(
            "`mean` is None. Pass a function `mean(coef, X)`, or use `jaxlm.fit`."
        )
    if y is None:
        raise TypeError("`y` is None. Pass an array of numbers.")
    checks.check_choice("missing", missing, ("propagate", "drop"))
    problem = Problem.read(mean, {"init": init}, X, y, weights, bounds)
    start = problem.arrays[-1]
    if not start.shape[-1]:
        raise ValueError("`init` is empty. Give a starting value for each coefficient.")
    limits = () if bounds is None else _read_bounds(bounds, start, problem)
    estimates = problem.solve(fit_curve, *limits, drop=missing == "drop")
    kind = Kind(problem.many, weights is not None, None, column_names(X), column_names(y))
    return NonlinearFit(estimates, kind, problem.model)


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NonlinearFit(Fit):
    """Fitted nonlinear models. Made by `fit_nonlinear`.

    `r_squared` is about the mean. `f_test` needs its `A`, and what would need another fit
    (`constrain`, `lr_test`) raises.
    """

    _model: Model = dataclasses.field(metadata={"static": True})
    _is_curve: ClassVar[bool] = True

    @property
    def converged(self) -> Bool[Array, "*batch"]:
        """Whether `coef` is a minimum, at which the data determine every coefficient."""
        rss = self._estimates.response.rss
        return rss == rss

    @property
    def _names(self) -> tuple[str, ...]:
        """The coefficients do not belong to the columns of `X`."""
        return ()

    def __reduce__(self) -> tuple[Any, ...]:
        function, *shape = self._model
        model = (function and function.value), *shape
        return stored.store("nonlinear", self._estimates, self._kind, model=model)

    @classmethod
    def _restored(cls, estimates: Estimates, kind: Kind, **more: Any) -> Fit:
        function, *shape = more["model"]
        return cls(estimates, kind, Model(Static(function), *shape))

    def constrain(self, A: ArrayLike, b: ArrayLike = 0) -> NoReturn:
        raise _needs_another_fit("constrain")

    def lr_test(self, A: ArrayLike | None = None, b: ArrayLike = 0) -> NoReturn:
        raise _needs_another_fit("lr_test")

    def _read_hypothesis(self, A: ArrayLike, b: ArrayLike) -> tuple[AnyArray | None, ...]:
        if A is None:
            raise ValueError(
                "A nonlinear model has no overall test. Pass the rows `A` to test."
            )
        return super()._read_hypothesis(A, b)

    def _read_rows(self, X: ArrayLike) -> tuple[AnyArray, tuple[int, ...]]:
        check_columns("X", X, self._kind.columns, "the fit")
        X = real_array("X", X)
        X = X.reshape(*X.shape or (1,), 1) if self._model.vector else X
        coef = (*self.coef.shape[:-1], self._model.columns)
        return X, prediction.prediction_shape(coef, self._kind.many, X.shape)

    def _at_rows(self, method: Callable[..., Array], X: AnyArray, *rest: Any) -> Array:
        dtype = self.coef.dtype
        arrays = self._estimates, *precision.cast((X, *rest), dtype)
        with calls.scope(dtype, arrays):
            tangent = _Tangent(self._model.versioned(dtype, self.coef, X))
        return calls.run_compiled(
            method, dtype, *arrays, many=self._kind.many, linearise=tangent
        )


@dataclasses.dataclass(frozen=True)
class _Tangent:
    """The mean at new rows, and its Jacobian in the coefficients that were free."""

    model: Versioned[Model]

    def __call__(self, fit: Estimates, X: Array) -> tuple[Array, Array]:
        arrays = fit.response.coef, X
        values, jacobian = over_batch(self.model.value.linearise, arrays, (1, 2))
        failed = jnp.broadcast_to(jnp.isnan(fit.response.rss)[..., None], values.shape)
        fixed = jnp.broadcast_to(fit.design.aliased[..., None, :], jacobian.shape)
        return nan_where(failed, values), jnp.where(fixed, 0, jacobian)


def _needs_another_fit(method: str) -> ValueError:
    return ValueError(
        f"`{method}` needs a linear model. Write the constraint into `mean`, fit again and "
        "compare `loglik`; or use `f_test`."
    )


def _read_bounds(bounds: Any, init: AnyArray, problem: Problem) -> list[AnyArray]:
    """The lower and the upper bound, each with a last axis of coefficients."""
    if isinstance(bounds, str | dict) or not isinstance(bounds, Sized) or len(bounds) != 2:
        raise ValueError(
            f"`bounds` is {bounds!r}. Pass a pair `(lower, upper)`, in which each is one "
            "number or has one for every coefficient; `np.inf` stands for no bound."
        )
    limits, full = [], (*problem.batch, init.shape[-1])
    for given in bounds:  # pyright: ignore[reportGeneralTypeIssues]
        limit = arguments.read_values("bounds", given, full, "coefficient")
        limits.append(namespace(limit).broadcast_to(limit, (*limit.shape[:-1], full[-1])))
    if is_traced(init, limits):
        return limits
    values = (np.asarray(a, problem.dtype) for a in jax.device_get((init, *limits)))
    start, lower, upper = np.broadcast_arrays(*values)
    wrong = ~(lower <= upper)
    if (outside := wrong | (start < lower) | (start > upper)).any():
        where = tuple(np.argwhere(wrong if wrong.any() else outside)[0].tolist())
        limit = f"from {lower[where]} to {upper[where]}"
        raise ValueError(
            f"`bounds` at {list(where)} run {limit}. Pass `(lower, upper)` in that order, "
            "with `np.inf` for no bound."
            if wrong.any()
            else f"`init` at {list(where)} is {start[where]}, outside its `bounds` "
            f"{limit}. Start within them."
        )
    return limits

"""`fit_nonlinear`, whose inference is that of the linear model at the optimum."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, final

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlm._inputs.alignment import check_columns
from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._inputs.libraries import column_names
from jaxlm._likelihood.means import Dataset, Mean, Model, Problem, linearise
from jaxlm._linalg import derivatives
from jaxlm._linalg.batches import over_batch
from jaxlm._linalg.rows import Data
from jaxlm._linalg.small import nonzero
from jaxlm._linalg.solution import ResponseSolution
from jaxlm._model import prediction
from jaxlm._model.estimates import Estimates, nan_where
from jaxlm._model.kinds import Kind
from jaxlm._model.result import Fit
from jaxlm._optimize import implicit, marquardt
from jaxlm._runtime import calls, control, precision
from jaxlm._runtime.namespace import AnyArray

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


def fit_nonlinear(
    mean: Mean,
    init: Float[ArrayLike, "*#batch p"],
    X: Float[ArrayLike, "*batch n d"],
    y: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"],
    *,
    weights: ArrayLike | None = None,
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
    problem = Problem.read(mean, {"init": init}, X, y, weights)
    if not np.shape(problem.arrays[-1])[-1]:
        raise ValueError("`init` is empty. Give a starting value for each coefficient.")
    estimates = problem.solve(_fit)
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
    _has_overall_test: ClassVar[bool] = False

    @property
    def converged(self) -> Bool[Array, "*batch"]:
        """Whether `coef` is a minimum, at which the data determine every coefficient."""
        rss = self._estimates.response.rss
        return rss == rss

    @property
    def _names(self) -> tuple[str, ...]:
        """The coefficients do not belong to the columns of `X`."""
        return ()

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
            tangent = _Tangent(self._model, self._model.fingerprint(dtype, self.coef, X))
        return calls.run_long(
            method, dtype, *arrays, many=self._kind.many, linearise=tangent
        )


@dataclasses.dataclass(frozen=True)
class _Tangent:
    """The mean at new rows, and its Jacobian. Another `version` is compiled again."""

    model: Model
    version: Hashable

    def __call__(self, fit: Estimates, X: Array) -> tuple[Array, Array]:
        values, jacobian = over_batch(self.model.linearise, (fit.response.coef, X), (1, 2))
        return nan_where(jnp.isnan(fit.response.rss)[..., None], values), jacobian


def _needs_another_fit(method: str) -> ValueError:
    return ValueError(
        f"`{method}` needs a linear model. Write the constraint into `mean`, fit again and "
        "compare `loglik`; or use `f_test`."
    )


def _fit(model: Model, dataset: Dataset, init: Array) -> Estimates:
    init = control.varying_like(init, dataset)
    # What `mean` closes over may be mapped or differentiated, like the data.
    # `jax.closure_convert` would leave the mapped values inside.
    program = jax.make_jaxpr(model.__call__)(init, dataset.X)
    constants = [jnp.asarray(a) for a in program.consts]

    def converted(coef: Array, X: Array, *constants: Array) -> Array:
        return jax.core.eval_jaxpr(program.jaxpr, constants, coef, X)[0]

    def rows(coef: Array, data: Any) -> Data:
        (X, y, weights), constants = data
        values, jacobian = linearise(lambda c, X: converted(c, X, *constants), coef, X)
        return Data(jacobian, (y - values)[:, None], weights[:, None])

    def weighted(coef: Array, data: Any) -> tuple[Array, Array, Array]:
        (jacobian, residuals, _), (_, y, weights) = rows(coef, data), data[0]

        def weigh(a: Array) -> Array:
            return jnp.where(weights == 0, 0, a * jnp.sqrt(weights))

        return weigh(jacobian.T).T, weigh(residuals[:, 0]), weigh(y)

    def objective(coef: Array, data: Any) -> Array:
        (X, y, weights), constants = data
        return (weights * (y - converted(coef, X, *constants)) ** 2).sum()

    def results(coef: Array, data: Any) -> Estimates:
        return _estimates(outcome, coef, rows(coef, data), data[0])

    outcome = marquardt.minimise(weighted, init, (dataset, constants))
    data = dataset.harmless(model, outcome.coef), constants
    root = outcome.solution[0].root
    fit = implicit.at_optimum(
        objective, results, outcome.coef, root, outcome.converged, data
    )

    X, y, weights = dataset
    broken = ((weights != 0) & ~jnp.isfinite(X.sum(-1) + y + jnp.sqrt(weights))).any()
    coef = nan_where(broken & ~outcome.converged, fit.response.coef)
    rss = nan_where(~outcome.converged, fit.response.rss)
    return fit._replace(response=fit.response._replace(coef=coef, rss=rss))


def _estimates(
    outcome: marquardt.Outcome, coef: Array, rows: Data, dataset: Dataset
) -> Estimates:
    """The iteration's last linear fit, of the residuals to the Jacobian, as the model's."""
    (design, response), (_, y, weights) = outcome.solution, dataset
    scale, present = response.scale[0], weights != 0
    design = design._replace(
        nobs=present.sum(dtype=jnp.int32),
        log_weight=lax.stop_gradient(jnp.log(jnp.where(present, weights, 1)).sum()),
    )
    rounding = (outcome.rounding / scale) ** 2
    rss = jnp.where(response.rss <= rounding, 0, response.rss)
    response = response._replace(rss=rss, coef=jnp.zeros_like(response.coef))
    design, response = derivatives.attach(rows, (design, response), drop=False)

    level = (weights * y).sum() / nonzero(weights.sum())
    centred = (weights * ((y - level) / scale) ** 2).sum()
    rss = response.rss[0]
    own = ResponseSolution(
        coef, scale, rss, centred - rss, centred > rounding, outcome.rounding
    )
    # As if there were a constant column, which takes R-squared about the mean.
    return Estimates(design._replace(constant=jnp.arange(len(coef)) == 0), own)

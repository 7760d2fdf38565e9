"""`fit`: from the caller's arrays to a `Fit`."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import P

from jaxlm._inputs.alignment import with_intercept_name
from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._model.estimates import Estimates
from jaxlm._model.estimating import Arrays, estimate
from jaxlm._model.job import Job
from jaxlm._model.layout import Layout, Plan
from jaxlm._model.result import Fit
from jaxlm._model.whitening import AR1
from jaxlm._runtime import calls, sharding
from jaxlm._runtime.namespace import AnyArray, standard_promotion
from jaxlm._runtime.sharding import Placement

if TYPE_CHECKING:
    from jaxtyping import Float, Int


def fit(
    X: Float[ArrayLike, "*batch n p"],
    y: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"],
    *,
    weights: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"] | None = None,
    missing: Literal["propagate", "drop"] = "propagate",
    cov: Literal["HC0", "HC1", "HC2", "HC3", "HAC"] | None = None,
    clusters: ArrayLike | tuple[ArrayLike, ArrayLike] | None = None,
    lags: int | None = None,
    time: Int[ArrayLike, "*#batch n"] | None = None,
    absorb: ArrayLike | tuple[ArrayLike, ...] | None = None,
    correlation: Float[ArrayLike, "*#batch n n"] | AR1 | None = None,
    axis_name: Hashable | None = None,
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
        cov: A covariance that allows unequal variances, for all tests and intervals.
            `"HAC"` is Newey and West's, which also allows serial correlation.
        clusters: Instead of `cov`, a label per row. Errors may then be dependent within
            each of the `G` clusters, and tests have `G - 1` degrees of freedom. A tuple
            of two gives two-way clusters.
        lags: For `"HAC"`. By default, `floor(4 * (periods / 100) ** (2 / 9))`.
        time: For `"HAC"`, a whole number per row, in any order. Rows of one time may be
            dependent (Driscoll and Kraay). By default, rows are consecutive periods.
        absorb: A label per row, or a tuple of such, shared by the batch. Each level gets
            a fixed effect, which is not reported. Rows alone in a level are dropped.
        correlation: The errors' known correlation, for generalised least squares.
        axis_name: Inside `shard_map`, the mesh axis over which the rows are split. The
            result is the same on every device. Sharded arrays need none in a bare call.

    Returns:
        The fits. The coefficient axis is last: `coef` is `(*batch, p)` or `(*batch, q, p)`.

    Examples:
        >>> X = jaxlm.add_intercept([0, 1, 2, 3])
        >>> fit = jaxlm.fit(X, [1, 3, 2, 5])
        >>> print(fit.coef.round(4), fit.stderr.round(4), fit.pvalue.round(4))
        [1.1 1.1] [0.9721 0.5196] [0.3752 0.1685]
    """
    job = Job.read(
        X, y, weights=weights, missing=missing, cov=cov, clusters=clusters, lags=lags,
        time=time, absorb=absorb, correlation=correlation,
    )  # fmt: skip
    arrays, plan = job.arrays, job.plan
    transformed = bool(arrays.factors) or arrays.correlation is not None
    linked = transformed or bool(arrays.labels) or cov == "HAC"
    if axis_name is not None:
        plan = plan._replace(row_axes=sharding.check_axis_name(axis_name, linked))
    placement = Placement.of(*arrays[:3])
    if placement:
        # A result that stays on its devices cannot be float64 unless JAX's setting allows.
        plan = plan._replace(dtype=jax.dtypes.canonicalize_dtype(plan.dtype))
    if not placement or transformed:
        return job.finish(calls.run(estimate, plan.dtype, arrays, plan=plan))
    # A cluster or a lag may span devices, so then the rows are gathered.
    placement = placement._replace(rows=None) if linked else placement
    return job.finish(_fit_sharded(arrays, placement=placement, plan=plan))


def add_intercept(
    x: Float[ArrayLike, " n"] | Float[ArrayLike, "*batch n p"],
) -> Float[AnyArray, "*batch n p+1"]:
    """Put a column of ones before the predictors.

    Args:
        x: One predictor, or a design. A batch of single predictors is `x[..., None]`.

    Returns:
        The design: a JAX array if `x` is one, a frame for a frame or a series, or else a
        NumPy array. In a frame, the new column is called `(Intercept)`.

    Examples:
        >>> jaxlm.add_intercept([2.0, 5.0]).tolist()
        [[1.0, 2.0], [1.0, 5.0]]
    """
    source, x = x, real_array("x", x)
    if x.ndim == 0:
        raise ValueError(f"`x` is the single number {x}. For one row, pass `[x]`.")
    x = x[:, None] if x.ndim == 1 else x
    xp = np if isinstance(x, np.ndarray) else jnp
    with jax.transfer_guard("allow"):
        X = xp.concatenate([xp.ones((*x.shape[:-1], 1), x.dtype), x], -1)
    return with_intercept_name(X, source)


@partial(jax.jit, static_argnames=("placement", "plan"))
@standard_promotion()
def _fit_sharded(arrays: Arrays, *, placement: Placement, plan: Plan) -> Estimates:
    """Each device fits its own datasets and responses, and shares only sums over rows."""
    layout = Layout.of(arrays.X, arrays.y, arrays.weights, plan)
    labels = tuple(jnp.broadcast_to(a, arrays.X.shape[:-1]) for a in arrays.labels)
    arrays = arrays._replace(labels=labels)
    specs = jax.tree.map(placement.like_y, arrays._replace(X=None))
    specs = specs._replace(X=P(*placement.batch, placement.rows))
    each = P(*placement.batch, *[placement.responses] * layout.many)
    results: Any = (
        each if layout.separate else P(*placement.batch),
        each,
        plan.covariance and each,
    )
    local = partial(
        estimate, plan=plan._replace(row_axes=sharding.names_in(placement.rows))
    )
    # The check could not tell that a design is the same beside any responses.
    mapped = jax.shard_map(
        local,
        mesh=placement.mesh,
        in_specs=(specs,),
        out_specs=Estimates(*results),
        check_vma=False,
    )
    return mapped(jax.tree.map(placement.put, arrays, specs))

"""What tests, regions and diagnostics return: frozen pytrees that print as tables."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, Self, final

import jax
import numpy as np
from jax import Array

from jaxlm._display import tables
from jaxlm._distributions import quantiles
from jaxlm._inputs import arguments
from jaxlm._inputs.alignment import check_entries
from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._linalg.small import matmul, matvec, row_sum
from jaxlm._runtime import calls, precision
from jaxlm._runtime.namespace import namespace

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class Tabular:
    """Prints a row for each entry of its public fields, which have one shape."""

    def __repr__(self) -> str:
        fields = {name: a for name, a in vars(self).items() if not name.startswith("_")}
        keys, notes = vars(self).get("_legend", (None, ()))
        return "\n".join([tables.render(type(self).__name__, fields, keys), *notes])

    def _described(self, keys: Any, notes: list[str]) -> Self:
        """With `keys` for its rows and `notes` below them, which are only printed."""
        vars(self)["_legend"] = keys, notes
        return self


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TTest(Tabular):
    """Tests of single contrasts, from `Fit.t_test` or `Fit.z_test`.

    Attributes:
        estimate: `c @ coef`.
        stderr: Its standard error.
        statistic: `(estimate - value) / stderr`.
        df: Degrees of freedom; infinite for a z test.
        pvalue: For the chosen alternative.
        log_pvalue: Its natural logarithm, right even where it underflows.
    """

    estimate: Float[Array, "*shape"]
    stderr: Float[Array, "*shape"]
    statistic: Float[Array, "*shape"]
    df: Float[Array, "*shape"]
    pvalue: Float[Array, "*shape"]
    log_pvalue: Float[Array, "*shape"]

    def conf_int(self, level: float = 0.95) -> Float[Array, "*shape 2"]:
        """Two-sided confidence intervals for what was estimated, whatever the alternative.

        Returns:
            Lower and upper bounds on the last axis.

        Examples:
            >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> fit.t_test([0, 1]).conf_int(0.9).round(3).tolist()
            [-0.417, 2.617]
        """
        return calls.run(_conf_int, self.estimate.dtype, self, arguments.read_level(level))


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FTest(Tabular):
    """Joint tests, from `Fit.f_test` or `Fit.lr_test`.

    Attributes:
        statistic: F; chi-squared if sigma is known; or twice the log-likelihood ratio.
        df_num: How many rows of the hypothesis are independent.
        df_den: Degrees of freedom of the variance; infinite if it is known.
        pvalue: The upper tail.
        log_pvalue: Its natural logarithm, right even where it underflows.
    """

    statistic: Float[Array, "*batch"]
    df_num: Int[Array, "*batch"]
    df_den: Float[Array, "*batch"]
    pvalue: Float[Array, "*batch"]
    log_pvalue: Float[Array, "*batch"]


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Influence(Tabular):
    """How much each row matters to a fit, from `influence`. Laid out like `y`.

    Attributes:
        leverage: The diagonal of the hat matrix.
        standardized: Residuals over their standard errors.
        studentized: The same, with sigma estimated from the other rows.
        cooks_distance: How far the coefficients move without the row.
        loo_residual: The row's residual from the fit of all the others.
        dffits: How far its fitted value moves without it, in standard errors.
    """

    leverage: Float[Array, "*shape"]
    standardized: Float[Array, "*shape"]
    studentized: Float[Array, "*shape"]
    cooks_distance: Float[Array, "*shape"]
    loo_residual: Float[Array, "*shape"]
    dffits: Float[Array, "*shape"]


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Region(Tabular):
    """Confidence ellipsoids for `A @ coef`, from `Fit.conf_region`.

    Attributes:
        center: The estimate of `A @ coef`.
    """

    center: Float[Array, "*batch k"]
    _to_ball: Float[Array, "*batch k k"]
    _from_ball: Float[Array, "*batch k k"]
    _names: tuple[str, ...] = dataclasses.field(default=(), metadata={"static": True})

    def contains(self, point: Float[ArrayLike, "*#batch k"]) -> Bool[Array, "*batch"]:
        """Whether each region holds `point`; false where the region is undefined.

        Examples:
            >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> fit.conf_region().contains([[0, 1], [9, 9]]).tolist()
            [True, False]
        """
        check_entries("point", point, self._names, "the fit")
        point = real_array("point", point)
        arguments.check_point(point.shape, self.center.shape)
        dtype = self.center.dtype
        return calls.run(_contains, dtype, self, precision.cast(point, dtype))

    def boundary(self, points: int = 200) -> Float[Array, "*batch points 2"]:
        """A closed curve around each region of two dimensions.

        Examples:
            >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> fit.conf_region().boundary().shape
            (200, 2)
        """
        if self.center.shape[-1] != 2:
            raise ValueError(
                f"`boundary` needs a region of 2 dimensions, but this has "
                f"{self.center.shape[-1]}. Pass `conf_region` an `A` with two rows."
            )
        points = arguments.read_count("points", points)
        return calls.run(_boundary, self.center.dtype, self, points=points)


def interval(center: Array, half: Array) -> Array:
    """Lower and upper bounds, on a last axis."""
    return namespace(center, half).concatenate(
        [(center - half)[..., None], (center + half)[..., None]], -1
    )


def _conf_int(test: TTest, log_alpha: Array) -> Array:
    df = namespace(test).maximum(test.df, 1)
    critical = quantiles.critical_t(log_alpha.astype(df.dtype), df)
    return interval(test.estimate, critical * test.stderr)


def _contains(region: Region, point: Array) -> Array:
    inside = matvec(region._to_ball, point.astype(region.center.dtype) - region.center)
    return row_sum(inside * inside) <= 1


def _boundary(region: Region, *, points: int) -> Array:
    angle = np.linspace(0, 2 * np.pi, points)
    circle = np.c_[np.cos(angle), np.sin(angle)].astype(region.center.dtype)
    return region.center[..., None, :] + matmul(circle, region._from_ball.mT)

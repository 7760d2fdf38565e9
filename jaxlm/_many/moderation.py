"""`moderate`: each response's variance, shrunk toward those of the others."""

import math
from typing import Any

import numpy as np

from jaxlm._inputs.alignment import check_entries
from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._linalg import engine
from jaxlm._linalg.small import finite, matvec, nonzero, replace
from jaxlm._linalg.triangle import Data
from jaxlm._model.estimates import Estimates, Posterior, broadcast_all, nan_where
from jaxlm._model.result import Fit
from jaxlm._runtime import control
from jaxlm._runtime.namespace import namespace, special, stop_gradient

# A variance counts as at least this share of the median, so that 0 has a logarithm.
_FLOOR = 1e-5
_NEWTON_STEPS = 8


def moderate(fit: Fit, *, trend: ArrayLike | None = None) -> Fit:
    """Empirical-Bayes variances for many responses (Smyth 2004), as limma's `eBayes`.

    The variances are taken to come from one scaled inverse chi-squared prior, which is
    fitted to the moments of their logarithms. Each is replaced by its posterior, and tests
    gain the prior's degrees of freedom. A response with no residual gets the prior.

    Args:
        fit: The prior is shared along its last batch axis: the responses, if it has them.
        trend: A number for each response, such as its mean. The prior variance then follows
            it along a natural cubic spline with 4 degrees of freedom, as in limma.

    Returns:
        The same fit, with `sigma`, errors, tests and intervals moderated. `rss`, `df_resid`
        and the likelihood are as they were; `t_test().df` has the tests' own. It also has
        `prior_sigma` and `prior_df`.

    Examples:
        >>> Y = [[1, 0, 5], [3, 2, 0], [2, 4, 9], [5, 6.1, 2]]
        >>> fit = jaxlm.fit(jaxlm.add_intercept([0, 1, 2, 3]), Y)
        >>> print(fit.sigma.round(3), jaxlm.moderate(fit).sigma.round(3))
        [1.162 0.039 4.796] [1.056 0.071 4.351]
    """
    if not isinstance(fit, Fit):
        raise TypeError(
            f"`fit` is a {type(fit).__name__}. Pass a `Fit`, such as `model.fit`."
        )
    if fit.coef.ndim < 2:
        raise ValueError(
            "`moderate` pools the variances of many responses, but this is a single fit. "
            "Pass `fit(X, Y)`, with a column of `Y` for each response."
        )
    fit._kind.need_equal_variances("`moderate`", "Use its tests as they are")
    if trend is not None:
        check_entries("trend", trend, fit._kind.responses, "the fit")
        trend = real_array("trend", trend)
        if trend.shape not in (fit.coef.shape[:-1], fit.coef.shape[-2:-1]):
            raise ValueError(
                f"`trend` has shape {trend.shape}, but the fits have "
                f"{fit.coef.shape[:-1]}. Pass one number for each response, such as "
                "`Y.mean(0)`."
            )
    posterior = fit._call(_posterior, trend)
    return fit._with(fit._estimates._replace(posterior=posterior))


def _posterior(fit: Estimates, trend: Any) -> Posterior:
    fit, failed = fit._replace(posterior=None).with_stand_ins()
    xp, df, known = fit.xp, fit.df_resid, ~(failed | fit.saturated)
    if not known.size:
        return Posterior(*[fit.response.rss] * 4)
    # Logarithms, as the variances themselves may be out of range.
    logs = replace(fit.exact, -np.inf, 2 * xp.log(nonzero(fit.sigma)))
    if trend is None:
        prior_df, prior_log = _prior(logs, df, known, None)
    else:
        trend = xp.broadcast_to(fit.cast(trend), known.shape)
        placed = xp.isfinite(trend)
        prior_df, prior_log = _prior(
            logs, df, known & placed, _spline(finite(trend), known & placed)
        )
        prior_log = nan_where(~placed, prior_log)
    own = xp.where(known, df, 0)
    unit = stop_gradient(xp.maximum(replace(~known, -np.inf, logs), prior_log))
    share = own / nonzero(own + prior_df)
    variance = share * xp.exp(replace(~known, -np.inf, logs) - unit)
    variance = variance + (1 - share) * xp.exp(prior_log - unit)
    total = xp.minimum(own + prior_df, own.sum(-1, keepdims=True))
    fields = xp.sqrt(variance) * xp.exp(unit / 2), total, xp.exp(prior_log / 2), prior_df
    return Posterior(*map(fit.cast, broadcast_all(known.shape, *fields)))


def _prior(logs: Any, df: Any, known: Any, spline: Any) -> tuple[Any, Any]:
    """Its degrees of freedom, and the logarithm of its variance."""
    xp, functions = namespace(logs, spline), special(namespace(logs, spline))
    count = known.sum(-1, keepdims=True)
    size = xp.maximum(count, 1).astype(logs.dtype)

    def mean(values: Any) -> Any:
        return replace(~known, 0, values).sum(-1, keepdims=True) / size

    ordered = xp.sort(replace(~known, np.inf, logs), stable=False)
    middles = (xp.take_along_axis(ordered, i, -1) for i in ((count - 1) // 2, count // 2))
    median = xp.logaddexp(*(a.clip(-1e30, 1e30) for a in middles)) - math.log(2)
    # If most variances are 0, the others give the units.
    positive = known & (logs > -np.inf)
    typical = replace(~positive, 0, logs).sum(-1, keepdims=True)
    typical = typical / nonzero(positive.sum(-1, keepdims=True)).astype(logs.dtype)
    logs = xp.maximum(
        logs, xp.where(abs(median) < 1e29, median, typical) + math.log(_FLOOR)
    )

    unbiased = logs - (functions.digamma(df / 2) - xp.log(df / 2))
    centre, rank, flat = mean(unbiased), 1, True
    if spline is not None:
        design, response = engine.solve(
            Data(spline, unbiased[..., None], known[..., None].astype(logs.dtype))
        )
        centre = matvec(spline, response.coef[..., 0, :])
        rank = design.rank[..., None].astype(logs.dtype)
        flat = rank <= 1
    excess = mean((unbiased - centre) ** 2) * size / nonzero(size - rank)
    excess = excess - mean(functions.polygamma(1, df / 2))
    # With no more spread than chance gives, all share one variance.
    spread = excess > 0
    half = _inverse_trigamma(xp.where(spread, excess, 1))
    top = stop_gradient(replace(~known, -1e30, logs).max(-1, keepdims=True))
    pooled = top + xp.log(nonzero(mean(xp.exp(replace(~known, -1e30, logs) - top))))
    prior_df = xp.where(count > 1, xp.where(spread, 2 * half, np.inf), 0)
    shrunk = centre + functions.digamma(half) - xp.log(half)
    return prior_df, xp.where(spread, shrunk, xp.where(flat, pooled, centre))


def _spline(x: Any, known: Any) -> Any:
    """A natural cubic spline with knots at quantiles; fewer knots for few responses."""
    xp, count = namespace(x), known.sum(-1, keepdims=True)
    ordered = xp.sort(xp.where(known, x, np.inf), stable=False)
    distinct = 1 + (
        (ordered[..., 1:] > ordered[..., :-1]) & (ordered[..., 1:] < np.inf)
    ).sum(-1, keepdims=True)
    df = xp.minimum(1 + (count >= 3) * 1 + (count >= 6) + (count >= 30), distinct)
    places = xp.minimum(xp.arange(4) / xp.maximum(df - 1, 1), 1) * xp.maximum(count - 1, 0)
    below, above = (
        finite(xp.take_along_axis(ordered, a.astype(int), -1))
        for a in (xp.floor(places), xp.ceil(places))
    )
    knots = below + (places % 1).astype(x.dtype) * (above - below)
    low, span = knots[..., :1], nonzero(knots[..., -1:] - knots[..., :1])
    x, knots = ((x - low) / span)[..., None], ((knots - low) / span)[..., None, :3]

    def cube(a: Any) -> Any:
        return xp.maximum(a, 0) * a * a

    bends = (cube(x - knots) - cube(x - 1)) / nonzero(1 - knots)
    # Two knots at one place let the curvature jump there.
    jump = bends[..., 2:] - 3 * xp.maximum(x - knots[..., 2:], 0) ** 2
    bends = bends[..., 1:] - bends[..., :1]
    last = xp.where(knots[..., 2:] == knots[..., 1:2], jump, bends[..., 1:])
    columns = xp.concatenate([xp.ones_like(x), x, bends[..., :1], last], -1)
    # A knot on the boundary adds no bend.
    useful = xp.concatenate(
        [xp.ones((*knots.shape[:-1], 2), bool), abs(knots[..., 1:] - 0.5) < 0.5], -1
    )
    return xp.where(useful & (xp.arange(4) < df[..., None]), columns, 0)


def _inverse_trigamma(value: Any) -> Any:
    """Newton's method on the reciprocal, which is nearly straight."""
    xp, polygamma = namespace(value), special(namespace(value)).polygamma

    def step(_: Any, x: Any) -> Any:
        trigamma = polygamma(1, x)
        return x + trigamma * (1 - trigamma / value) / polygamma(2, x)

    # Trigamma is about 1 / x**2 near 0, and 1 / x far from it.
    return control.fori_loop(
        0, _NEWTON_STEPS, step, xp.where(value > 1, value**-0.5, 0.5 + 1 / value)
    )

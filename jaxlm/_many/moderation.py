"""`moderate`: each response's variance, shrunk toward those of the others."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import digamma, logsumexp, polygamma

from jaxlm._linalg.small import nonzero
from jaxlm._model.estimates import Estimates, Posterior
from jaxlm._model.result import Fit
from jaxlm._runtime import calls, control

# A variance counts as at least this share of the median, so that 0 has a logarithm.
_FLOOR = 1e-5
_NEWTON_STEPS = 8


def moderate(fit: Fit) -> Fit:
    """Empirical-Bayes variances for many responses (Smyth 2004), as limma's `eBayes`.

    The variances are taken to come from one scaled inverse chi-squared prior, which is
    fitted to the moments of their logarithms. Each is replaced by its posterior, and tests
    gain the prior's degrees of freedom. A response with no residual gets the prior.

    Args:
        fit: The prior is shared along its last batch axis: the responses, if it has them.

    Returns:
        The same fit, with `sigma`, errors, tests and intervals moderated. `rss`, `df_resid`
        and the likelihood are as they were; `t_test().df` has the tests' own.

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
    posterior = calls.run(_posterior, fit.coef.dtype, fit._estimates)
    return fit._with(fit._estimates._replace(posterior=posterior))


@jax.jit
def _posterior(fit: Estimates) -> Posterior:
    fit, failed = fit._replace(posterior=None).harmless()
    known = ~(failed | fit.saturated)
    if not known.size:
        return Posterior(fit.response.rss, fit.response.rss)
    df = fit.df_resid
    # Logarithms, as the variances themselves may be out of range.
    logs = jnp.where(fit.exact, -jnp.inf, 2 * jnp.log(nonzero(fit.sigma)))
    prior_df, prior_log = _prior(logs, df, known)
    own = jnp.where(known, df, 0)
    unit = lax.stop_gradient(jnp.maximum(jnp.where(known, logs, -jnp.inf), prior_log))
    share = own / nonzero(own + prior_df)
    variance = share * jnp.exp(jnp.where(known, logs, unit) - unit)
    variance += (1 - share) * jnp.exp(prior_log - unit)
    total = jnp.minimum(own + prior_df, own.sum(-1, keepdims=True))
    return Posterior(jnp.sqrt(variance) * jnp.exp(unit / 2), total)


def _prior(logs: Array, df: Array, known: Array) -> tuple[Array, Array]:
    """Its degrees of freedom, and the logarithm of its variance."""
    count = known.sum(-1, keepdims=True)
    size = jnp.maximum(count, 1).astype(logs.dtype)

    def mean(values: Array) -> Array:
        return jnp.where(known, values, 0).sum(-1, keepdims=True) / size

    ordered = jnp.sort(jnp.where(known, logs, jnp.inf), stable=False)
    middles = (jnp.take_along_axis(ordered, i, -1) for i in ((count - 1) // 2, count // 2))
    median = jnp.logaddexp(*(a.clip(-1e30, 1e30) for a in middles)) - math.log(2)
    # If most variances are 0, the others give the units.
    positive = known & (logs > -jnp.inf)
    typical = jnp.where(positive, logs, 0).sum(-1, keepdims=True)
    typical /= nonzero(positive.sum(-1, keepdims=True))
    floor = jnp.where(jnp.abs(median) < 1e29, median, typical) + math.log(_FLOOR)
    logs = jnp.maximum(logs, floor)

    unbiased = logs - digamma(df / 2) + jnp.log(df / 2)
    centre = mean(unbiased)
    excess = mean((unbiased - centre) ** 2) * size / nonzero(size - 1)
    excess -= mean(polygamma(1, df / 2))
    # With no more spread than chance gives, all share one variance.
    spread = excess > 0
    half = _inverse_trigamma(jnp.where(spread, excess, 1))
    pooled = logsumexp(jnp.where(known, logs, -1e30), -1, keepdims=True) - jnp.log(size)
    prior_df = jnp.where(count > 1, jnp.where(spread, 2 * half, jnp.inf), 0)
    return prior_df, jnp.where(spread, centre + digamma(half) - jnp.log(half), pooled)


def _inverse_trigamma(value: Array) -> Array:
    """Newton's method on the reciprocal, which is nearly straight."""

    def step(_: Array, x: Array) -> Array:
        trigamma = polygamma(1, x)
        return x + trigamma * (1 - trigamma / value) / polygamma(2, x)

    # Trigamma is about 1 / x**2 near 0, and 1 / x far from it.
    start = jnp.where(value > 1, lax.rsqrt(value), 0.5 + 1 / value)
    return control.fori_loop(0, _NEWTON_STEPS, step, start)

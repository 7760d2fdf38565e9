"""Marginal means, and their pairwise differences."""

import functools
import math
from typing import Any

import numpy as np
import scipy

from jaxlm._analysis import by_name, grids
from jaxlm._analysis.regression import Regression
from jaxlm._analysis.specification import column_names
from jaxlm._distributions import quantiles
from jaxlm._inputs import arguments, checks
from jaxlm._many.multiplicity import adjust_pvalues
from jaxlm._runtime import calls

_MOST_PAIRS = 1_000_000


def means(model: Regression, factor: Any, by: Any, level: float) -> Any:
    if model.sample.absorbed:
        raise ValueError(
            "`means` needs the errors of the absorbed effects, which are not computed. Use "
            "`compare`, in which they cancel, or write them as `factor(g)`."
        )
    names = [*column_names("by", by), *_read_factors(model, factor, by)]
    rows, offsets, labels = grids.marginal_rows(model.sample, names)
    test = by_name.test_rows(model, rows, offsets)
    return by_name.table(model, dict(zip(names, labels, strict=True)), test, level)


def compare(model: Regression, factor: Any, by: Any, adjust: Any, level: float) -> Any:
    if adjust is not None:
        checks.check_choice("adjust", adjust, ("tukey", "bonferroni", "holm"))
    log_alpha, by = arguments.read_level(level), column_names("by", by)
    rows, offsets, labels = grids.marginal_rows(
        model.sample, [*by, *_read_factors(model, factor, by)]
    )
    k = math.prod(len(set(a)) for a in labels[len(by) :])
    families = rows.shape[1] // k
    if families * math.comb(k, 2) > _MOST_PAIRS:
        raise ValueError(
            f"There are {families * math.comb(k, 2):,} pairs, past the limit of "
            f"{_MOST_PAIRS:,}. Use `means`, or `estimate` for the differences that matter."
        )
    earlier, later = (
        (a + k * np.arange(families)[:, None]).ravel() for a in np.triu_indices(k, 1)
    )
    test = by_name.test_rows(model, *(a[:, earlier] - a[:, later] for a in (rows, offsets)))
    cells = functools.reduce(lambda a, b: a + " " + b, labels[len(by) :])
    keys = {name: a[earlier] for name, a in zip(by, labels, strict=False)}
    keys = by_name.labelled(keys, {"contrast": cells[earlier] + " - " + cells[later]})
    if adjust is None:
        return by_name.table(model, keys, test, level)

    shape = test.pvalue.shape
    t, pvalue, df = (
        np.reshape(a, (*shape[:-1], families, -1))
        for a in (test.statistic, test.pvalue, test.df)
    )
    # Pairs that cannot be estimated do not count in their family.
    pairs = np.maximum((~np.isnan(pvalue)).sum(-1, keepdims=True), 1)
    df = np.maximum(df[..., :1], 1)
    if adjust == "tukey":
        pvalue, critical = _tukey(t, pvalue, pairs, df, level)
    else:
        pvalue = np.asarray(adjust_pvalues(pvalue, adjust, axis=-1))
        critical = calls.on_host(quantiles.critical_t, log_alpha - np.log(pairs), df)
    critical = np.broadcast_to(critical, t.shape).reshape(shape)
    return by_name.table(model, keys, test, level, pvalue.reshape(shape), critical)


def _tukey(t: Any, plain: Any, pairs: Any, df: Any, level: float) -> tuple[Any, Any]:
    """P-values and critical values from the studentized range."""
    count = np.ceil((1 + np.sqrt(1 + 8 * pairs)) / 2)
    t, count, each_df = np.broadcast_arrays(t, count, df)
    pvalue, due = np.array(plain), np.isfinite(t) & (count > 2)
    pvalue[due] = scipy.stats.studentized_range.sf(
        abs(t[due]) * 2**0.5, count[due], each_df[due]
    )
    # SciPy's error is absolute. Far in the tail, Bonferroni's bound is almost exact.
    bound = plain * count * (count - 1) / 2
    pvalue = np.where(bound < 1e-9, bound, np.clip(pvalue, plain, bound))
    return pvalue, np.vectorize(_range_quantile, [float])(
        level, count[..., :1], df
    ) / 2**0.5


@functools.lru_cache(1024)
def _range_quantile(level: float, count: float, df: float) -> float:
    # Those of one pair and of Bonferroni's bound enclose it, which shortens SciPy's search.
    tails = (1 - level) / np.array([2, count * (count - 1)])
    low, high = -scipy.special.stdtrit(df, tails) * 2**0.5
    if count == 2:
        return low
    chance = scipy.stats.studentized_range(count, df).cdf
    return scipy.optimize.brentq(lambda q: chance(q) - level, low, 1.01 * high, rtol=1e-11)


def _read_factors(model: Regression, factor: Any, by: Any) -> list[str]:
    """One column, a list of them, or a term such as `"a:b"`."""
    sample, names = model.sample, []
    for name in column_names("factor", factor):
        parts = sample.rows.design.terms.get(name, []) if name not in sample.columns else []
        names += [n for part in parts for n in sample.variables[part.variable].columns] or [
            name
        ]
    every = [*names, *column_names("by", by)]
    if not names or len(set(every)) < len(every):
        raise ValueError(
            f"The factors are {names}, and `by` is {by!r}. Name each column once."
        )
    return names

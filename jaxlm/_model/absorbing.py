"""Fits with fixed effects: the columns are fitted on the factors first."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlm._linalg import effects, engine, rank
from jaxlm._linalg.batches import over_batch
from jaxlm._linalg.effects import Factor
from jaxlm._linalg.segments import count_by
from jaxlm._linalg.small import finite, matvec, nonzero, replace
from jaxlm._linalg.solution import Solution
from jaxlm._linalg.triangle import Data
from jaxlm._model.estimates import Absorbed, sqrt
from jaxlm._runtime.namespace import namespace, stop_gradient


def solve(
    data: Data, drop: bool, factors: Sequence[Factor]
) -> tuple[Data, Solution, Absorbed]:
    """The data less their effects, and the fit of those. Singletons get weight 0."""
    xp, batch, (n, p) = namespace(data, factors), data.batch, data.X.shape[-2:]
    weights = data.row_weights(drop)
    weights = xp.ones(n, data.X.dtype) if weights is None else weights[..., 0]
    values = xp.concatenate(data.broadcast()[:2], -1)
    one = functools.partial(_remove_effects, factors, np.arange(values.shape[-1]) < p)
    if math.prod(weights.shape[:-1]) == 1:
        # With the same weights, all the datasets are columns of one problem.
        columns = xp.moveaxis(values, -2, 0)
        left, weights, df, *facts = one(
            columns.reshape(n, math.prod(columns.shape[1:])), weights.reshape(n)
        )
        left = xp.moveaxis(left.reshape(columns.shape), 0, -2)
        noise, spread = (a.reshape(columns.shape[1:]) for a in facts)
    else:
        left, weights, df, noise, spread = over_batch(one, (values, weights), (2, 1))
    data = Data(
        left[..., :p], left[..., p:], xp.broadcast_to(weights[..., None], (*batch, n, 1))
    )
    plain = xp is np and (weights == 1).all()
    solution = engine.solve(
        data._replace(weights=None) if plain else data, noise=noise, intercept=False
    )
    total = (spread[..., p:] / solution[1].scale) ** 2
    return data, solution, Absorbed(xp.broadcast_to(df[..., None], total.shape), total)


def unnested(factors: Sequence[Factor], clusters: Sequence[Any], present: Any) -> Any:
    """The parameters that the effects add to a cluster's correction, as fixest counts."""
    xp, count = namespace(factors, clusters, present), 1
    for codes, levels in factors:
        rows, nested = count_by(codes, levels, present), False
        for labels in clusters:
            nested = nested | _is_nested(codes, levels, labels, present)
        count = count + xp.where(nested, 0, (rows > 0).sum(-1) - 1)
    return count


def _is_nested(codes: Any, levels: int, labels: Any, present: Any) -> Any:
    """Whether the present rows of each level lie in one cluster."""

    def one(labels: Any, present: Any) -> Any:
        xp = namespace(codes, labels, present)
        places = xp.where(present, codes, levels)
        example = xp.zeros(levels + 1, labels.dtype)
        if xp is np:
            example[places] = labels
        else:
            example = example.at[places].set(labels)
        return ((example[places] == labels) | ~present).all()

    return over_batch(one, (labels, present), (1, 1))


def _remove_effects(
    factors: Sequence[Factor], in_design: Any, values: Any, given: Any
) -> tuple[Any, ...]:
    """For one set of weights. `in_design` tells the columns of a dataset apart.

    Returns:
        The columns less their effects; the weights; the effects' degrees of freedom; and
        for each column, its error, and its norm about its mean.
    """
    xp, dtype = namespace(factors, values, given), values.dtype
    usable = (given >= 0) & (given < np.inf)
    present = effects.without_singletons(factors, usable & (given > 0))
    weights = xp.where(present, given, 0)
    T = engine.reduce(Data(values[:, :0], values, weights[:, None]))
    failed, mean = xp.isnan(T.offset), finite(T.offset)
    # Powers of two bring the columns and the weights near 1, so that no square overflows.
    inverse, unit = rank.unit_scale(xp, dtype, xp.maximum(T.spread, abs(mean) * 2.0**-60))
    lighter = rank.unit_scale(xp, dtype, T.root_weight)[0]
    grade = xp.where(np.resize(in_design, len(mean)), T.grade, rank.FULL)
    sizes = rank.sizes(xp, dtype, mean * inverse, T.spread * inverse, unit, grade, True)

    # On NumPy, float32 data are worked on in float64.
    precise = np.dtype(np.float64) if xp is np else dtype
    left = (values.astype(precise, copy=False) - mean) * inverse
    left = replace(failed, 0, replace(~present[:, None], 0, left))
    scaled = (weights * lighter * lighter).astype(precise, copy=False)
    share = scaled / nonzero(scaled.sum())
    variance = matvec((left * left).T, share) - matvec(left.T, share) ** 2
    for factor, own in zip(factors, effects.solve(factors, scaled, left), strict=True):
        left = left - own.take(factor.codes, 0)

    noise = effects.accuracy(precise, len(factors)) * sizes.spread + sizes.noise
    spanned = stop_gradient(matvec((left * left).T, share)) <= noise * noise
    left, noise = replace(failed, np.nan, replace(spanned, 0, left)) * unit, noise * unit
    norm = sqrt(variance * scaled.sum()) * unit / lighter
    weights = xp.where(usable, weights, np.nan)
    left, weights, noise, norm = (
        a.astype(dtype, copy=False) for a in (left, weights, noise, norm)
    )
    return left, weights, _degrees_of_freedom(factors, present), noise, norm


def _degrees_of_freedom(factors: Sequence[Factor], present: Any) -> Any:
    """Exact for one or two factors. Each further one costs its levels less one."""
    xp = namespace(factors, present)
    used = [count_by(*factor, present) > 0 for factor in factors]
    df = sum(a.sum() for a in used) - max(len(used) - 2, 0)
    if len(factors) > 1:
        sets = effects.connected_sets(factors[0], factors[1], present)
        df = df - (count_by(sets, len(sets), xp.concatenate(used[:2])) > 0).sum()
    return xp.asarray(xp.maximum(df, 0), np.int32)

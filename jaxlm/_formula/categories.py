"""The functions of a formula that make factors, and choose their contrasts."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import numpy as np
from formulaic.transforms import contrasts as schemes

from jaxlm._formula import values
from jaxlm._formula.limits import MOST_COLUMNS, check_size, read_count
from jaxlm._formula.values import Factor, as_factor, as_numbers


def labels_of(value: Any) -> list[str]:
    return list(as_factor(value).labels)


def factor(
    x: Factor, levels: Any = None, labels: Any = None, *, ordered: bool | None = None
) -> Factor:
    if levels is not None:
        x = dataclasses.replace(x.recode(labels_of(levels)), unseen=frozenset())
    if labels is not None:
        x.check_seen()
        x, names = x.recode([a for a in x.levels if a not in x.unseen]), labels_of(labels)
        if len(names) != len(x.levels):
            raise ValueError(f"there are {len(x.levels)} levels. Give each one label")
        x = values.coded(x.codes, names, x.kind)
    ordered = x.kind == "ordered" if ordered is None else ordered
    return dataclasses.replace(x, kind="ordered" if ordered else "category")


def relevel(x: Factor, ref: Any) -> Factor:
    return factor(x.first([_level(x, ref)]), ordered=False)


def with_contrasts(
    x: Factor, contrasts: Any = None, *, levels: Any = None, base: Any = None
) -> Factor:
    x = factor(x, levels)
    scheme = contrasts() if callable(contrasts) else contrasts
    if base is not None:
        scheme = treatment(base=base)
    if not isinstance(scheme, schemes.Contrasts | None):
        raise TypeError(
            "use `contr.treatment`, `contr.sum`, `contr.helmert` or `contr.poly`"
        )
    if isinstance(scheme, schemes.TreatmentContrasts):
        scheme = type(scheme)(_level(x, scheme.base) if scheme.base else None)
    return dataclasses.replace(x, contrasts=scheme)


class NumberedTreatment(schemes.TreatmentContrasts):
    """Given to `C`, R's `contr.treatment` names its columns by the levels' positions."""


def treatment(n: Any = None, base: Any = None) -> schemes.TreatmentContrasts:
    """R's number of levels is not needed. Text in its place is formulaic's `base`."""
    base = n if isinstance(n, str) else base
    return (
        schemes.TreatmentContrasts(base)
        if isinstance(base, str)
        else NumberedTreatment(base)
    )


def patsy_treatment(reference: Any = None) -> schemes.TreatmentContrasts:
    return schemes.TreatmentContrasts(
        None if reference is None else values.label(reference)
    )


def scheme(kind: type, n: Any = None) -> schemes.Contrasts:
    return kind()


def cut(
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    *,
    ordered_result: bool = False,
    _state: dict[str, Any],
) -> Factor:
    """A single number of `breaks` asks for that many intervals of equal width."""
    x, edges = as_numbers(x), np.sort(np.atleast_1d(as_numbers(breaks)))
    if len(edges) == 1:
        count = read_count("breaks", edges[0], 2)
        check_size(0, count, "Lower `breaks`.")
        low, high = _state["range"] = _state.get("range") or (np.nanmin(x), np.nanmax(x))
        edges = np.linspace(low, high, count + 1)
        edges[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    if not (np.diff(edges) > 0).all():
        raise ValueError(f"the breaks {edges.tolist()} repeat. Make them distinct")
    codes = np.searchsorted(edges, x, "left" if right else "right") - 1
    words = next(
        words
        for digits in range(3, 18)
        if len(set(words := [f"{e:.{digits}g}".replace("inf", "Inf") for e in edges]))
        == len(edges)
    )
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in itertools.pairwise(words)]
    if include_lowest:
        end = 0 if right else len(names) - 1
        codes[x == edges[0 if right else -1]], names[end] = end, f"[{names[end][1:-1]}]"
    result = Factor(np.where(codes < len(names), codes, -1), tuple(names))
    return factor(result, labels=labels, ordered=ordered_result)


def interaction(*parts: Any, sep: str = ".", drop: bool = False) -> Factor:
    """The first factor runs fastest. Levels without rows are dropped in any case."""
    factors = list(map(as_factor, parts))
    sizes = [len(f.levels) for f in factors]
    if math.prod(sizes) > 100 * MOST_COLUMNS:
        raise ValueError(f"it is too large, with {math.prod(sizes):,} levels. Merge some")
    codes = np.ravel_multi_index([f.codes for f in factors], sizes, "clip", "F")
    missing = functools.reduce(np.logical_or, map(values.is_missing, factors))
    names = (
        sep.join(c[::-1]) for c in itertools.product(*(f.levels for f in factors[::-1]))
    )
    return values.coded(np.where(missing, -1, codes), names, "category")


def _level(x: Factor, which: Any) -> str:
    """A number is a position, as in R; text is a level."""
    if isinstance(which, str):
        x.check_has([which])
        return which
    if which not in range(1, len(x.levels) + 1):
        raise ValueError(
            f"{which} is a position, but there are {len(x.levels)} levels. To name a "
            f'level, quote it: "{values.label(which)}"'
        )
    return x.levels[int(which) - 1]

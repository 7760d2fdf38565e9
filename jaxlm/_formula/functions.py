"""The functions and operators that a formula knows, with R's meaning."""

import ast
import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import contrasts as schemes

from jaxlm._formula import bases, values
from jaxlm._formula.limits import MOST_COLUMNS
from jaxlm._formula.values import Factor, Matrix, as_factor, as_numbers, is_missing

Function = Callable[..., Any]


def _numeric(function: Function) -> Function:
    return lambda *args, **named: function(
        *map(as_numbers, args), **{k: as_numbers(a) for k, a in named.items()}
    )


def _summary(function: Function) -> Function:
    """Missing values are always left out: R's `NA` would leave no rows to fit."""

    def summarise(x: Any, *args: Any, na_rm: bool = True, **named: Any) -> Any:
        return function(as_numbers(x)[~is_missing(x)], *args, **named)

    return summarise


def _labels(value: Any) -> list[str]:
    return list(np.atleast_1d(as_factor(value).labels))


def _check_levels(x: Factor, wanted: list[str]) -> None:
    for level in set(wanted) - set(x.levels):
        raise ValueError(f"{level!r} is not a level. Use one of {list(x.levels[:12])}")


def factor(
    x: Factor, levels: Any = None, labels: Any = None, *, ordered: bool | None = None
) -> Factor:
    x = x if levels is None else x.recode(_labels(levels))
    if labels is not None:
        names = _labels(labels)
        if len(names) > len(x.levels) or (
            levels is not None and len(names) < len(x.levels)
        ):
            raise ValueError(f"{len(names)} labels do not suit {len(x.levels)} levels")
        x = values.coded(x.codes, [*names, *x.levels[len(names) :]], x.kind)
    ordered = x.kind == "ordered" if ordered is None else ordered
    return dataclasses.replace(x, kind="ordered" if ordered else "category")


def relevel(x: Factor, ref: Any) -> Factor:
    """A number is a position, as in R; text is a level."""
    if not isinstance(ref, str):
        if ref not in range(1, len(x.levels) + 1):
            raise ValueError(
                f"`ref` is position {ref}, but there are {len(x.levels)} levels. To name a "
                f'level, quote it: "{values.label(ref)}"'
            )
        ref = x.levels[int(ref) - 1]
    _check_levels(x, [ref])
    return factor(x.first([ref]), ordered=False)


def with_contrasts(x: Factor, contrasts: Any = None, *, levels: Any = None) -> Factor:
    contrasts = contrasts() if isinstance(contrasts, type) else contrasts
    if not isinstance(contrasts, schemes.Contrasts | None):
        raise TypeError(
            "the contrasts must be `contr.treatment`, `.sum`, `.helmert` or `.poly`"
        )
    return dataclasses.replace(factor(x, levels), contrasts=contrasts)


class Treatment(schemes.TreatmentContrasts):
    """Takes patsy's spelling too."""

    def __init__(self, base: Any = None, *, reference: Any = None) -> None:
        chosen = reference if base is None else base
        self.base = None if chosen is None else values.label(chosen)


def combine(*items: Any) -> Any:
    if any(isinstance(a, str) or getattr(a, "kind", "logical") != "logical" for a in items):
        return values.wrap([level for a in items for level in _labels(a)])
    return np.concatenate([[], *(np.atleast_1d(as_numbers(a)) for a in items)])


def cbind(columns: list[tuple[str, Any]]) -> Matrix:
    parts = [
        a if isinstance(a, Matrix) else Matrix(as_numbers(a), (n,)) for n, a in columns
    ]
    names = tuple(name for part in parts for name in part.suffixes)
    return Matrix(np.column_stack([part.values for part in parts]), names)


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    test = as_numbers(test)
    kinds = {"text" if isinstance(a, str) else getattr(a, "kind", "") for a in (yes, no)}
    if kinds <= {"", "logical"}:
        chosen = np.where(
            np.isnan(test), np.nan, np.where(test, *map(as_numbers, (yes, no)))
        )
        return chosen if "" in kinds else Factor.logical(chosen == 1, np.isnan(chosen))
    options = (as_factor(a).labels for a in (yes, no))
    return np.where(np.isnan(test), np.array(None), np.where(test, *options))


def as_numeric(x: Any) -> np.ndarray:
    """Text is parsed; a factor gives the positions of its levels, as in R."""
    if not isinstance(x, Factor) or x.kind == "logical":
        return as_numbers(x)
    parsed = pd.to_numeric(np.array(x.levels, object), errors="coerce")
    return np.append(parsed if x.kind == "text" else np.arange(len(x.levels)) + 1, np.nan)[
        x.codes
    ]


def as_date(x: Any) -> Any:
    if isinstance(x, str):
        return pd.to_datetime(x, format="ISO8601")
    return (
        pd.to_datetime(x.labels, format="ISO8601") if isinstance(x, Factor) else np.floor(x)
    )


def _range(first: Any, last: Any) -> np.ndarray:
    if np.ndim(first) or np.ndim(last) or abs(last - first) > MOST_COLUMNS:
        raise ValueError(
            "inside a call, `a:b` is a short range. For a product, write `a * b`"
        )
    step = 1 if last >= first else -1
    return first + step * np.arange(abs(last - first) // 1 + 1)


def _compare(test: Function, a: Any, b: Any) -> Factor:
    if not isinstance(a, Factor) and isinstance(b, Factor):
        return _compare(lambda u, v: test(v, u), b, a)
    if not isinstance(a, Factor) or (a.kind == "logical" and not isinstance(b, str)):
        a, b = as_numbers(a), as_numbers(b)
        return Factor.logical(test(a, b), np.isnan(a) | np.isnan(b))
    other = as_factor(b)
    if test(0, 1) != test(1, 0):
        if a.kind == "ordered":
            _check_levels(a, other.used())
        elif a.kind == "text" and not a.holds_numbers and isinstance(b, str | Factor):
            a = a.recode(sorted({*a.levels, *other.levels}))
        else:
            as_numbers(a)
    other = other.first(a.levels)
    return Factor.logical(test(a.codes, other.codes), is_missing(a) | is_missing(other))


def _member(a: Any, b: Any) -> Factor:
    """Missing stays missing, where R would count it among the others."""
    return Factor.logical(
        np.isin(as_factor(a).labels.astype(str), _labels(b)), is_missing(a)
    )


def _either(a: Any, b: Any) -> Factor:
    a, b = as_numbers(a), as_numbers(b)
    true = (np.abs(a) > 0) | (np.abs(b) > 0)
    return Factor.logical(true, ~true & (np.isnan(a) | np.isnan(b)))


def _not(a: Any) -> Factor:
    return _compare(operator.eq, as_numbers(a), 0)


OPERATORS: dict[type, Function] = {
    ast.Add: _numeric(np.add),
    ast.Sub: _numeric(np.subtract),
    ast.Mult: _numeric(np.multiply),
    ast.Div: _numeric(np.divide),
    ast.Pow: _numeric(operator.pow),
    ast.Mod: _numeric(np.mod),
    ast.FloorDiv: _numeric(np.floor_divide),
    ast.MatMult: _numeric(_range),
    ast.USub: _numeric(np.negative),
    ast.UAdd: as_numbers,
    ast.Eq: functools.partial(_compare, operator.eq),
    ast.NotEq: functools.partial(_compare, operator.ne),
    ast.Lt: functools.partial(_compare, operator.lt),
    ast.LtE: functools.partial(_compare, operator.le),
    ast.Gt: functools.partial(_compare, operator.gt),
    ast.GtE: functools.partial(_compare, operator.ge),
    ast.In: _member,
    ast.Not: _not,
    ast.Or: _either,
    ast.And: lambda a, b: _not(_either(_not(a), _not(b))),
}

CONSTANTS = {
    **dict.fromkeys(["TRUE", "T", "True"], True),
    **dict.fromkeys(["FALSE", "F", "False"], False),
    **dict.fromkeys(["NULL", "None"]),
    **{"NA": np.nan, "NaN": np.nan, "Inf": np.inf, "pi": np.pi, "np": np},
    **dict.fromkeys(["contr.treatment", "Treatment"], Treatment),
    **dict.fromkeys(["contr.sum", "Sum", "sum"], schemes.SumContrasts),
    **dict.fromkeys(["contr.helmert", "Helmert", "helmert"], schemes.HelmertContrasts),
    **dict.fromkeys(["contr.poly", "Poly", "poly"], schemes.PolyContrasts),
}

# Their first argument arrives as a factor.
OF_FACTORS: dict[str, Function] = {
    **dict.fromkeys(["factor", "as.factor"], factor),
    **dict.fromkeys(["ordered", "as.ordered"], functools.partial(factor, ordered=True)),
    "as.character": lambda x: factor(x.recode(sorted(x.levels)), ordered=False),
    "relevel": relevel,
    "C": with_contrasts,
}

LEARNERS: dict[str, Function] = {
    name: getattr(bases, name) for name in ("scale", "center", "poly", "bs", "ns")
}

SUMMARIES: dict[str, Function] = {
    **{n: _summary(getattr(np, n)) for n in ("mean", "median", "min", "max", "sum")},
    **dict.fromkeys(["sd", "std"], _summary(functools.partial(np.std, ddof=1))),
    "var": _summary(functools.partial(np.var, ddof=1)),
    "range": _summary(lambda x: [x.min(), x.max()]),
    "quantile": _summary(lambda x, probs: np.quantile(x, probs)),
    **{
        f"np.{n}": _summary(getattr(np, n))
        for n in (
            "mean",
            "median",
            "min",
            "max",
            "sum",
            "std",
            "var",
            "quantile",
            "percentile",
        )
    },
}

FUNCTIONS: dict[str, Function] = {
    **{
        n: _numeric(getattr(np, n))
        for n in (
            "log2",
            "log10",
            "log1p",
            "exp",
            "expm1",
            "sqrt",
            "abs",
            "sign",
            "floor",
            "trunc",
            "sin",
            "cos",
            "tan",
            "tanh",
            "asin",
            "acos",
            "atan",
        )
    },
    "log": _numeric(lambda x, base=None: np.log(x) / (1 if base is None else np.log(base))),
    "ceiling": _numeric(np.ceil),
    "round": _numeric(lambda x, digits=0: np.round(x, int(digits))),
    "pmin": _numeric(lambda *x: functools.reduce(np.minimum, x)),
    "pmax": _numeric(lambda *x: functools.reduce(np.maximum, x)),
    **dict.fromkeys(["ifelse", "np.where"], ifelse),
    **dict.fromkeys(["as.numeric", "as.double"], as_numeric),
    "as.integer": lambda x: np.trunc(as_numeric(x)),
    "as.Date": as_date,
    "is.na": lambda x: Factor.logical(is_missing(x)),
    "I": lambda x: x,
    "offset": as_numbers,
    "c": combine,
    **OF_FACTORS,
    **LEARNERS,
    **SUMMARIES,
}

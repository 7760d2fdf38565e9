"""The names that a formula knows, with R's meaning."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import contrasts as schemes

from jaxlm._formula import bases, categories, values
from jaxlm._formula.operators import Function, negate, numeric, sequence
from jaxlm._formula.values import Factor, Matrix, as_factor, as_numbers, is_missing
from jaxlm._inputs.columns import Column


def _of_one(function: Function) -> Function:
    """A second argument would be NumPy's `out`."""
    return lambda x: function(as_numbers(x))


def _summary(function: Function) -> Function:
    """Missing values are always left out: R's `NA` would leave no rows to fit."""

    def summarise(x: Any, *args: Any, na_rm: bool = True, **named: Any) -> Any:
        return function(as_numbers(x)[~is_missing(x)], *args, **named)

    return summarise


def _of_all(function: Function) -> Function:
    return lambda *x, na_rm=True: _summary(function)(combine(*x))


def _parallel(strict: np.ufunc, lenient: np.ufunc) -> Function:
    return numeric(
        lambda *x, na_rm=False: functools.reduce(lenient if na_rm else strict, x)
    )


def combine(*items: Any) -> Any:
    if any(isinstance(a, str) or getattr(a, "kind", "logical") != "logical" for a in items):
        return values.wrap([level for a in items for level in categories.labels_of(a)])
    if items and all(type(a) is int and abs(a) < 2**63 for a in items):
        return np.array(items)
    return np.concatenate([[], *(np.atleast_1d(as_numbers(a)) for a in items)])


def cbind(columns: list[tuple[str, Any]]) -> Matrix:
    parts = [
        a if isinstance(a, Matrix) else Matrix(as_numbers(a), (n,)) for n, a in columns
    ]
    names = tuple(name for part in parts for name in part.suffixes)
    return Matrix(np.column_stack([part.values for part in parts]), names)


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    test = as_numbers(test)
    kinds = {"text" if isinstance(a, str) else getattr(a, "kind", "") for a in (yes, no)}
    if kinds <= {"", "logical"}:
        chosen = np.where(
            np.isnan(test), np.nan, np.where(test, *map(as_numbers, (yes, no)))
        )
        logical = all(isinstance(a, bool | Factor) for a in (yes, no))
        return Factor.logical(chosen == 1, np.isnan(chosen)) if logical else chosen
    options = (as_factor(a).labels for a in (yes, no))
    return np.where(np.isnan(test), np.array(None), np.where(test, *options))


def _as_numeric(x: Any) -> np.ndarray:
    """Text is parsed; a factor gives the positions of its levels, as in R."""
    if not isinstance(x, Factor) or x.kind == "logical":
        return as_numbers(x)
    if x.kind == "text":
        numbers: Any = pd.to_numeric(np.array(x.levels, object), errors="coerce")
        used = set(x.used())
        for level, number in zip(x.levels, numbers, strict=True):
            if np.isnan(number) and level in used and any(map(str.isdigit, level)):
                raise ValueError(
                    f"{level!r} is no plain number. Remove separators, units and signs "
                    "such as % from the column first"
                )
    else:
        x.check_seen()
        numbers = np.arange(len(x.levels)) + 1
    return np.append(numbers, np.float64(np.nan))[x.codes]


def _as_date(x: Any) -> Any:
    """The day that the local calendar shows."""
    if isinstance(x, str | Factor):
        factor = as_factor(x)
        factor = factor.recode(factor.used())
        days = np.array(
            [pd.to_datetime(text[:10], format="ISO8601").date() for text in factor.levels]
            + [None],
            "M8[D]",
        )
        return days[factor.codes[0] if isinstance(x, str) else factor.codes]
    column = getattr(x, "column", None)
    if column is None or column.zone is None:
        return np.floor(as_numbers(x))
    return (
        _as_date(values.categorise(column))
        if column.values.dtype == object
        else _local_days(column)
    )


def _local_days(column: Column) -> np.ndarray:
    levels, codes = column.levels()
    local = pd.DatetimeIndex(levels, tz="UTC").tz_convert(column.zone).tz_localize(None)
    return np.append(local.to_numpy().astype("M8[D]"), np.datetime64("NaT", "D"))[codes]


@numeric
def _round(x: Any, digits: Any = 0) -> np.ndarray:
    """To the nearer float, as R does: 0.15 is a little under, so it gives 0.1."""
    power = 10.0 ** int(digits)
    below = np.floor(x * power)
    down, up = below / power, np.ceil(x * power) / power
    return np.where(
        (x - down < up - x) | ((x - down == up - x) & (below % 2 == 0)), down, up
    )


_SCHEMES = {
    "sum": schemes.SumContrasts,
    "helmert": schemes.HelmertContrasts,
    "poly": schemes.PolyContrasts,
}
_ELEMENTWISE = (
    "log2 log10 log1p exp expm1 sqrt abs sign floor trunc sin cos tan tanh asin acos atan"
)
_NUMPY_SUMMARIES = "mean median min max sum std var quantile percentile"

CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(["TRUE", "T", "True"], True),
    **dict.fromkeys(["FALSE", "F", "False"], False),
    **dict.fromkeys(["NULL", "None"]),
    **{"NA": np.nan, "NaN": np.nan, "Inf": np.inf, "pi": np.pi, "np": np},
    "contr.treatment": categories.treatment,
    "Treatment": categories.patsy_treatment,
    **{
        spelling: functools.partial(categories.scheme, kind)
        for name, kind in _SCHEMES.items()
        for spelling in (f"contr.{name}", name.title())
    },
}

# Their first argument arrives as a factor; for the first group, without its unused levels.
REFACTORS: dict[str, Function] = {
    **dict.fromkeys(["factor", "droplevels"], categories.factor),
    "ordered": functools.partial(categories.factor, ordered=True),
}
OF_FACTORS: dict[str, Function] = {
    **REFACTORS,
    "as.factor": lambda x: categories.factor(x),
    "as.ordered": lambda x: categories.factor(x, ordered=True),
    "as.character": lambda x: dataclasses.replace(x.recode(sorted(x.levels)), kind="text"),
    "relevel": categories.relevel,
    "C": categories.with_contrasts,
}

LEARNERS: dict[str, Function] = {
    **{name: getattr(bases, name) for name in ("scale", "center", "poly", "bs", "ns")},
    "cut": categories.cut,
}

SUMMARIES: dict[str, Function] = {
    **{name: _of_all(getattr(np, name)) for name in ("min", "max", "sum")},
    "range": _of_all(lambda x: [x.min(), x.max()]),
    "mean": _summary(_of_one(np.mean)),
    "median": _summary(_of_one(np.median)),
    **dict.fromkeys(["sd", "std"], _summary(lambda x: x.std(ddof=1))),
    "var": _summary(lambda x: x.var(ddof=1)),
    "quantile": _summary(lambda x, probs=(0, 0.25, 0.5, 0.75, 1): np.quantile(x, probs)),
    **{f"np.{name}": _summary(getattr(np, name)) for name in _NUMPY_SUMMARIES.split()},
}

# Text without a digit becomes a missing value in these.
TO_NUMBERS: dict[str, Function] = {
    **dict.fromkeys(["as.numeric", "as.double"], _as_numeric),
    "as.integer": lambda x: np.trunc(_as_numeric(x)),
}

FUNCTIONS: dict[str, Function] = {
    **{name: _of_one(getattr(np, name)) for name in _ELEMENTWISE.split()},
    "log": numeric(lambda x, base=None: np.log(x) / (1 if base is None else np.log(base))),
    "ceiling": _of_one(np.ceil),
    "round": _round,
    "pmin": _parallel(np.minimum, np.fmin),
    "pmax": _parallel(np.maximum, np.fmax),
    **dict.fromkeys(["ifelse", "np.where"], _ifelse),
    **TO_NUMBERS,
    "as.logical": lambda x: negate(negate(x)),
    "as.Date": _as_date,
    "is.na": lambda x: Factor.logical(is_missing(x)),
    "interaction": categories.interaction,
    "I": lambda x: x,
    "offset": as_numbers,
    "c": combine,
    "seq": sequence,
    **OF_FACTORS,
    **LEARNERS,
    **SUMMARIES,
}

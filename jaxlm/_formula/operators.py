"""The operators inside a formula's calls, with R's rules for missing values."""

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxlm._formula import values
from jaxlm._formula.categories import labels_of
from jaxlm._formula.limits import MOST_COLUMNS
from jaxlm._formula.values import Factor, as_factor, as_numbers, is_missing
from jaxlm._inputs.columns import MIXED_ZONES

type Function = Callable[..., Any]


def numeric(function: Function) -> Function:
    @functools.wraps(function)
    def on_numbers(*args: Any, **named: Any) -> Any:
        return function(
            *map(as_numbers, args), **{k: as_numbers(a) for k, a in named.items()}
        )

    return on_numbers


@numeric
def sequence(
    first: Any, last: Any, by: Any = None, *, length_out: Any = None
) -> np.ndarray:
    if np.ndim(first) or np.ndim(last):
        raise ValueError("inside a call, `a:b` is a range. For a product, write `a * b`")
    if length_out is not None:
        by = (last - first) / max(length_out - 1, 1)
    step = (1 if last >= first else -1) if by is None else by
    if not 0 <= (steps := (last - first) / step) <= MOST_COLUMNS:
        raise ValueError(f"a sequence must have from 1 to {MOST_COLUMNS:,} values")
    return first + step * np.arange(int(steps + 1e-10) + 1)


def _compare(test: Function, a: Any, b: Any) -> Factor:
    if isinstance(a, str | int) or (isinstance(b, Factor) and not isinstance(a, Factor)):
        a, b = as_factor(b) if isinstance(b, str) else b, a
        test = functools.partial(_swapped, test)
    if not isinstance(a, Factor) or (a.kind == "logical" and not isinstance(b, str)):
        zone = getattr(getattr(a, "column", None), "zone", None)
        b = _parse(b, zone) if isinstance(b, str) else b
        missing = np.isnan(as_numbers(a)) | np.isnan(as_numbers(b))
        whole = _integers(a), _integers(b)
        exact = whole[0] is not None and whole[1] is not None
        return Factor.logical(
            test(*whole) if exact else test(as_numbers(a), as_numbers(b)), missing
        )
    other = as_factor(b)
    if test(0, 1) != test(1, 0):
        if a.kind == "ordered":
            a.check_seen()
            a.check_has(other.used())
        elif a.kind == "text" and not a.holds_numbers and isinstance(b, str | Factor):
            a = a.recode(sorted({*a.levels, *other.levels}))
        else:
            as_numbers(a)
    other = other.first(a.levels)
    return Factor.logical(test(a.codes, other.codes), is_missing(a) | is_missing(other))


def _swapped(test: Function, a: Any, b: Any) -> Any:
    return test(b, a)


def _integers(value: Any) -> Any:
    """A whole number, or a column of them, with all its digits; or else `None`."""
    column = getattr(value, "column", None)
    if column is not None and column.codes is None and column.values.dtype.kind in "iu":
        return column.values
    return value if isinstance(value, int) else None


def _parse(text: str, zone: Any) -> float:
    """Text that is compared with numbers is a number, or else a date in their `zone`."""
    number: Any = pd.to_numeric(text, errors="coerce")
    if not np.isnan(number):
        return number
    stamp = pd.to_datetime(text, format="ISO8601")
    if zone == MIXED_ZONES and stamp.tz is None:
        raise ValueError(
            f"the dates have several time zones. Give {text!r} one, as in 'T00:00Z'"
        )
    return values.wrap(stamp if stamp.tz else stamp.tz_localize(zone))


def _member(a: Any, b: Any) -> Factor:
    """Missing stays missing, where R would count it among the others."""
    kinds = [
        getattr(side, "kind", "text" if isinstance(side, str) else "logical")
        for side in (a, b)
    ]
    if kinds == ["logical"] * 2:
        a, b = (
            as_numbers(side) if isinstance(side, Factor | bool) else side for side in (a, b)
        )
    a = as_factor(a)
    return Factor.logical(
        a.recode(list(dict.fromkeys(labels_of(b)))).codes >= 0, is_missing(a)
    )


@numeric
def _either(a: Any, b: Any) -> Factor:
    true = (np.abs(a) > 0) | (np.abs(b) > 0)
    return Factor.logical(true, ~true & (np.isnan(a) | np.isnan(b)))


@numeric
def negate(a: Any) -> Factor:
    return Factor.logical(a == 0, np.isnan(a))


OPERATORS: dict[type, Function] = {
    ast.Add: numeric(operator.add),
    ast.Sub: numeric(operator.sub),
    ast.Mult: numeric(operator.mul),
    ast.Div: numeric(operator.truediv),
    ast.Pow: numeric(operator.pow),
    ast.Mod: numeric(operator.mod),
    ast.FloorDiv: numeric(operator.floordiv),
    ast.MatMult: sequence,
    ast.USub: numeric(operator.neg),
    ast.UAdd: as_numbers,
    ast.Eq: functools.partial(_compare, operator.eq),
    ast.NotEq: functools.partial(_compare, operator.ne),
    ast.Lt: functools.partial(_compare, operator.lt),
    ast.LtE: functools.partial(_compare, operator.le),
    ast.Gt: functools.partial(_compare, operator.gt),
    ast.GtE: functools.partial(_compare, operator.ge),
    ast.In: _member,
    ast.Not: negate,
    ast.Or: _either,
    ast.And: lambda a, b: negate(_either(negate(a), negate(b))),
}

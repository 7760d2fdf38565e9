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
    if isinstance(a, str) or (isinstance(b, Factor) and not isinstance(a, Factor)):
        a, b = as_factor(b) if isinstance(b, str) else b, a
        test = functools.partial(_swapped, test)
    if not isinstance(a, Factor) or (a.kind == "logical" and not isinstance(b, str)):
        a, b = as_numbers(a), _parse(b) if isinstance(b, str) else as_numbers(b)
        return Factor.logical(test(a, b), np.isnan(a) | np.isnan(b))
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


def _parse(text: str) -> float:
    """Text that is compared with numbers is a number, or else a date."""
    number: Any = pd.to_numeric(text, errors="coerce")
    return (
        values.wrap(pd.to_datetime(text, format="ISO8601")) if np.isnan(number) else number
    )


def _member(a: Any, b: Any) -> Factor:
    """Missing stays missing, where R would count it among the others."""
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

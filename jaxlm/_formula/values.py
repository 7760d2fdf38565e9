"""What a formula computes with: float64 arrays with NaN where missing, and factors."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxlm._display import numbers
from jaxlm._inputs.columns import LARGEST_EXACT, Column, sort_levels
from jaxlm._inputs.labels import local_times
from jaxlm._inputs.libraries import read_column

_NUMBER = re.compile(
    r"\s*[-+]?[$€£]?\s*(\d[\d,]*\.?\d*|\.\d+|inf)(e[-+]?\d+)?\s*%?\s*", re.I
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:.*)?")
_PLACEHOLDERS = {
    "",
    *["na", "n/a", "#n/a", "nan", "null", "none", "missing", "?", ".", "-", "--"],
}


@dataclasses.dataclass(frozen=True, eq=False)
class Factor:
    """Categories.

    Attributes:
        codes: Each row's place among the levels; -1 where missing.
        levels: As R would print them. Rows of another frame are matched by these.
        kind: Text has not yet been declared to be categories. Logicals also count as 0, 1.
        contrasts: One of formulaic's, if not the default.
        unseen: For new rows, the levels that the fitted frame lacked.
    """

    codes: np.ndarray
    levels: tuple[str, ...]
    kind: Literal["text", "category", "ordered", "logical"] = "category"
    contrasts: Any = None
    unseen: frozenset[str] = frozenset()

    @classmethod
    def logical(cls, true: Any, missing: Any = False) -> "Factor":
        return cls(
            np.where(missing, -1, true).astype(np.int8), ("FALSE", "TRUE"), "logical"
        )

    @property
    def labels(self) -> np.ndarray:
        return np.array([*self.levels, None], object)[self.codes]

    def recode(self, levels: Sequence[str]) -> "Factor":
        """With these levels; rows of any other become missing."""
        if tuple(levels) == self.levels:
            return self
        places = {level: i for i, level in enumerate(levels)}
        lookup = np.array([*(places.get(level, -1) for level in self.levels), -1], np.int32)
        return dataclasses.replace(self, codes=lookup[self.codes], levels=tuple(levels))

    def take(self, rows: np.ndarray) -> "Factor":
        return dataclasses.replace(self, codes=self.codes[rows])

    def first(self, levels: Iterable[str]) -> "Factor":
        """With these levels before its own."""
        return self.recode(list(dict.fromkeys([*levels, *self.levels])))

    def within(self, levels: Sequence[str], name: str, rows: np.ndarray) -> "Factor":
        """With the `levels` that were fitted, which must include those in these rows."""
        known = set(levels)
        if unseen := [level for level in self.used(rows) if level not in known]:
            raise ValueError(
                f"`{name}` has the level {unseen[0]!r} in `new`, but no fitted row has it. "
                f"Drop such rows, or use one of {list(levels[:12])}."
            )
        return self.recode(levels)

    def check_seen(self) -> None:
        """Before the positions of the levels are used."""
        if unseen := self.unseen.intersection(self.used()):
            raise ValueError(f"no fitted row has the level {min(unseen)!r}. Drop such rows")

    def check_has(self, levels: Iterable[str]) -> None:
        if lacking := set(levels).difference(self.levels):
            raise ValueError(
                f"{min(lacking)!r} is not a level. Use one of {list(self.levels[:12])}"
            )

    def used(self, rows: np.ndarray | None = None) -> list[str]:
        """The levels that occur in these rows."""
        codes = self.codes if rows is None or rows.all() else self.codes[rows]
        seen = np.zeros(len(self.levels) + 1, bool)
        seen[codes] = True
        return [level for level, there in zip(self.levels, seen, strict=False) if there]

    @property
    def holds_numbers(self) -> bool:
        """Whether it is text that was meant as numbers, but for marks of missing ones."""
        return self._mostly(_NUMBER)

    @property
    def holds_dates(self) -> bool:
        return self._mostly(_DATE)

    def _mostly(self, pattern: re.Pattern[str]) -> bool:
        sample = self.levels[:: 1 + len(self.levels) // 1000] if self.kind == "text" else ()
        words = [word for word in sample if word.strip().lower() not in _PLACEHOLDERS]
        return sum(bool(pattern.fullmatch(word)) for word in words) > 0.8 * len(words)


class Matrix(NamedTuple):
    """Several columns of numbers, and what R appends to the name of each."""

    values: np.ndarray
    suffixes: tuple[str, ...]

    @classmethod
    def numbered(cls, values: np.ndarray) -> "Matrix":
        return cls(values, tuple(str(j + 1) for j in range(values.shape[1])))


Value = np.ndarray | Factor | Matrix


class Numbers(np.ndarray):
    """The floats of a `column`, which still has its large integers and its time zone.

    Whatever is computed from them has no column.
    """

    column: Column | None = None


def read(column: Column, name: str = "") -> np.ndarray | Factor:
    """A private copy of a column. Dates count days from 1970, as in R."""
    if column.categorical:
        return categorise(column)
    if column.content == "text":
        return dataclasses.replace(categorise(column), kind="text")
    if column.content == "booleans":
        numbers = column.numbers()
        return Factor.logical(numbers == 1, column.gaps())
    if column.content in ("mixed", "complex numbers"):
        raise TypeError(
            f"Column `{name}` holds {column.describe()}. Convert it to one type: numbers "
            "(as `pandas.to_numeric` does), text, booleans or dates."
        )
    numbers = np.array(column.numbers(), np.float64).view(Numbers)
    numbers.column = column
    return numbers


def unit_of(column: Column, value: np.ndarray | Factor) -> str | None:
    """What the numbers that were read from a column stand for, if there are any."""
    if column.content == "booleans":
        return "numbers"
    if isinstance(value, Factor) or (np.isnan(value[:1]).all() and np.isnan(value).all()):
        return None
    return column.content + " with a time zone" * (column.zone is not None)


def categorise(column: Column) -> Factor:
    """A column of any type as a factor, its levels in order."""
    levels, codes = column.levels()
    if not column.categorical:
        try:
            levels, codes = sort_levels(levels, codes)
        except TypeError:
            levels, codes = sort_levels(levels.astype(str), codes)
    if levels.dtype.kind in "iu":
        names = list(map(str, levels.tolist()))
    elif column.content == "dates":
        dates = local_times(levels, column.zone)
        dates = dates.astype("M8[us]").tolist() if dates.dtype.kind == "M" else dates
        names = list(map(label, dates))
        # The clocks show some times twice, and nanoseconds do not show at all.
        names = names if len(set(names)) == len(names) else list(map(str, levels))
    elif levels.dtype.kind == "m":
        epoch = pd.Timestamp(0) if column.content == "times" else None
        names = [str((epoch + a).time() if epoch else a) for a in pd.to_timedelta(levels)]
    else:
        names = levels
    return coded(np.array(codes), names, "ordered" if column.ordered else "category")


def coded(codes: np.ndarray, distinct: Iterable[object], kind: Any) -> Factor:
    """Values that print alike are one level, as in R."""
    factor = Factor(codes, tuple(map(label, distinct)), kind)
    return factor.recode(list(dict.fromkeys(factor.levels)))


def label(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return str(value).upper()
    if isinstance(value, float | np.floating):
        # By way of text, so that a float32 shows only its own digits.
        number = float(str(value))
        return str(int(number)) if number.is_integer() else numbers.column([number], 15)[0]
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value.replace(tzinfo=None))
    return str(value)


def wrap(result: Any) -> Any:
    """What a function or the caller gave, as a `Value` where it is data."""
    if isinstance(result, Factor | Matrix):
        return result
    if isinstance(result, int) and abs(result) >= LARGEST_EXACT:
        return result
    if isinstance(result, date | np.datetime64 | bool | np.bool_):
        single = read(read_column([result]))
        return single[0] if isinstance(single, np.ndarray) else Factor.logical(result)
    if np.ndim(result) == 2:
        return Matrix.numbered(np.asarray(result, np.float64))
    if np.ndim(result) == 1 or isinstance(result, set | frozenset):
        if isinstance(result, np.ndarray) and result.dtype == np.float64:
            return (
                result
                if isinstance(result, Numbers)
                else np.ma.filled(result.copy(), np.nan)
            )
        return read(
            read_column(sorted(result) if isinstance(result, set | frozenset) else result)
        )
    return np.float64(result) if np.asarray(result).dtype.kind in "iuf" else result


def as_factor(value: Any) -> Factor:
    if isinstance(value, Factor):
        return value
    return categorise(getattr(value, "column", None) or read_column(np.atleast_1d(value)))


def as_numbers(value: Any) -> np.ndarray:
    if isinstance(value, Matrix):
        return value.values[:, 0] if len(value.suffixes) == 1 else value.values
    if isinstance(value, Factor) and (value.kind == "logical" or not value.used()):
        return np.where(value.codes < 0, np.nan, value.codes.astype(np.float64))
    if isinstance(value, Factor | str):
        example = value if isinstance(value, str) else next(iter(value.levels), "")
        raise TypeError(
            f"it needs numbers, but got text or categories such as {example!r}. Convert "
            "numbers stored as text, with `as.numeric()`, and dates with `as.Date()`"
        )
    return np.asarray(value, np.float64)


def is_missing(value: Value) -> np.ndarray:
    if isinstance(value, Factor):
        return value.codes < 0
    return np.isnan(value.values).any(1) if isinstance(value, Matrix) else np.isnan(value)


def shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, Matrix):
        return value.values.shape
    return np.shape(value.codes if isinstance(value, Factor) else value)

"""One column of any frame library, in NumPy arrays that keep what its values mean."""

import dataclasses
import numbers
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal

import jax
import numpy as np

type Content = Literal[
    "numbers", "booleans", "text", "dates", "durations", "times", "complex numbers", "mixed"
]

# From here on, float64 cannot tell neighbouring whole numbers apart.
LARGEST_EXACT = 2**53
# Stands for the time zone of a column whose rows are in several.
MIXED_ZONES = "mixed"

_BY_DTYPE: dict[str, Content] = {
    **dict.fromkeys("SUT", "text"),
    **{"b": "booleans", "c": "complex numbers", "M": "dates", "m": "durations"},
}
# The order matters: a boolean is an integer to Python, and a duration is one to NumPy.
_BY_TYPE: tuple[tuple[Any, Content], ...] = (
    (bool | np.bool_, "booleans"),
    (timedelta | np.timedelta64, "durations"),
    ((numbers.Real, Decimal, jax.Array), "numbers"),
    (numbers.Complex, "complex numbers"),
    (str | bytes, "text"),
    (date | np.datetime64, "dates"),
    (time, "times"),
)
_DAY = np.timedelta64(1, "D")


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """The arrays may share memory with the caller's frame.

    Attributes:
        content: What the values are.
        values: One for each row; or, with `codes`, one for each level.
        codes: Each row's place among the levels; -1 where it is missing.
        missing: Without `codes`, the missing rows that NaN or NaT does not mark.
        categorical: Whether the library declares the levels, and so their order.
        ordered: Whether it also declares that they rise.
        zone: The time zone of the dates, which are held in UTC.
    """

    content: Content
    values: np.ndarray
    codes: np.ndarray | None = None
    missing: np.ndarray | None = None
    categorical: bool = False
    ordered: bool = False
    zone: Any = None

    @classmethod
    def of_array(cls, array: np.ndarray, missing: np.ndarray | None = None) -> "Column":
        if array.dtype == object or hasattr(array.dtype, "na_object"):
            return _of_objects(array.astype(object, copy=False), missing)
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        return cls(_BY_DTYPE.get(array.dtype.kind, "numbers"), array, missing=missing)

    def take(self, codes: np.ndarray, **changes: Any) -> "Column":
        """A column whose levels are the rows of this one. A code of -1 is missing."""
        levels, places = self.values, self.codes
        if places is None and (gaps := self.gaps()).any():
            levels, places = levels[~gaps], np.where(gaps, -1, np.cumsum(~gaps) - 1)
        if places is not None:
            codes = np.append(places, np.int64(-1))[codes]
        return Column(self.content, levels, codes, zone=self.zone, **changes)

    def gaps(self) -> np.ndarray:
        """Which rows are missing."""
        if self.codes is not None:
            return self.codes < 0
        marked = self.values != self.values
        return marked if self.missing is None else marked | self.missing

    def numbers(self) -> np.ndarray:
        """Real numbers, with NaN where missing. Dates count days from 1970, in UTC."""
        values = self.values
        if self.content in ("dates", "durations", "times"):
            values = _days(self.content, values)
        elif values.dtype == object:
            values = values.astype(np.float64)
        if self.codes is not None:
            gaps = self.gaps()
            values = values[self.codes] if len(values) else np.zeros(gaps.shape)
        elif (gaps := self.missing) is None:
            return values
        return np.where(gaps, np.nan, values) if gaps.any() else values

    def levels(self) -> tuple[np.ndarray, np.ndarray]:
        """Distinct values in no set order, and each row's place among them, or -1."""
        if self.codes is not None:
            return self.values, self.codes
        if not (gaps := self.gaps()).any():
            return _distinct(self.values)
        codes = np.full(len(gaps), -1)
        levels, codes[~gaps] = _distinct(self.values[~gaps])
        return levels, codes

    def describe(self) -> str:
        """An example of each type that it holds, for a message."""
        items = self.levels()[0] if self.values.dtype == object else self.values[:1]
        examples = {type(item).__name__: item for item in items.tolist()[::-1]}
        return " and ".join(f"{name} ({a!r})" for name, a in sorted(examples.items())[:3])


def sort_levels(levels: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same rows, with the levels in rising order."""
    if levels.dtype == object:
        items = levels.tolist()
        order = np.array(sorted(range(len(items)), key=items.__getitem__), int)
    else:
        order = levels.argsort(kind="stable")
    if (order[1:] > order[:-1]).all():
        return levels, codes
    places = np.full(len(order) + 1, -1, np.int32)
    places[order] = np.arange(len(order))
    return levels[order], places[codes]


def is_missing(objects: np.ndarray) -> np.ndarray:
    """Where an array of objects holds NaN, NaT, `None` or pandas' `NA`."""
    if pandas := sys.modules.get("pandas"):
        return pandas.isna(objects)
    return (objects != objects) | (objects == np.array(None))


def _of_objects(array: np.ndarray, missing: np.ndarray | None) -> Column:
    gaps = is_missing(array) if missing is None else missing | is_missing(array)
    items = array[~gaps].tolist()
    types = set(map(type, items))
    contents = set(map(_content_of, types))
    if contents <= {"numbers", "booleans"}:
        filled, content = np.where(gaps, False, array), "numbers"
        values = filled.astype(bool if contents == {"booleans"} else np.float64)
        if contents == {"booleans"}:
            content = "booleans"
        elif any(issubclass(kind, int | np.integer | Decimal) for kind in types):
            if (np.abs(values) >= LARGEST_EXACT).any():
                values = filled
            elif all(issubclass(kind, int | np.integer) for kind in types):
                values = values.astype(np.int64)
        return Column(content, values, missing=gaps)
    if any(kind.__hash__ is None for kind in types):
        return Column("mixed", array[~gaps], np.where(gaps, -1, np.cumsum(~gaps) - 1))
    codes = np.full(len(array), -1)
    levels, codes[~gaps] = _distinct(array[~gaps])
    content: Any = contents.pop() if len(contents) == 1 else "mixed"
    zones = [getattr(a, "tzinfo", None) for a in levels] if content == "dates" else [None]
    if all(zone == zones[0] for zone in zones):
        return Column(content, levels, codes, zone=zones[0])
    return Column("mixed" if None in zones else content, levels, codes, zone=MIXED_ZONES)


def _content_of(kind: type) -> Content:
    if hasattr(kind, "start_time"):  # A period of pandas'.
        return "dates"
    names: list[Any] = [name for base, name in _BY_TYPE if issubclass(kind, base)]
    return names[0] if names else "mixed"


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with the inverse, without its sort of all the rows where possible."""
    if values.dtype.kind in "iub" and values.size:
        low, high = int(values.min()), int(values.max())
        if high - low < 4 * values.size and high < 2**63:
            offsets = values.astype(np.int64, copy=False) - low
            used = np.bincount(offsets) > 0
            distinct = (np.flatnonzero(used) + low).astype(values.dtype)
            return distinct, offsets if used.all() else (used.cumsum() - 1)[offsets]
    if values.dtype.kind in "OSUT":
        items = values.tolist()
        places = {label: i for i, label in enumerate(dict.fromkeys(items))}
        distinct = np.fromiter(places, object, len(places)).astype(values.dtype)
        return distinct, np.fromiter(map(places.__getitem__, items), int, len(items))
    return np.unique(values, return_inverse=True)


def numpy_times(values: np.ndarray) -> np.ndarray:
    """Dates or durations in NumPy's own types. Dates with a time zone are in UTC."""
    return np.array(list(map(_to_numpy, values))) if values.dtype == object else values


def _days(content: Content, values: np.ndarray) -> np.ndarray:
    values = numpy_times(values)
    # Whole days apart from the rest, so that the result is the same in every unit.
    whole = values.astype("M8[D]" if content == "dates" else "m8[D]")
    if np.datetime_data(values.dtype)[0] in ("Y", "M"):
        values = whole
    return whole.astype(np.float64) + (values - whole) / _DAY


def _to_numpy(item: Any) -> np.datetime64 | np.timedelta64:
    if isinstance(item, time):
        item = datetime.combine(date.min, item.replace(tzinfo=None)) - datetime.min
    if isinstance(item, timedelta | np.timedelta64):
        return np.timedelta64(item, "us")
    if hasattr(item, "start_time"):
        item = item.start_time
    if getattr(item, "tzinfo", None):
        item = item.astimezone(UTC).replace(tzinfo=None)
    return np.datetime64(item, "us")

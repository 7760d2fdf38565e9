"""The order of a frame's rows in time, within each unit."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlm._formula import values
from jaxlm._formula.frames import Frame
from jaxlm._formula.grouping import number_rows
from jaxlm._formula.limits import read_count
from jaxlm._formula.values import Factor, Matrix, Value
from jaxlm._inputs.columns import sort_levels
from jaxlm._inputs.labels import local_times


class Panel:
    """Its `time` counts periods from 0, and its `unit` numbers units; -1 where missing."""

    def __init__(self, frame: Frame, time: str, units: Sequence[str]) -> None:
        self.frame, self.name, self.units = frame, time, units

    @functools.cached_property
    def time(self) -> np.ndarray:
        column = self.frame.column(self.name)
        times, codes = sort_levels(*column.levels())
        if column.content == "dates" and len(times):
            periods = _periods(times, column.zone)
        elif column.content == "numbers" and not (times % 1 != 0).any():
            periods = (times - times[:1]).astype(np.int64)
        else:
            raise ValueError(
                f"The time `{self.name}` holds {column.describe()}, but needs whole "
                "numbers, periods or dates. Convert text with `pandas.to_datetime`, or "
                "number the periods."
            )
        return np.append(periods - periods[:1], -1)[codes]

    @functools.cached_property
    def unit(self) -> np.ndarray:
        codes = [self.frame.factor(name).codes for name in self.units]
        return number_rows(codes) if codes else np.zeros(self.frame.nrows, int)

    @functools.cached_property
    def order(self) -> np.ndarray:
        """The rows that have a place, by unit and then by time. No two may share one."""
        known = np.flatnonzero((self.time >= 0) & (self.unit >= 0))
        order = known[np.lexsort((self.time[known], self.unit[known]))]
        repeated = (np.diff(self.time[order]) == 0) & (np.diff(self.unit[order]) == 0)
        if repeated.any():
            first, second = order[repeated.argmax() :][:2]
            same = " and ".join(f"`{name}`" for name in (*self.units, self.name))
            remedy = "Keep one row for each." if self.units else "For a panel, pass `unit`."
            raise ValueError(
                f"Rows {first} and {second} (counting from 0) have the same {same}. "
                f"{remedy}"
            )
        return order

    def earlier(self, periods: int) -> np.ndarray:
        """For each row, that of its unit so many `periods` before; -1 if there is none."""
        order, rows = self.order, np.full(self.frame.nrows, -1)
        if len(order):
            time, unit = self.time[order], self.unit[order]
            # Ranks among all the times in question keep the keys within 64 bits.
            ranks = np.unique(np.r_[time, time - periods], return_inverse=True)[1]
            keys, wanted = unit * (ranks.max() + 1) + ranks.reshape(2, -1)
            places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
            rows[order] = np.where(keys[places] == wanted, order[places], -1)
        return rows


def lag(x: Value, k: Any = 1, *, earlier: Any) -> Value:
    rows = earlier(read_count("k", k, -(2**40)))
    if isinstance(x, Factor):
        return Factor(np.append(x.codes, -1)[rows], x.levels, x.kind, x.contrasts)
    moved = np.where(rows < 0, np.nan, values.as_numbers(x)[rows].T).T
    return (
        x._replace(values=moved.reshape(len(rows), -1)) if isinstance(x, Matrix) else moved
    )


def diff(x: Value, k: Any = 1, *, earlier: Any) -> np.ndarray:
    return values.as_numbers(x) - values.as_numbers(lag(x, k, earlier=earlier))


def _periods(times: np.ndarray, zone: Any) -> np.ndarray:
    """Distinct dates in order, as counts of years, quarters or months; or else as ranks."""
    if hasattr(times[0], "ordinal"):
        return np.array([period.ordinal for period in times]) // times[0].freq.n
    dates = np.array(
        [a.replace(tzinfo=None) if zone else a for a in local_times(times, zone)], "M8[s]"
    )
    months, days = dates.astype("M8[M]"), dates.astype("M8[D]")
    day, at_end = days - months, (days + np.timedelta64(1, "D")).astype("M8[M]") != months
    # The 30th of each month falls on the last day of February.
    on_grid = ((day == day.max()) | at_end).all() and np.diff(months).all()
    if not on_grid:
        return np.arange(len(times))
    counts = (months - months[0]).astype(np.int64)
    return counts // next(step for step in (12, 3, 1) if not (counts % step).any())

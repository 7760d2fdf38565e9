"""The order of a frame's rows in time, within each unit."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlm._formula import values
from jaxlm._formula.frames import Frame
from jaxlm._formula.grouping import number_rows
from jaxlm._formula.limits import read_count
from jaxlm._formula.values import Factor, Matrix, Value
from jaxlm._inputs.columns import numpy_times, sort_levels
from jaxlm._inputs.labels import local_times

_GRIDS = {12: "years", 3: "quarters", 1: "months"}


class Calendar(NamedTuple):
    """What a step in time is, and any `dates` that told so: in UTC, and by their clocks."""

    step: str
    dates: tuple[np.ndarray, np.ndarray] | None = None


class Panel:
    """Its `time` counts periods from 0, and its `unit` numbers units; -1 where missing.

    New rows count their periods by the `fitted` calendar.
    """

    def __init__(
        self, frame: Frame, time: str, units: Sequence[str], fitted: Calendar | None = None
    ) -> None:
        self.frame, self.name, self.units, self.fitted = frame, time, units, fitted

    @property
    def time(self) -> np.ndarray:
        return self._counted[0]

    @property
    def calendar(self) -> Calendar:
        return self._counted[1]

    @functools.cached_property
    def _counted(self) -> tuple[np.ndarray, Calendar]:
        column = self.frame.column(self.name)
        times, codes = sort_levels(*column.levels())
        if column.content == "dates" and len(times):
            periods, calendar = _periods(times, column.zone, self.fitted)
        elif column.content == "numbers" and not (times % 1 != 0).any():
            times = times if times.itemsize == 8 else times.astype(np.float64)
            periods, calendar = (
                (times - times[:1]).astype(np.int64),
                Calendar("whole numbers"),
            )
        else:
            raise ValueError(
                f"The time `{self.name}` holds {column.describe()}, but needs whole "
                "numbers, periods or dates. Convert text with `pandas.to_datetime`, or "
                "number the periods."
            )
        if self.fitted and len(times) and calendar.step != self.fitted.step:
            raise ValueError(
                f"The time `{self.name}` was fitted in {self.fitted.step}, but with `new` "
                f"it is in {calendar.step}. Give it times like those of the data."
            )
        return np.append(periods - periods[:1], -1)[codes], calendar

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


class Steady(NamedTuple):
    """The `Panel` of a grid of values, in which each row has always been as it is."""

    rows: int

    def earlier(self, periods: int) -> np.ndarray:
        return np.arange(self.rows)


def lag(x: Value, k: Any = 1, *, earlier: Any) -> Value:
    rows = earlier(read_count("k", k, -(2**40)))
    if isinstance(x, Factor):
        return Factor(np.where(rows < 0, -1, x.codes[rows]), x.levels, x.kind, x.contrasts)
    moved = np.where(rows < 0, np.nan, values.as_numbers(x)[rows].T).T
    return (
        x._replace(values=moved.reshape(len(rows), -1)) if isinstance(x, Matrix) else moved
    )


def diff(x: Value, k: Any = 1, *, earlier: Any) -> np.ndarray:
    return values.as_numbers(x) - values.as_numbers(lag(x, k, earlier=earlier))


def _periods(
    times: np.ndarray, zone: Any, fitted: Calendar | None
) -> tuple[np.ndarray, Calendar]:
    """Distinct dates in order, as counts of years, quarters or months; or else as ranks."""
    if hasattr(times[0], "ordinal"):
        counts = np.array([period.ordinal for period in times]) // times[0].freq.n
        return counts, Calendar(f"periods of {times[0].freqstr}")
    clocks = (a.replace(tzinfo=None) if zone else a for a in local_times(times, zone))
    own = instants = numpy_times(times)
    dates = np.array([*clocks], "M8[s]")
    if fitted and fitted.dates:
        instants, dates = map(np.concatenate, zip((own, dates), fitted.dates, strict=True))
    instants, first = np.unique(instants, return_index=True)
    dates = dates[first]
    months, days = dates.astype("M8[M]"), dates.astype("M8[D]")
    day, at_end = days - months, (days + np.timedelta64(1, "D")).astype("M8[M]") != months
    places = np.searchsorted(instants, own)
    # The 30th of each month falls on the last day of February.
    if ((day == day.max()) | at_end).all() and np.diff(months).all():
        counts = (months - months[0]).astype(np.int64)
        step = next(step for step in _GRIDS if not (counts % step).any())
        return counts[places] // step, Calendar(_GRIDS[step], (instants, dates))
    return places, Calendar("dates on no grid of months", (instants, dates))

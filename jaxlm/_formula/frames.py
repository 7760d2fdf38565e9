"""Columns out of the caller's frame, and tables back into its library."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from jaxlm._formula import values
from jaxlm._formula.values import Factor
from jaxlm._inputs.alignment import check_same_rows
from jaxlm._inputs.checks import nearest
from jaxlm._inputs.columns import MIXED_ZONES, Column
from jaxlm._inputs.libraries import library_of, read_column


class Frame:
    """Reads each column once, when it is first asked for.

    Attributes:
        units: What each column that was read as numbers stands for.
        zones: The time zone of each that has one. New rows are read in the fitted ones.
        panel: The `Panel` that orders the rows, if there is one.
        excused: For a variable, the rows where it is missing by design, as a lag can be.
    """

    def __init__(self, argument: str, data: Any) -> None:
        self.argument, self.index, self.library = argument, None, "pandas"
        self._values: dict[str, np.ndarray | Factor] = {}
        self._factors: dict[str, Factor] = {}
        self._added: dict[str, Any] = {}
        self.units: dict[str, str] = {}
        self.zones: dict[str, Any] = {}
        self.panel: Any = None
        self.excused: dict[str, np.ndarray] = {}
        if isinstance(data, Mapping):
            self._source, self.nrows = _from_dict(argument, data)
            keys = list(self._source)
        elif isinstance(data, pd.DataFrame):
            # pandas copies on write, so later changes to the caller's frame do not show.
            self._source = data.copy(deep=False)
            self.nrows = len(data)
            self.index = data.index
            keys = data.columns.tolist()
        else:
            self._source = nw.from_native(data, eager_only=True, pass_through=True)
            if not isinstance(self._source, nw.DataFrame):
                raise TypeError(
                    f"`{argument}` is a {type(data).__name__}. Pass a pandas or Polars "
                    "frame, an Arrow table or a dict of columns; collect a lazy frame "
                    "first."
                )
            self._source = self._source.clone()
            self.library = self._source.implementation.value
            self.nrows, keys = len(self._source), self._source.columns
        self._keys = {str(key): key for key in keys}
        levels = enumerate(() if self.index is None else self.index.names)
        self._levels = {str(name): i for i, name in levels if name is not None}

    @classmethod
    def of_values(
        cls, rows: int, columns: dict[str, np.ndarray | Factor], factors: dict[str, Factor]
    ) -> "Frame":
        """From columns that have been read; `factors` holds some as categories too."""
        frame = cls("new", {})
        frame.nrows, frame._keys = rows, {name: name for name in columns}
        frame._values = columns
        frame._factors = {
            n: a for n, a in columns.items() if isinstance(a, Factor)
        } | factors
        return frame

    @property
    def names(self) -> list[str]:
        return list(self._keys)

    def __contains__(self, name: str) -> bool:
        return name in self._keys or name in self._added or name in self._levels

    def __getitem__(self, name: str) -> np.ndarray | Factor:
        if name not in self._values:
            column = self.column(name)
            self._values[name] = value = values.read(column, name)
            if unit := values.unit_of(column, value):
                self.units[name] = unit
        return self._values[name]

    def factor(self, name: str) -> Factor:
        """A column as categories. Large integers and dates keep their own labels."""
        if name not in self._factors:
            self._factors[name] = values.categorise(self.column(name))
        return self._factors[name]

    def column(self, name: str) -> Column:
        series = self._series(name)
        column = read_column(
            series.to_native() if isinstance(series, nw.Series) else series
        )
        if column.zone is None:
            return _in_zone(column, self.zones[name]) if name in self.zones else column
        return dataclasses.replace(column, zone=self.zones.setdefault(name, column.zone))

    def rows(self, names: Iterable[str], positions: np.ndarray) -> dict[str, Any]:
        """Some rows of some columns, in their own types, for `table`."""
        return {name: pick(self._series(name), positions) for name in names}

    def add(self, name: str, column: Any) -> None:
        """A further column, from outside the frame."""
        self.check_rows(name, column, np.shape(column))
        self._added[name] = _own(column)

    def check_rows(self, name: str, array: Any, shape: tuple[int, ...]) -> None:
        """An array that is given instead of a column's name must line up with the rows."""
        check_same_rows(**{self.argument: self._source, name: array})
        if shape != (self.nrows,):
            raise ValueError(
                f"`{name}` has shape {shape}, but `{self.argument}` has {self.nrows} rows. "
                "Pass the name of one column, or a value for each row."
            )

    def _series(self, name: str) -> Any:
        if name not in self:
            remedy = suggest(name, self.names)
            if self.argument == "new" and not nearest(name, self.names):
                remedy = "Give it every column that the model reads."
            raise ValueError(f"`{self.argument}` has no column `{name}`. {remedy}")
        if name in self._added:
            return self._added[name]
        if name not in self._keys and self.index is not None:
            return pd.Series(self.index.get_level_values(self._levels[name]))
        column = self._source[self._keys[name]]
        if isinstance(column, pd.DataFrame):
            raise ValueError(
                f"`{self.argument}` has {column.shape[1]} columns named `{name}`. Rename "
                "or drop all but one."
            )
        return column


def _in_zone(column: Column, zone: Any) -> Column:
    """Dates without a time zone, read as the clocks of that `zone` show them."""
    if column.content != "dates" or zone == MIXED_ZONES:
        return column
    levels, codes = column.levels()
    instants = pd.DatetimeIndex(levels).tz_localize(zone).tz_convert(None)
    return Column("dates", instants.to_numpy(), codes, zone=zone)


def suggest(name: str, names: list[str]) -> str:
    if near := nearest(name, names):
        return f"Did you mean `{near}`?"
    shown = ", ".join(f"`{each}`" for each in names[:12]) + ", ..." * (len(names) > 12)
    return f"Use one of {shown}; a name with spaces or signs stands in backticks."


def pick(column: Any, positions: np.ndarray) -> Any:
    if isinstance(column, nw.Series):
        native = column.to_native()
        if library_of(native) == "pyarrow" and str(native.type) == "string_view":
            # Arrow cannot take rows of this type.
            column = nw.from_native(native.cast("large_string"), series_only=True)
        return column[positions]
    if library_of(column) not in ("pandas", None):
        column = nw.from_native(column, series_only=True).to_list()
    if isinstance(column, np.ndarray):
        column = column.astype(column.dtype.newbyteorder("="), copy=False)
    return pd.Series(column).take(positions).reset_index(drop=True)


def table(library: Any, columns: Mapping[str, Any], index: pd.Index | None = None) -> Any:
    """Only pandas has a use for the `index`."""
    if library == "pandas":
        return pd.DataFrame(dict(columns), index=index)
    texts = {
        n: a.tolist()
        for n, a in columns.items()
        if isinstance(a, np.ndarray) and a.dtype == object
    }
    return nw.from_dict({**columns, **texts}, backend=library).to_native()


def _from_dict(argument: str, data: Mapping[Any, Any]) -> tuple[dict[Any, Any], int]:
    """A single value stands for a whole column of it."""
    check_same_rows(**{str(name): column for name, column in data.items()})
    shapes = {name: _shape(a) for name, a in data.items()}
    n = next((shape[0] for shape in shapes.values() if shape), 1)
    for name, shape in shapes.items():
        if shape not in ((), (n,)):
            raise ValueError(
                f"In `{argument}`, `{name}` has shape {shape}, but the first column has "
                f"{n} rows. Give each column one value per row."
            )
    return {k: _own(a if shapes[k] else [a] * n) for k, a in data.items()}, n


def _own(column: Any) -> Any:
    """The column, safe from later changes by the caller."""
    if library_of(column) == "pandas":
        return pd.Series(column, copy=True)
    if library_of(column):
        return column
    return np.array(column, subok=True) if hasattr(column, "dtype") else list(column)


def _shape(column: Any) -> tuple[int, ...]:
    if hasattr(column, "shape"):
        return np.shape(column)
    return (len(column),) if pd.api.types.is_list_like(column) else ()

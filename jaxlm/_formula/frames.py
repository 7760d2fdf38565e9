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

_TEXT = nw.String, nw.Categorical, nw.Enum


class Frame:
    """Reads each column once, when it is first asked for.

    Attributes:
        units: Whether each that was read as numbers held numbers, dates or durations.
    """

    def __init__(self, argument: str, data: Any) -> None:
        self.argument, self.index = argument, None
        self._values: dict[str, np.ndarray | Factor] = {}
        self._factors: dict[str, Factor] = {}
        self.units: dict[str, str] = {}
        self._added: dict[str, pd.Series] = {}
        if isinstance(data, Mapping):
            self._source, self.nrows = _from_dict(argument, data)
            self.library, keys = "pandas", list(self._source)
        elif isinstance(data, pd.DataFrame):
            self._source, self.nrows, self.index = data, len(data), data.index
            self.library, keys = "pandas", data.columns.tolist()
        else:
            self._source = nw.from_native(data, eager_only=True, pass_through=True)
            if not isinstance(self._source, nw.DataFrame):
                raise TypeError(
                    f"`{argument}` is a {type(data).__name__}. Pass a pandas or Polars "
                    "frame, an Arrow table or a dict of columns; collect a lazy frame "
                    "first."
                )
            self.library = self._source.implementation.value
            self.nrows, keys = len(self._source), self._source.columns
        self._keys = {str(key): key for key in keys}

    @property
    def names(self) -> list[str]:
        return list(self._keys)

    def __contains__(self, name: str) -> bool:
        return name in self._keys or name in self._added

    def __getitem__(self, name: str) -> np.ndarray | Factor:
        if name not in self._values:
            self._values[name] = self._read(name)
        return self._values[name]

    def factor(self, name: str) -> Factor:
        """A column as categories. Large integers and dates keep their own labels."""
        if name not in self._factors:
            column = self._column(name)
            factor = _text(column) if isinstance(column, nw.Series) else None
            self._factors[name] = factor or values.categorise(
                _to_pandas(column, exact=True)
            )
        return self._factors[name]

    def rows(self, names: Iterable[str], positions: np.ndarray) -> dict[str, Any]:
        """Some rows of some columns, in their own types, for `table`."""
        return {name: pick(self._column(name), positions) for name in names}

    def add(self, name: str, column: Any) -> None:
        """A further column, from outside the frame."""
        self.check_rows(name, column, np.shape(column))
        self._added[name] = values.as_series(column)

    def check_rows(self, name: str, array: Any, shape: tuple[int, ...]) -> None:
        """An array that is given instead of a column's name must line up with the rows."""
        check_same_rows(**{self.argument: self._source, name: array})
        if shape != (self.nrows,):
            raise ValueError(
                f"`{name}` has shape {shape}, but `{self.argument}` has {self.nrows} rows. "
                "Pass the name of one column, or a value for each row."
            )

    def _read(self, name: str) -> np.ndarray | Factor:
        column = self._column(name)
        if isinstance(column, nw.Series) and column.dtype in _TEXT:
            return self.factor(name)
        series = _to_pandas(column)
        kind = pd.api.types.infer_dtype(series)
        if kind == "string":
            return dataclasses.replace(self.factor(name), kind="text")
        if kind in values.UNITS and series.first_valid_index() is not None:
            self.units[name] = values.UNITS[kind]
        return values.read(series.rename(name))

    def _column(self, name: str) -> Any:
        if name not in self:
            remedy = suggest(name, self.names)
            if self.argument == "new" and not nearest(name, self.names):
                remedy = "Give it every column that the model reads."
            raise ValueError(f"`{self.argument}` has no column `{name}`. {remedy}")
        column = (
            self._added[name] if name in self._added else self._source[self._keys[name]]
        )
        if isinstance(column, pd.DataFrame):
            raise ValueError(
                f"`{self.argument}` has {column.shape[1]} columns named `{name}`. Rename "
                "or drop all but one."
            )
        return column


def suggest(name: str, names: list[str]) -> str:
    if near := nearest(name, names):
        return f"Did you mean `{near}`?"
    shown = ", ".join(f"`{each}`" for each in names[:12]) + ", ..." * (len(names) > 12)
    return f"Use one of {shown}; a name with spaces or signs stands in backticks."


def pick(column: Any, positions: np.ndarray) -> Any:
    return (
        column[positions]
        if isinstance(column, nw.Series)
        else column.take(positions).reset_index(drop=True)
    )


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


def _from_dict(argument: str, data: Mapping[Any, Any]) -> tuple[dict[Any, pd.Series], int]:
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
    return {k: values.as_series(a if shapes[k] else [a] * n) for k, a in data.items()}, n


def _shape(column: Any) -> tuple[int, ...]:
    if hasattr(column, "shape"):
        return np.shape(column)
    return (len(column),) if pd.api.types.is_list_like(column) else ()


def _text(column: nw.Series) -> Factor | None:
    """Text and categories, coded by their own library, which is much faster."""
    dtype = column.dtype
    if dtype not in _TEXT:
        return None
    arrow = column.implementation.is_pyarrow() and dtype == nw.Categorical
    if arrow:
        return values.as_factor(values.read(column.to_native().to_pandas()))
    text = column.cast(nw.String)
    own = isinstance(dtype, nw.Enum)
    levels = list(dtype.categories) if own else sorted(text.drop_nulls().unique().to_list())
    codes = np.full(len(column), -1)
    if levels:
        places = list(range(len(levels)))
        codes = (
            text.replace_strict(levels, places, default=-1, return_dtype=nw.Int32)
            .fill_null(-1)
            .to_numpy()
        )
    return Factor(codes, tuple(levels), "text" if dtype == nw.String else "category")


def _to_pandas(column: Any, exact: bool = False) -> pd.Series:
    if isinstance(column, pd.Series):
        return column
    # NumPy has no missing integer, and floats would round large ones.
    if exact and column.dtype.is_integer() and column.null_count():
        return pd.Series(column.to_list(), dtype=object)
    return pd.Series(column.to_numpy(), copy=False)

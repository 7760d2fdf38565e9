"""Row labels and column names: they agree between arguments, and results keep them."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlm._inputs.libraries import (
    column_names,
    frame_like,
    is_frame,
    library_of,
    row_labels,
)
from jaxlm._runtime.namespace import is_traced

INTERCEPT = "(Intercept)"

# A frame that was made from an array calls its columns by their positions.
_UNNAMED = ("{}", "column_{}")
_SHOWN = 12


def check_same_rows(**values: Any) -> None:
    """Refuse pandas objects whose row labels differ."""
    labelled = [(n, i) for n, a in values.items() if (i := row_labels(a)) is not None]
    for name, index in labelled[1:]:
        first, reference = labelled[0]
        # A check of the shapes has the better message for different lengths.
        if len(index) != len(reference) or index.equals(reference):
            continue
        by_position = f"To pair rows by position, pass `{name}.to_numpy()`"
        if set(index) == set(reference):
            raise ValueError(
                f"`{first}` and `{name}` have the same row labels in different orders. "
                f"{by_position}; by label, `{name}.loc[{first}.index]`."
            )
        pairs = zip(reference, index, strict=True)
        differing = ((a, b) for a, b in pairs if repr(a) != repr(b))
        if example := next(differing, None):
            raise ValueError(
                f"`{first}` and `{name}` have different row labels: {example[0]!r} stands "
                f"beside {example[1]!r}. Take both from one frame, after dropping rows. "
                f"{by_position}."
            )


def check_square(name: str, value: Any) -> None:
    """Refuse a frame whose columns have the labels of its rows in another order."""
    if (index := row_labels(value)) is not None and is_frame(value):
        rows, columns = tuple(map(str, index)), column_names(value)
        if rows != columns and set(rows) == set(columns):
            raise ValueError(
                f"`{name}` has its rows and columns in different orders. Sort both alike."
            )


def check_columns(name: str, value: Any, expected: Sequence[str], whose: str) -> None:
    """Refuse a frame whose columns are not the `expected` ones, in their order."""
    _check_names(name, column_names(value), expected, whose)


def check_entries(name: str, value: Any, expected: Sequence[str], whose: str) -> None:
    """`check_columns`, where a series is one row: its index names the columns."""
    is_series = row_labels(value) is not None and value.ndim == 1
    names = tuple(map(str, value.index)) if is_series else column_names(value)
    _check_names(name, names, expected, whose)


def with_index(result: Any, *sources: Any, columns: Sequence[str] = ()) -> Any:
    """A value or a row for each row of the `sources`, with their index if they have one."""
    source = next((a for a in sources if row_labels(a) is not None), None)
    if source is None or is_traced(result):
        return result
    if result.ndim == 1:
        return sys.modules["pandas"].Series(np.array(result), source.index, copy=False)
    named = len(columns) == result.shape[1]
    return frame_like(source, np.array(result), columns if named else None)


def with_intercept_name(X: Any, source: Any) -> Any:
    """`X` is `source` after a column of ones. A frame or a series keeps its labels."""
    library = library_of(source)
    if library and is_frame(source):
        names = list(source.columns if library == "pandas" else column_names(source))
    elif library and hasattr(source, "to_frame") and X.shape[1:] == (2,):
        names = [0 if source.name is None else source.name]
    else:
        return X
    if INTERCEPT in names:
        raise ValueError(f"`x` already has the column {INTERCEPT!r}. Pass it as it is.")
    return frame_like(source, X, [INTERCEPT, *names])


def _check_names(
    name: str, names: Sequence[str], expected: Sequence[str], whose: str
) -> None:
    # A check of the shapes has the better message for different lengths.
    if len(names) != len(expected) or tuple(names) == tuple(expected):
        return
    ours, theirs = list(map(_plain, names)), list(map(_plain, expected))
    shared = set(ours) & set(theirs)
    for j, pair in enumerate(zip(ours, theirs, strict=True)):
        blanks = {"", *(form.format(i) for form in _UNNAMED for i in (j - 1, j))}
        if pair[0] != pair[1] and (shared & set(pair) or not blanks & set(pair)):
            shown = ", ".join(map(repr, expected[:_SHOWN])) + ", ..." * (
                len(names) > _SHOWN
            )
            raise ValueError(
                f"`{name}` has {names[j]!r} where {whose} has {expected[j]!r}. Give it "
                f"these names, in this order: [{shown}]. To go by position, pass "
                f"`numpy.asarray({name})`."
            )


def _plain(name: str) -> str:
    """Without R's backticks, and with one name for the intercept."""
    is_intercept = name.lower() in ("(intercept)", "intercept", "const")
    return INTERCEPT if is_intercept else name.replace("`", "")

"""How large a design may be. Checked before anything of that size is made."""

import contextlib
from collections.abc import Generator
from typing import Any

import numpy as np

MOST_COLUMNS = 5_000
MOST_CELLS = 2**31
# Past this, more columns than rows are taken for a mistake.
_MOST_SATURATED = 1_000


def check_size(rows: int, columns: int, cause: str) -> None:
    if columns > MOST_COLUMNS:
        limit = f"{MOST_COLUMNS:,} columns"
    elif rows * columns > MOST_CELLS:
        limit = f"{MOST_CELLS:,} values"
    elif columns > _MOST_SATURATED and columns >= rows > 0:
        limit = f"{_MOST_SATURATED:,} columns for a design with no spare rows"
    else:
        return
    raise ValueError(
        f"The design is too large: {rows:,} rows by {columns:,} columns, past the limit of "
        f"{limit}. {cause}"
    )


def read_count(name: str, value: Any, least: int) -> int:
    if np.ndim(value) or not float(value).is_integer() or value < least:
        raise ValueError(f"`{name}` must be one integer, at least {least}")
    return int(value)


@contextlib.contextmanager
def within_limits() -> Generator[None]:
    """Turns Python's own limits on an expression into a message."""
    try:
        yield
    except (RecursionError, OverflowError) as error:
        fault = "long or deeply nested" if isinstance(error, RecursionError) else "large"
        raise ValueError(
            f"A part of the formula is too {fault} to compute. Compute it as a column of "
            "the data, or write `.` for many columns."
        ) from None

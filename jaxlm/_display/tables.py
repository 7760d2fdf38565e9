"""Arrays of one shape as the columns of a table."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.core
import numpy as np

from jaxlm._display import numbers
from jaxlm._display.documents import Grid
from jaxlm._inputs.libraries import library_of

_DIGITS = 4
_MOST_ROWS = 30
_END_ROWS = 5


def render(title: str, fields: Mapping[str, Any]) -> str:
    """A row for each index; of a long table, only its ends."""
    fields = {name: a.to_numpy() if library_of(a) else a for name, a in fields.items()}
    concrete = (np.ndarray, np.generic, jax.Array)
    if not all(
        isinstance(a, concrete) and not isinstance(a, jax.core.Tracer)
        for a in fields.values()
    ):
        return f"{title}({', '.join(f'{name}={a!r}' for name, a in fields.items())})"
    shape = next(iter(fields.values())).shape
    count = int(np.prod(shape))
    long = count > _MOST_ROWS
    shown = np.r_[:_END_ROWS, count - _END_ROWS : count] if long else np.arange(count)
    labels = [", ".join(map(str, np.unravel_index(i, shape))) for i in shown]
    columns = [np.asarray(a).ravel()[shown] for a in fields.values()]
    lines = Grid(
        labels, list(fields), [numbers.column(a, _DIGITS) for a in columns]
    ).lines()
    if long:
        lines.insert(1 + _END_ROWS, f"... {count - len(shown):,} more")
    return "\n".join([title, *lines])

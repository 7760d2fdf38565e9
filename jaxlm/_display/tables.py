"""Arrays of one shape as the columns of a table."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxlm._display import numbers
from jaxlm._display.documents import Grid
from jaxlm._inputs.libraries import library_of
from jaxlm._runtime.namespace import Tracer

_DIGITS = 4
_MOST_ROWS = 30
_END_ROWS = 5


def row_labels(keys: Iterable[Any]) -> list[str]:
    """A key is one value, or a tuple of them."""
    return [", ".join(map(str, k)) if isinstance(k, tuple) else str(k) for k in keys]


def render(title: str, fields: Mapping[str, Any], keys: Any = None) -> str:
    """A row for each index, or for each of the `keys`; of a long table, only its ends."""
    fields = {name: a.to_numpy() if library_of(a) else a for name, a in fields.items()}
    concrete = (np.ndarray, np.generic, jax.Array)
    if not all(
        isinstance(a, concrete) and not isinstance(a, Tracer) for a in fields.values()
    ):
        return f"{title}({', '.join(f'{name}={a!r}' for name, a in fields.items())})"
    shape = next(iter(fields.values())).shape
    count = int(np.prod(shape))
    long = count > _MOST_ROWS
    shown = np.r_[:_END_ROWS, count - _END_ROWS : count] if long else np.arange(count)
    places = (np.unravel_index(i, shape) for i in shown)
    labels = row_labels(places if keys is None else keys[shown])
    columns = [np.asarray(a).ravel()[shown] for a in fields.values()]
    lines = Grid(
        labels, list(fields), [numbers.column(a, _DIGITS) for a in columns]
    ).lines()
    if long:
        lines.insert(1 + _END_ROWS, f"... {count - len(shown):,} more")
    return "\n".join([title, *lines])

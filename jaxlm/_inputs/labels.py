"""Labels that sort rows into groups."""

from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._inputs.columns import Column, sort_levels
from jaxlm._inputs.libraries import is_frame, library_of, read_column
from jaxlm._runtime.namespace import AnyArray, is_traced


def number_labels(name: str, value: ArrayLike, rows: tuple[int, ...]) -> AnyArray:
    """Each dataset's labels as numbers from 0 to below `n`; -1 where missing."""
    if is_traced(value):
        labels = real_array(name, value)
        _check_shape(name, labels.shape, rows)
        return jnp.where(jnp.isnan(labels), -1, _ranks(labels, jnp))
    _, codes = sort_labels(name, value, rows)
    if codes.max(initial=0) >= rows[-1]:
        codes = np.where(codes < 0, -1, _ranks(codes.clip(0), np))
    return codes.astype(np.int32)


def sort_labels(
    name: str, value: ArrayLike, rows: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and each row's place among them; -1 where missing."""
    column, shape = _read_labels(name, value, rows)
    try:
        levels, codes = sort_levels(*column.levels())
    except TypeError as error:
        raise TypeError(
            f"`{name}` holds labels that cannot be sorted ({error}). Use one type for all."
        ) from None
    if column.categorical:
        used = np.bincount(codes.astype(int) + 1, minlength=len(levels) + 1)[1:] > 0
        levels, codes = levels[used], np.append(np.cumsum(used) - 1, -1)[codes]
    return _with_zone(column, levels), codes.astype(int, copy=False).reshape(shape)


def _read_labels(
    name: str, value: ArrayLike, rows: tuple[int, ...]
) -> tuple[Column, tuple[int, ...]]:
    if library_of(value) and not is_frame(value):
        _check_shape(name, shape := (len(value),), rows)
        return read_column(value), shape
    labels = np.ma.asarray(value, object if isinstance(value, list | tuple) else None)
    _check_shape(name, labels.shape, rows)
    return read_column(labels.ravel()), labels.shape


def _with_zone(column: Column, levels: np.ndarray) -> np.ndarray:
    """NumPy's dates have no time zone, so those that have one become Python's."""
    if column.zone is None or levels.dtype == object:
        return levels
    zone = column.zone
    if isinstance(zone, str):
        is_offset = zone.startswith(("+", "-"))
        zone = datetime.strptime(zone, "%z").tzinfo if is_offset else ZoneInfo(zone)
    stamps = levels.astype("M8[us]").tolist()
    return np.array([a.replace(tzinfo=UTC).astimezone(zone) for a in stamps], object)


def _check_shape(name: str, shape: tuple[int, ...], rows: tuple[int, ...]) -> None:
    if shape not in (rows, rows[-1:]):
        raise ValueError(
            f"`{name}` has shape {shape}, but needs {rows}. Give one label per row."
        )


def _ranks(labels: np.ndarray | jax.Array, xp: Any) -> AnyArray:
    order = xp.argsort(labels, axis=-1)
    ordered = xp.take_along_axis(labels, order, -1)
    new = ordered != xp.concatenate([ordered[..., :1], ordered[..., :-1]], -1)
    return xp.take_along_axis(xp.cumsum(new, -1), xp.argsort(order, axis=-1), -1)

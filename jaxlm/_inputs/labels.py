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
from jaxlm._runtime.namespace import AnyArray, is_traced, namespace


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


def number_pairs(a: AnyArray, b: AnyArray) -> AnyArray:
    """`number_labels` for the pairs of two sets of numbered labels."""
    xp = namespace(a, b)
    a, b = xp.broadcast_arrays(a, b)
    if xp is np:
        pairs = a.clip(0) * np.int64(int(b.max(initial=0)) + 1) + b.clip(0)
        return number_labels("clusters", pairs, pairs.shape)
    order = jnp.lexsort((a, b))
    a, b = (jnp.take_along_axis(codes, order, -1) for codes in (a, b))
    new = (jnp.diff(a, prepend=a[..., :1]) != 0) | (jnp.diff(b, prepend=b[..., :1]) != 0)
    return jnp.take_along_axis(new.cumsum(-1), jnp.argsort(order), -1)


def several(name: str, value: Any) -> dict[str, Any]:
    """One set of labels, or a tuple of sets, by the names that a message gives them."""
    if value is None:
        return {}
    if isinstance(value, tuple) and all(np.ndim(item) for item in value):
        return {f"{name}[{i}]": item for i, item in enumerate(value)}
    return {name: value}


def read_time(value: ArrayLike, rows: tuple[int, ...], lags: int | None) -> AnyArray:
    """Times from 0 on; -1 where missing. Gaps that no lag can span may be shortened."""
    if is_traced(value):
        time = real_array("time", value)
        _check_shape("time", time.shape, rows)
        whole = time == jnp.floor(time)
        first = jnp.nanmin(time, -1, keepdims=True)
        return jnp.where(whole, (time - first).astype(int), -1)
    times, codes = sort_labels("time", value, rows)
    if times.dtype.kind not in "iuf" or (times % 1 != 0).any():
        example = times[times % 1 != 0] if times.dtype.kind == "f" else times
        raise ValueError(
            f"`time` holds {example[:1].tolist()[0]!r}, but needs whole numbers. Number "
            "the periods, such as `12 * year + month`; `jaxlm.lm` also takes dates."
        )
    times = times if times.itemsize == 8 else times.astype(np.float64)
    # The default number of lags stays far below 1,000.
    gaps = np.minimum(np.diff(times, prepend=times[:1]), max(lags or 0, 1000) + 1)
    return np.append(gaps.astype(np.int64).cumsum(), -1)[codes]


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
    return local_times(levels, column.zone), codes.astype(int, copy=False).reshape(shape)


def _read_labels(
    name: str, value: ArrayLike, rows: tuple[int, ...]
) -> tuple[Column, tuple[int, ...]]:
    if library_of(value) and not is_frame(value):
        _check_shape(name, shape := (len(value),), rows)
        return read_column(value), shape
    labels = np.ma.asarray(value, object if isinstance(value, list | tuple) else None)
    _check_shape(name, labels.shape, rows)
    return read_column(labels.ravel()), labels.shape


def local_times(levels: np.ndarray, zone: Any) -> np.ndarray:
    """NumPy's dates have no time zone, so those that have one become Python's."""
    if zone is None or levels.dtype == object:
        return levels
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

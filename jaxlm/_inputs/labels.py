"""Labels that sort rows into groups."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm._inputs.arrays import ArrayLike, is_missing, real_array
from jaxlm._runtime.namespace import AnyArray, is_traced


def number_labels(name: str, value: ArrayLike, rows: tuple[int, ...]) -> AnyArray:
    """Each dataset's labels as numbers from 0 to below `n`; -1 where missing."""
    if is_traced(value):
        labels = _checked(name, real_array(name, value), rows)
        return jnp.where(jnp.isnan(labels), -1, _ranks(labels, jnp))
    _, codes = sort_labels(name, value, rows)
    if codes.max(initial=0) >= rows[-1]:
        codes = np.where(codes < 0, -1, _ranks(codes.clip(0), np))
    return codes.astype(np.int32)


def sort_labels(
    name: str, value: ArrayLike, rows: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and each row's place among them; -1 where missing."""
    labels = np.ma.asarray(value)
    if isinstance(value, list | tuple) and labels.dtype.kind == "U":
        labels = np.ma.asarray(value, object)  # Or NaN would become the text "nan".
    if (
        labels.dtype == float
        and hasattr(value, "to_numpy")
        and (abs(labels) >= 2**53).any()
    ):
        # A column of integers with gaps became floats, which cannot tell these apart.
        labels = np.ma.asarray(getattr(value, "to_pylist", lambda: list(value))(), object)
    values = _checked(name, np.asarray(labels), rows)
    known = ~(np.ma.getmaskarray(labels) | is_missing(values))
    try:
        distinct, places = _distinct(values.ravel() if known.all() else values[known])
    except TypeError as error:
        raise TypeError(
            f"`{name}` holds labels that cannot be sorted ({error}). Use one type for all."
        ) from None
    if known.all():
        return distinct, places.reshape(values.shape)
    codes = np.full(values.shape, -1)
    codes[known] = places
    return distinct, codes


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with the inverse, without its sort of all the rows where possible."""
    if values.dtype.kind in "iu" and values.size:
        low, high = int(values.min()), int(values.max())
        if high - low < 4 * values.size and high < 2**63:
            offsets = values.astype(np.int64, copy=False) - low
            used = np.bincount(offsets) > 0
            distinct = (np.flatnonzero(used) + low).astype(values.dtype)
            return distinct, offsets if used.all() else (used.cumsum() - 1)[offsets]
    if values.dtype.kind in "OUT":
        items = values.tolist()
        places = {label: i for i, label in enumerate(sorted(set(items)))}
        distinct = np.fromiter(places, object, len(places)).astype(values.dtype)
        return distinct, np.fromiter(map(places.get, items), int, len(items))
    return np.unique(values, return_inverse=True)


def _checked(name: str, labels: Any, rows: tuple[int, ...]) -> Any:
    if labels.shape not in (rows, rows[-1:]):
        raise ValueError(
            f"`{name}` has shape {labels.shape}, but needs {rows}. Give one label per row."
        )
    return labels


def _ranks(labels: np.ndarray | jax.Array, xp: Any) -> AnyArray:
    order = xp.argsort(labels, axis=-1)
    ordered = xp.take_along_axis(labels, order, -1)
    new = ordered != xp.concatenate([ordered[..., :1], ordered[..., :-1]], -1)
    return xp.take_along_axis(xp.cumsum(new, -1), xp.argsort(order, axis=-1), -1)

"""Labels that sort rows into groups."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm._inputs.arrays import AnyArray, ArrayLike, is_missing, is_traced, real_array


def number_labels(name: str, value: ArrayLike, rows: tuple[int, ...]) -> AnyArray:
    """Each dataset's labels as numbers from 0 to below `n`; -1 where missing."""
    labels = real_array(name, value) if is_traced(value) else np.ma.asarray(value)
    if isinstance(value, list | tuple) and labels.dtype.kind == "U":
        labels = np.ma.asarray(value, object)  # Or NaN would become the text "nan".
    if labels.shape not in (rows, rows[-1:]):
        raise ValueError(
            f"`{name}` has shape {labels.shape}, but needs {rows}. Give one label per row."
        )
    if is_traced(labels):
        return jnp.where(jnp.isnan(labels), -1, _ranks(labels, jnp))
    values = np.asarray(labels)
    missing = np.ma.getmaskarray(labels) | is_missing(values)
    try:
        _, known = np.unique(values[~missing], return_inverse=True)
    except TypeError as error:
        raise TypeError(
            f"`{name}` holds labels that cannot be sorted ({error}). Use one type for all."
        ) from None
    codes = np.zeros(labels.shape, np.int64)
    codes[~missing] = known
    codes = codes if codes.max(initial=0) < rows[-1] else _ranks(codes, np)
    return np.where(missing, -1, codes).astype(np.int32)


def _ranks(labels: np.ndarray | jax.Array, xp: Any) -> AnyArray:
    order = xp.argsort(labels, axis=-1)
    ordered = xp.take_along_axis(labels, order, -1)
    new = ordered != xp.concatenate([ordered[..., :1], ordered[..., :-1]], -1)
    return xp.take_along_axis(xp.cumsum(new, -1), xp.argsort(order, axis=-1), -1)

"""Turning what the caller passed into arrays of real numbers."""

import sys
from collections.abc import Mapping
from datetime import date
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm._runtime.namespace import AnyArray, is_traced

# Anything that `numpy.asarray` understands, or a JAX array.
type ArrayLike = Any

_REMEDIES = {
    "c": ("complex numbers", "Pass the real and imaginary parts as separate columns."),
    "U": ("text", "Convert numbers to floats, and code categories as 0/1 columns."),
    "M": ("dates", "Convert them to numbers, such as days since a first date."),
    "m": ("durations", "Divide them by a unit, such as `np.timedelta64(1, 'D')`."),
}
_REMEDIES["S"] = _REMEDIES["T"] = _REMEDIES["U"]


def real_array(name: str, value: ArrayLike) -> AnyArray:
    """`value` as an array of booleans, integers or floats, with NaN where missing."""
    if value is None or isinstance(value, Mapping):
        raise TypeError(f"`{name}` is a {type(value).__name__}. Pass an array of numbers.")
    if "sparse" in type(value).__module__:
        raise TypeError(
            f"`{name}` is a sparse matrix ({type(value).__name__}), but jaxlm fits dense "
            f"data. Pass `{name}.todense()`."
        )
    array = value if isinstance(value, Array) else _from_host(name, value)
    dtype, kind = array.dtype, getattr(array.dtype, "kind", "")
    # NumPy does not know the kind of JAX's own types, such as bfloat16.
    if kind not in tuple("biuf") and (
        kind in _REMEDIES or not jnp.issubdtype(dtype, np.number)
    ):
        raise _not_real(name, kind, f"dtype {dtype}")
    return array


def check_eager(name: str, instead: str, *values: object) -> None:
    if is_traced(values):
        raise TypeError(
            f"`{name}` needs numbers, but its data are traced. Call it outside `jit`, "
            f"`vmap` and `grad`; inside them, use {instead}."
        )


def is_missing(array: np.ndarray) -> np.ndarray:
    """Where an array of any type holds NaN, NaT, `None` or pandas' `NA`."""
    pandas = sys.modules.get("pandas")
    if pandas:
        return pandas.isna(array)
    return (array != array) | (array.dtype == object and array == np.array(None))


def check_same_rows(**values: ArrayLike) -> None:
    """Refuse pandas objects that hold the same row labels in different orders."""
    pandas = sys.modules.get("pandas")
    kinds = (pandas.DataFrame, pandas.Series) if pandas else ()
    labelled = [(name, a.index) for name, a in values.items() if isinstance(a, kinds)]
    for name, index in labelled[1:]:
        first, reference = labelled[0]
        if not index.equals(reference) and set(index) == set(reference):
            raise ValueError(
                f"`{first}` and `{name}` have the same row labels in different orders. To "
                f"pair rows by label, pass `{name}.loc[{first}.index]`; by position, "
                f"`{name}.to_numpy()`."
            )


def _from_host(name: str, value: ArrayLike) -> AnyArray:
    if type(value) is np.ndarray and value.dtype != object:
        return value
    try:
        # `asarray` would drop the masks of a list's members.
        listed = isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, value))
        array = (
            np.ma.asarray(value)
            if listed or np.ma.isMaskedArray(value)
            else np.asarray(value)
        )
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"`{name}` is ragged: its rows or datasets differ in length. Make them equally "
            "long; datasets can be padded with rows of weight 0."
        ) from error
    if np.ma.is_masked(array) and array.dtype.kind in "biufO":
        array = np.where(np.ma.getmaskarray(array), np.nan, np.asarray(array))
    array = np.asarray(array)
    return _from_objects(name, array) if array.dtype == object else array


def _from_objects(name: str, array: np.ndarray) -> np.ndarray:
    """Read a frame of mixed or nullable columns, or a list that holds `None`."""
    array = np.where(is_missing(array), np.nan, array)
    # NumPy would parse text, cut off imaginary parts and count dates in their own unit.
    for example in {type(item): item for item in array.flat}.values():
        kind = "M" if isinstance(example, date) else np.asarray(example).dtype.kind
        if kind in _REMEDIES:
            raise _not_real(name, kind, repr(example))
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise _not_real(name, "", str(error)) from error


def _not_real(name: str, kind: str, evidence: str) -> TypeError:
    fault, remedy = _REMEDIES.get(kind, ("other things", "Convert them to floats."))
    return TypeError(
        f"`{name}` must hold real numbers, but holds {fault} ({evidence}). {remedy}"
    )

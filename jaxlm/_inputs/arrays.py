"""Turning what the caller passed into arrays of real numbers."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm._inputs import libraries
from jaxlm._inputs.columns import Column, Content
from jaxlm._runtime.namespace import AnyArray, is_traced

# Anything that `numpy.asarray` understands, or a JAX array.
type ArrayLike = Any

_REAL = np.floating, np.integer, np.bool_
_REMEDIES: dict[Content, str] = {
    "complex numbers": "Pass the real and imaginary parts as separate columns.",
    "text": "Convert numbers to floats, and code categories as 0/1 columns.",
    "dates": "Convert them to numbers, such as days since a first date.",
    "durations": "Divide them by a unit, such as `np.timedelta64(1, 'D')`.",
    "times": "Convert them to numbers, such as hours since midnight.",
    "mixed": "Convert them to floats.",
}


def real_array(name: str, value: ArrayLike) -> AnyArray:
    """`value` as an array of booleans, integers or floats, with NaN where missing."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.dtype.isnative:
        return value
    if value is None or isinstance(value, Mapping):
        raise TypeError(f"`{name}` is a {type(value).__name__}. Pass an array of numbers.")
    if libraries.library_of(value):
        return _from_library(name, value)
    if "sparse" in type(value).__module__:
        raise TypeError(
            f"`{name}` is a sparse matrix ({type(value).__name__}), but jaxlm fits dense "
            f"data. Pass `{name}.todense()`."
        )
    array = value if isinstance(value, Array) else _from_host(name, value)
    # NumPy does not know the kind of JAX's own types, such as bfloat16.
    if not any(jnp.issubdtype(array.dtype, kind) for kind in _REAL):
        is_complex = jnp.issubdtype(array.dtype, np.complexfloating)
        content = "complex numbers" if is_complex else "mixed"
        raise _not_real(f"`{name}`", content, f"dtype {array.dtype}")
    return array


def check_eager(name: str, instead: str, *values: object) -> None:
    if is_traced(values):
        raise TypeError(
            f"`{name}` needs numbers, but its data are traced. Call it outside `jit`, "
            f"`vmap` and `grad`; inside them, use {instead}."
        )


def _from_library(name: str, value: Any) -> np.ndarray:
    if not libraries.is_frame(value):
        if not hasattr(value, "__len__"):
            raise TypeError(
                f"`{name}` is a {type(value).__name__}. Pass a frame or a column that is "
                "in memory; collect a lazy frame first."
            )
        column = libraries.read_column(value)
        if column.content == "mixed" and np.ndim(column.values[0]) == 1:
            # Polars and Arrow hold a matrix as a column of rows.
            return np.asarray(real_array(name, list(column.values[column.codes])))
        return _numbers(f"`{name}`", column)
    if (matrix := libraries.plain_matrix(value)) is not None:
        return np.asarray(real_array(name, matrix))
    named = zip(libraries.column_names(value), libraries.columns_of(value), strict=True)
    columns = [
        _numbers(f"Column {label!r} of `{name}`", libraries.read_column(column))
        for label, column in named
    ]
    return np.stack(columns).T if columns else np.empty(value.shape)


def _from_host(name: str, value: ArrayLike) -> AnyArray:
    try:
        # `asarray` would drop the masks of a list's members.
        listed = isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, value))
        masked = listed or np.ma.isMaskedArray(value)
        array = np.ma.asarray(value) if masked else np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"`{name}` is ragged: its rows or datasets differ in length. Make them equally "
            "long; datasets can be padded with rows of weight 0."
        ) from error
    if not masked and array.dtype.kind in "biuf" and array.dtype.isnative:
        return array
    return _numbers(f"`{name}`", libraries.read_column(array.ravel())).reshape(array.shape)


def _numbers(what: str, column: Column) -> np.ndarray:
    if column.content in _REMEDIES:
        raise _not_real(what, column.content, column.describe())
    return column.numbers()


def _not_real(what: str, content: Content, evidence: str) -> TypeError:
    fault = "other things" if content == "mixed" else content
    return TypeError(
        f"{what} must hold real numbers, but holds {fault}: {evidence}. "
        + _REMEDIES[content]
    )

"""All that depends on whether a frame is pandas', Polars' or Arrow's.

None of them is imported here: a caller who passes such a frame has imported its library.
"""

import dataclasses
import sys
from typing import Any

import numpy as np

from jaxlm._inputs.columns import Column

_LIBRARIES = ("pandas", "polars", "pyarrow")


def library_of(value: object) -> str | None:
    """The library whose class this is, or descends from."""
    modules = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((module for module in modules if module in _LIBRARIES), None)


def is_frame(value: object) -> bool:
    return library_of(value) is not None and len(getattr(value, "shape", ())) == 2


def column_names(value: Any) -> tuple[str, ...]:
    """The names of a frame's columns, as text. Anything else has none."""
    if type(value) is np.ndarray or not is_frame(value):
        return ()
    names = value.column_names if library_of(value) == "pyarrow" else value.columns
    return tuple(map(str, names.tolist() if library_of(value) == "pandas" else names))


def row_labels(value: Any) -> Any:
    """The index of a pandas frame or series; `None` for anything else."""
    pandas = sys.modules.get("pandas")
    labelled = pandas and isinstance(value, pandas.DataFrame | pandas.Series)
    return value.index if labelled else None


def plain_matrix(frame: Any) -> np.ndarray | None:
    """The frame as one array, if its library can be trusted to make it."""
    match library_of(frame):
        case "pandas":
            dtypes = set(frame.dtypes.tolist())
            plain = all(isinstance(d, np.dtype) and d.kind in "iuf" for d in dtypes)
        case "polars":
            plain = all(dtype.is_float() for dtype in set(frame.dtypes))
        case _:
            plain = False
    return frame.to_numpy() if plain else None


def columns_of(frame: Any) -> list[Any]:
    match library_of(frame):
        case "pandas":
            return [series for _, series in frame.items()]
        case "polars":
            return frame.get_columns()
    return frame.columns


def frame_like(example: Any, matrix: np.ndarray, names: Any) -> Any:
    """A frame in the library of `example`, with its row labels."""
    library = sys.modules[str(library_of(example))]
    match library.__name__:
        case "pandas":
            return library.DataFrame(matrix, row_labels(example), names, copy=False)
        case "polars":
            return library.DataFrame(matrix, list(names), orient="row")
    return library.table(list(matrix.T), list(names))


def read_column(value: Any) -> Column:
    """A series of any library, an array or a list, with one axis."""
    match library_of(value):
        case "pandas":
            return _of_pandas(value)
        case "polars":
            return _of_polars(value)
        case "pyarrow":
            return _of_arrow(value)
    if np.ma.isMaskedArray(value):
        return Column.of_array(value.data, np.ma.getmaskarray(value))
    if not hasattr(value, "dtype"):
        # NumPy would make text of a NaN among text, and floats of integers among gaps.
        return Column.of_array(np.fromiter(value, object))
    return Column.of_array(np.asarray(value))


def _of_pandas(series: Any) -> Column:
    pandas, dtype = sys.modules["pandas"], series.dtype
    if isinstance(dtype, np.dtype):
        return Column.of_array(np.asarray(series))
    array = getattr(series, "array", series)
    if isinstance(dtype, pandas.CategoricalDtype):
        levels = _of_pandas(dtype.categories)
        return levels.take(array.codes, categorical=True, ordered=bool(dtype.ordered))
    if isinstance(dtype, pandas.ArrowDtype):
        return _of_arrow(sys.modules["pyarrow"].array(array))
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return Column("dates", array.tz_convert(None).to_numpy(), zone=dtype.tz)
    if hasattr(dtype, "numpy_dtype") and dtype.kind in "biuf":
        values = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return Column.of_array(values, np.asarray(array.isna()))
    if isinstance(dtype, pandas.SparseDtype):
        return Column.of_array(np.asarray(array))
    codes, levels = array.factorize()
    levels = np.asarray(levels, object)
    if isinstance(dtype, pandas.StringDtype):
        return Column("text", levels, codes)
    return Column.of_array(levels).take(codes)


def _of_polars(series: Any) -> Column:
    polars, dtype = sys.modules["polars"], series.dtype
    if dtype in (polars.String, polars.Categorical, polars.Enum):
        declared = dtype != polars.String
        if dtype != polars.Enum:
            levels = series.unique().drop_nulls().cast(polars.String).sort()
            series = series.cast(polars.Enum(levels))
        codes = series.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
        levels = series.dtype.categories.to_numpy()
        return Column("text", levels, codes, categorical=declared)
    if dtype == polars.Time:
        return Column("times", series.cast(polars.Duration("ns")).to_numpy())
    if dtype.is_decimal() and dtype.scale:
        series = series.cast(polars.Float64)
    elif dtype.is_decimal() or dtype in (polars.Int128, polars.UInt128):
        narrow = series.cast(polars.Int64, strict=False)
        if narrow.null_count() > series.null_count():
            return read_column(series.to_list())
        series = narrow
    if series.null_count() and (series.dtype.is_integer() or dtype == polars.Boolean):
        values = series.fill_null(strategy="zero").to_numpy()
        return Column.of_array(values, series.is_null().to_numpy())
    if dtype.is_nested():
        return read_column(series.to_list())
    zone = getattr(dtype, "time_zone", None)
    return dataclasses.replace(Column.of_array(series.to_numpy()), zone=zone)


def _of_arrow(array: Any) -> Column:
    arrow = sys.modules["pyarrow"]
    types, kind = arrow.types, array.type
    if types.is_string(kind) or types.is_string_view(kind):
        array = array.cast(arrow.large_string())
    if types.is_large_string(array.type):
        array = array.dictionary_encode()
    if isinstance(array, arrow.ChunkedArray):
        array = array.combine_chunks()
    if types.is_dictionary(array.type):
        codes = array.indices.cast(arrow.int64()).fill_null(-1).to_numpy()
        if not types.is_dictionary(kind):
            return Column("text", array.dictionary.to_numpy(zero_copy_only=False), codes)
        levels = _of_arrow(array.dictionary)
        return levels.take(codes, categorical=True, ordered=kind.ordered)
    if types.is_time(kind):
        ticks = array.cast(arrow.time64("ns")).view(arrow.duration("ns"))
        return Column("times", ticks.to_numpy(zero_copy_only=False))
    if array.null_count and (types.is_integer(kind) or types.is_boolean(kind)):
        values = array.fill_null(arrow.scalar(0).cast(kind)).to_numpy(zero_copy_only=False)
        return Column.of_array(values, array.is_null().to_numpy(zero_copy_only=False))
    if not types.is_primitive(kind):
        return read_column(array.to_pylist())
    column = Column.of_array(array.to_numpy(zero_copy_only=False))
    return dataclasses.replace(column, zone=getattr(kind, "tz", None))

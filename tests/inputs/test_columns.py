"""A column means the same in every library and type, to `lm` and to the array functions."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jaxlm

pl = pytest.importorskip("polars")

y = np.array([5.0, 1, 100, 3, 7, 200])
BIG = 1_234_567_890_123_456_789


def rows(low, high):
    """Labels for `y`: the means of the groups are 2 and 6, and two rows have none."""
    return [high, low, None, low, high, None]


def arrow_backed(array):
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


TEXT, IDS = rows("a", "b"), rows(BIG, BIG + 1)
DAYS = rows(dt.date(1500, 1, 1), dt.date(2999, 1, 1))
STAMPS = rows(dt.datetime(2024, 3, 1), dt.datetime(2024, 7, 1))
TIMES = rows(dt.time(6), dt.time(18))
ZONED = pd.Series(STAMPS).dt.tz_localize("Europe/Berlin")
LABELS = {
    "list": TEXT,
    "masked": np.ma.masked_equal([2, 1, 0, 1, 2, 0], 0),
    "big-endian": np.array(rows(1, 2), ">f8"),
    "numpy strings": np.array(TEXT, np.dtypes.StringDType(na_object=None)),
    "pandas text": pd.Series(TEXT),
    "pandas categories": pd.Categorical(TEXT, ["a", "unused", "b"]),
    "pandas periods": pd.Series(rows("2020Q1", "2020Q2"), dtype="period[Q]"),
    "pandas zoned": ZONED,
    "arrow view": pa.array(TEXT, pa.string_view()),
    "arrow chunks": pa.chunked_array([["b"], TEXT[1:]]),
    "arrow null index": pa.chunked_array([pa.array(pd.Categorical(TEXT))]),
    "arrow null level": pa.DictionaryArray.from_arrays(
        [2, 0, 1, 0, 2, 1], ["a", None, "b"]
    ),
    "arrow booleans": pa.array(rows(False, True)),
    "arrow times": pa.array(TIMES),
    "arrow zoned": pa.array(ZONED),
    "arrow-backed dictionary": arrow_backed(pa.array(pd.Categorical(TEXT))),
    "arrow-backed view": arrow_backed(pa.array(TEXT, pa.string_view())),
    "polars categories": pl.Series(TEXT, dtype=pl.Categorical),
    "polars enum": pl.Series(TEXT, dtype=pl.Enum(["a", "unused", "b"])),
    "polars times": pl.Series(TIMES),
    "polars booleans": pl.Series(rows(False, True)),
    "ids in a list": IDS,
    "ids in pandas": pd.Series(IDS, dtype="Int64"),
    "ids in arrow": pa.array(IDS),
    "ids in polars": pl.Series(IDS),
    "ids as decimals": pa.array(rows(Decimal(BIG), Decimal(BIG + 1))),
    "ids of 128 bits": pl.Series(rows(BIG**2, BIG**2 + 1), dtype=pl.Int128),
    "small 128 bits": pl.Series(rows(1, 2), dtype=pl.Int128),
    "far dates": DAYS,
    "far dates in polars": pl.Series(DAYS),
}


def frame_of(column):
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return pa.table({"y": y, "g": column})
    kind = {pl.Series: pl.DataFrame, pd.Series: pd.DataFrame}.get(type(column), dict)
    return kind({"y": y, "g": column})


@pytest.mark.parametrize("name", LABELS)
def test_labels(name):
    labels, fit = jaxlm.fit_groups(np.ones((6, 1)), y, LABELS[name], missing="drop")

    assert len(labels) == 2
    np.testing.assert_allclose(fit.coef[:, 0], [2, 6])


@pytest.mark.parametrize("column", [ZONED, pa.array(ZONED), pl.from_pandas(ZONED)])
def test_labels_keep_their_time_zone(column):
    labels, _ = jaxlm.fit_groups(np.ones((6, 1)), y, column, missing="drop")

    assert str(labels[0]) == "2024-03-01 00:00:00+01:00"


@pytest.mark.parametrize(
    "x",
    [
        np.array([0, 1, np.nan, 3], ">f8"),
        pd.Series([0, 1, None, 3], dtype="Int8"),
        pd.Series([0, 1, None, 3], dtype="category"),
        pd.Series([0, 1, None, 3], dtype="Sparse[float]"),
        pa.chunked_array([pa.array([0, 1, None, 3]).dictionary_encode()]),
        pa.array([Decimal(0), Decimal("1.0"), None, Decimal(3)]),
        pl.Series([0, 1, None, 3], dtype=pl.Int128),
        pl.Series([0, 1, None, 3], dtype=pl.Decimal(5, 2)),
        pl.Series([[0.0], [1], [None], [3]], dtype=pl.Array(pl.Float64, 1)),
    ],
    ids=lambda x: str(getattr(x, "type", None) or x.dtype),
)
def test_numbers(x):
    fit = jaxlm.fit(jaxlm.add_intercept(x), [1, 3, 0, 7], missing="drop")

    np.testing.assert_allclose(fit.coef, [1, 2])


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table, pd.DataFrame])
@pytest.mark.parametrize(
    ("column", "content"),
    [
        (STAMPS, "dates"),
        (DAYS, "dates"),
        (TIMES, "times"),
        (rows(dt.timedelta(1), dt.timedelta(2)), "durations"),
        (rows("1", "2"), "text"),
    ],
)
def test_what_is_no_number_is_refused_beside_numbers(library, column, content):
    with pytest.raises(TypeError, match=f"Column 'at' of `X`.*holds {content}"):
        jaxlm.fit(library({"x": y, "at": column}), y)


def test_polars_needs_no_extra():
    program = """
import sys
sys.modules.update(pandas=None, narwhals=None, pyarrow=None)
import jaxlm, polars as pl
d = pl.DataFrame({"x": [0, 1, 0, 1], "y": [1, 3, 5, 4], "g": list("aabb")})
labels, fit = jaxlm.fit_groups(jaxlm.add_intercept(d["x"]), d["y"], d["g"])
print(labels.tolist(), fit.coef.round().tolist())
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert result.stdout == "['a', 'b'] [[1.0, 2.0], [5.0, -1.0]]\n", result.stderr

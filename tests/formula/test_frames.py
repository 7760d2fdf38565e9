"""Frames as people have them give the answer of clean arrays."""

import datetime
import decimal
import pickle
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from references import assert_matches, textbook

import jaxlm

LIBRARIES = {
    "pandas": (lambda d: d, pd.DataFrame),
    "nullable": (pd.DataFrame.convert_dtypes, pd.DataFrame),
    "arrow-backed": (lambda d: d.convert_dtypes(dtype_backend="pyarrow"), pd.DataFrame),
    "objects": (lambda d: d.astype(object).where(d.notna(), None), pd.DataFrame),
    "dict": (lambda d: d.to_dict("list"), pd.DataFrame),
    "polars": (pl.from_pandas, pl.DataFrame),
    "arrow": (pa.Table.from_pandas, pa.Table),
}


def expected(y, *columns):
    return textbook(np.column_stack([np.ones(len(y)), *columns]), np.asarray(y, float))


@pytest.mark.parametrize("second", ["text", "boolean", "category"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_gaps_in_any_library(data, library, second):
    convert, table = LIBRARIES[library]
    rest = data[4:]
    reference = expected(rest.y, rest.x, rest.g == "b")
    kinds = {
        "text": data.g,
        "boolean": (data.g == "b").astype("boolean"),
        "category": data.g.astype("category"),
    }
    data["g"] = kinds[second]
    data.loc[0, "y"] = data.loc[1, "x"] = data.loc[2, "g"] = None
    data.loc[3] = None

    model = jaxlm.lm("y ~ x + g", convert(data))

    assert_matches(model.fit, reference)
    assert model.names[-1] == ("gTRUE" if second == "boolean" else "gb")
    assert "(4 observations deleted due to missingness)" in model.summary()
    assert np.isnan(model.residuals).tolist() == [True] * 4 + [False] * 36
    np.testing.assert_allclose(model.predict(convert(data))[1:], model.fitted[1:])
    results = (
        model.tidy(),
        model.glance(),
        model.vif(),
        model.influence(),
        jaxlm.anova(model),
    )
    assert all(isinstance(result, table) for result in results)
    assert isinstance(model.predict(convert(data), interval="prediction"), table)


def test_any_index_is_kept_and_never_used_to_pair_rows(data):
    data.index = [7, 7, "a", None] * 10

    model = jaxlm.lm("y ~ x + z", data)

    assert_matches(model.fit, expected(data.y, data.x, data.z))
    assert model.influence().index.equals(data.index)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "Int16", "float16"])
def test_products_of_narrow_numbers_do_not_overflow(data, dtype):
    a, b = data.z * 15.0, np.arange(40.0) * 3
    narrow = data.assign(a=a.astype(dtype), b=b.astype(dtype.lower()))

    model = jaxlm.lm("y ~ I(-a^3) + a:b", narrow)

    assert_matches(model.fit, expected(data.y, -(a**3), a * b))


@pytest.mark.parametrize(
    "library", ["pandas", "objects", "arrow-backed", "polars", "arrow"]
)
@pytest.mark.parametrize("form", ["date", "datetime", "zoned"])
def test_dates_count_days_from_1970(data, library, form):
    days = 18_000 + 7 * np.arange(40)
    stamps = pd.Series(pd.to_datetime(days, unit="D"))
    forms = {
        "date": stamps.dt.date,
        "datetime": stamps,
        "zoned": stamps.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    }
    data["day"] = forms[form]
    data.loc[0, "day"] = None

    model = jaxlm.lm("y ~ day + x", LIBRARIES[library][0](data))

    assert_matches(model.fit, expected(data.y[1:], days[1:], data.x[1:]), rtol=1e-7)
    new = {"day": [datetime.date(1970, 1, 3)], "x": 0}
    day = 2 - 9 / 24 * (form == "zoned")
    assert model.predict(new) == pytest.approx(model.coef.iloc[0] + day * model.coef["day"])


def test_decimals_and_jax_arrays_are_numbers(data):
    columns = {
        "y": data.y,
        "x": [decimal.Decimal(v) for v in data.x],
        "z": jax.numpy.array(data.z),
    }

    assert_matches(jaxlm.lm("y ~ x + z", columns).fit, expected(data.y, data.x, data.z))


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_categories_keep_their_order_and_lose_empty_levels(data, library):
    levels = ["unused", "b", "a"]
    data["g"] = pd.Categorical(data.g, levels)
    frame = LIBRARIES[library][0](data)
    if library == "polars":
        frame = frame.with_columns(pl.col("g").cast(pl.String).cast(pl.Enum(levels)))

    for columns in (frame, {name: frame[name] for name in "yxg"}):
        assert jaxlm.lm("y ~ x + g", columns).names[-1] == "ga"
    assert jaxlm.lm("y ~ x + relevel(factor(g), 2)", frame).names[-1].endswith(")b")
    assert (
        jaxlm.lm("y ~ x + C(g, contr.treatment(3, base = 3))", frame)
        .names[-1]
        .endswith(")1")
    )


def test_float32_levels_have_their_own_digits(data):
    model = jaxlm.lm("y ~ factor(dose)", data.assign(dose=np.float32(data.z % 3 / 10)))

    assert model.predict({"dose": [0.1]}) == pytest.approx(data.y[data.z % 3 == 1].mean())


def test_large_integers_stay_distinct_levels(data):
    data["id"] = 2**60 + np.arange(40) % 3

    assert jaxlm.lm("y ~ factor(id)", data).names[-1] == f"factor(id){2**60 + 2}"


@pytest.mark.parametrize(
    ("column", "written", "shown"),
    [
        ("lambda", "lambda", "lambda"),
        ("in", "in", "`in`"),
        ("Air.Flow.", "Air.Flow.", "Air.Flow."),
        ("my var (kg)", "`my var (kg)`", "`my var (kg)`"),
        ("größe", "größe", "größe"),
        ("log", "log", "log"),
        ("T", "T", "T"),
        (2019, "`2019`", "`2019`"),
        (
            "__import__('os').abort()",
            "`__import__('os').abort()`",
            "`__import__('os').abort()`",
        ),
    ],
)
def test_any_name(data, column, written, shown):
    frame = data.rename(columns={"x": column})[["y", column]]

    model = jaxlm.lm(f"y ~ . + log({written})", frame)

    assert model.names[1:] == [shown, f"log({shown})"]
    assert_matches(model.fit, expected(data.y, data.x, np.log(data.x)))
    assert model.test(f"log({shown}) = 0").pvalue == pytest.approx(model.fit.pvalue[2])


@pytest.mark.parametrize(
    "terms",
    [
        "np.log(x) + C(g)",
        "{log(x)} + C(g, Treatment(reference='a'))",
        "log(Q('x')) + C(g, levels=['a', 'b'])",
        "I(np.log(x) + x.mean() - np.mean(x)) + np.where(g == 'b', 1, 0)",
        "mine(x) + I((g != 'a') & (x > limit))",
    ],
)
def test_python_habits(data, terms):
    def mine(x):
        return np.log(x)

    limit = 0
    model = jaxlm.lm(f"y ~ {terms}", data)
    limit = 100  # noqa: F841

    assert_matches(model.fit, expected(data.y, np.log(data.x), data.g == "b"))
    np.testing.assert_allclose(model.predict(data[3:4]), model.fitted[3:4])


def test_keeps_its_own_copy_and_pickles(data):
    columns = {name: np.array(data[name]) for name in data}
    model = jaxlm.lm("y ~ ns(np.log(x), 2)", columns)
    before = model.predict(data)

    columns["x"][:] = columns["y"][:] = 1
    model = pickle.loads(pickle.dumps(model))

    np.testing.assert_allclose(model.residuals, data.y - before)
    np.testing.assert_array_equal(model.predict(data), before)


def test_another_number_of_rows_compiles_nothing(data):
    def work(n):
        frame = data.sample(n, replace=True, random_state=0)
        model = jaxlm.lm("y ~ x + g", frame)
        return model.summary(), model.tidy(), model.predict(frame, interval="confidence")

    work(5000)
    compiled = []

    def listen(event, *_, **__):
        compiled.extend([event] * ("compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    for n in (31, 1000, 70_000):
        work(n)
    jax.monitoring.unregister_event_duration_listener(listen)

    assert compiled == []


def test_extras_are_loaded_only_when_needed():
    program = """
import sys, jaxlm
print(sorted({"formulaic", "narwhals", "matplotlib", "pandas"} & set(sys.modules)))
sys.modules["formulaic"] = None
jaxlm.lm("y ~ x", {})
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert result.stdout == "[]\n"
    assert 'pip install "jaxlm[formula]"' in result.stderr

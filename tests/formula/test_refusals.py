"""Bad input names the column and the remedy."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxlm

MANY = " * ".join(f"I(x + {i})" for i in range(30))


@pytest.mark.parametrize(
    ("formula", "changes", "message"),
    [
        ("y ~ X", {}, "no column `X`. Did you mean `x`"),
        ("y ~ log(weigth)", {"weight": 1}, "`weigth`. Did you mean `weight`"),
        ("y ~ sqr(x)", {}, "calls `sqr`.*Did you mean `sqrt`"),
        ("y ~ x", {"x": [np.inf] + [1] * 39}, "`x` is infinite in row 0.*Drop"),
        ("y ~ scale(x)", {"x": [1] * 39 + [np.inf]}, "`x` is infinite in row 39"),
        ("y ~ log(z - 1)", {}, r"`log\(z - 1\)` is NaN or infinite.*`z` is 1"),
        ("sqrt(y - 5) ~ x", {}, r"`sqrt\(y - 5\)` is NaN"),
        ("y ~ I(log(x - 5) > 0)", {}, "is NaN or infinite"),
        (
            "y ~ x",
            {"x": ["1.5", "2", "?", "1,000"] * 10},
            r"`x` holds numbers.*factor\(x\)",
        ),
        ("y ~ x", {"y": ["1", "2"] * 20}, "`y` holds numbers stored as text"),
        (
            "y ~ log(x)",
            {"x": ["1", "2"] * 20},
            r"`log\(x\)`.*Convert numbers stored as text",
        ),
        ("y ~ I(x > 5)", {"x": ["1", "20"] * 20}, "Convert numbers stored as text"),
        ("y ~ x", {"x": [1, "a"] * 20}, r"`x` holds int \(1\) and str"),
        ("y ~ x", {"x": ["2020-01-02", "2021-03-04"] * 20}, r"dates.*as.Date\(x\)"),
        ("y ~ atan(x, z)", {}, "takes 1 positional"),
        ("y ~ poly(x, z, degree = 2)", {}, "one variable"),
        ("y ~ factor(z, labels = c('a', 'b'))", {}, "Give each one label"),
        ("y ~ x", {"x": 1j}, "`x` holds complex"),
        ("g ~ x", {}, "response `g` holds text"),
        ("y ~ g", {"y": [1, None] * 20}, "`g` has only one level, 'b'.*Remove"),
        ("y ~ x + z", {"z": None}, "No rows are left of 40: `z` is missing in 40"),
        ("y ~ poly(z, 2)", {"z": np.nan}, "No rows are left: `z` is missing in all"),
        ("y ~ poly(z, 9)", {}, "more than 9 distinct values"),
        ("y ~ poly(x, 1e9, raw = TRUE)", {}, "too large"),
        ("y ~ relevel(g, 'c')", {}, "'c' is not a level"),
        ("y ~ bs(x, knots = 20)", {}, "inside the boundary"),
        (f"y ~ {MANY}", {}, "too large"),
        ("~ x", {}, "needs a response"),
        ("y ~ x +", {}, "misplaced operator"),
        ("y ~ x z", {}, "misplaced operator"),
        ("y ~ log(x", {}, "closing bracket"),
        ("y ~ I(x +)", {}, "cannot be read"),
        ("y ~ 2 * x", {}, r"inside `I\(\)`"),
        ("y ~ x^0.5", {}, r"inside `I\(\)`"),
        ("y ~ x + (1 | g)", {}, "no random effects"),
        ("y ~ I(x[1])", {}, "indexing"),
        ("y ~ mean(x)", {}, "one value for each of the 40 rows"),
        ("y ~ `x", {}, "stray"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_formula_and_data(data, formula, changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxlm.lm(formula, data.assign(**changes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "zz"}, "Did you mean `z`"),
        ({"weights": "g"}, "weights `g` hold text"),
        ({"weights": -np.ones(40)}, "not negative"),
        ({"weights": np.zeros(40)}, "No rows are left"),
        ({"weights": np.ones(3)}, "has 40 rows"),
        ({"cov": "hc3"}, "Did you mean 'HC3'"),
        ({"cov": "HC3", "clusters": "g"}, "Pass only one"),
        ({"by": 3}, "name of a column"),
    ],
)
def test_options(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxlm.lm("y ~ x + z", data, **options)


def test_what_is_not_a_frame(data):
    for frame, message in [
        (data.to_numpy(), "is a ndarray"),
        (pl.from_pandas(data).lazy(), "collect"),
        (data[:0], "no rows"),
        ({"y": [1, 2], "x": [1]}, "one value per row"),
        (pd.concat([data, data.x], axis=1), "2 columns named `x`"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            jaxlm.lm("y ~ x", frame)


@pytest.mark.parametrize("n", [2_000, 300_000])
def test_an_id_column_is_refused_before_its_matrix_is_made(n):
    frame = {"y": np.arange(n) % 7, "id": [f"u{i}" for i in range(n)]}

    with pytest.raises(ValueError, match=f"too large.*`id` makes {n - 1:,}"):
        jaxlm.lm("y ~ .", frame)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"x": [1], "g": ["c"]}, "`g` has the level 'c'.*'a', 'b'"),
        ({"x": [1]}, "`new` has no column `g`"),
        ({"x": ["1"], "g": ["a"]}, "numbers"),
        ({"x": [0], "g": ["a"]}, "NaN or infinite"),
    ],
)
def test_predict(data, new, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxlm.lm("y ~ log(x) + g", data).predict(new)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("as.numeric(factor(g))", "level 'c'"),
        ("I(ordered(g) > 'a')", "level 'c'"),
        ("np.cumsum(x)", "depends on the others"),
        ("log(outside)", "no column `outside`"),
    ],
)
def test_predict_invents_nothing(data, term, message):
    outside = data.x * 2  # noqa: F841
    model = jaxlm.lm(f"y ~ z + {term}", data)

    with pytest.raises(ValueError, match=message):
        model.predict(data.assign(g="c"))


def test_a_series_from_outside_must_line_up(data):
    outside = data.x[::-1]  # noqa: F841
    with pytest.raises(ValueError, match="different orders"):
        jaxlm.lm("y ~ log(outside)", data)


def test_a_bad_value_in_a_row_that_does_not_count_is_no_fault(data):
    clean = jaxlm.lm("y ~ log(x) + g", data[2:])
    data.loc[:1, "x"], data.loc[0, "y"] = 0, None

    model = jaxlm.lm("y ~ log(x) + g", data, weights=np.arange(40) != 1)

    np.testing.assert_allclose(model.coef, clean.coef)


def test_anova_needs_nested_models_of_the_same_rows(data):
    model = jaxlm.lm("y ~ x + g", data)
    for other, message in [
        (jaxlm.lm("y ~ z + poly(z, 2)", data), "not nested"),
        (jaxlm.lm("y ~ x * g", data.assign(x=data.x.shift())), "different rows"),
        (jaxlm.lm("log(y) ~ x * g", data), "different responses"),
        (jaxlm.lm("y ~ x * g", data, weights="z"), "different weights"),
        (model.fit, "got a Fit"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            jaxlm.anova(model, other)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("G = 0", "Did you mean `gb`"),
        ("x * gb = 0", "linear"),
        ("x =", "linear"),
        ("x > 0", "`>`"),
    ],
)
def test_hypotheses(data, text, message):
    with pytest.raises(ValueError, match=message):
        jaxlm.lm("y ~ x + g", data).test(text)

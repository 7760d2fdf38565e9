"""Row labels and column names agree, or the call raises. Results per row keep them."""

import pickle

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from references import problem

import jaxlm

ARRAY, RESPONSE = problem()
INDEX = pd.Index(range(100, 130), name="id")
X = pd.DataFrame(ARRAY, INDEX, ["const", "u", "v"])
y = pd.Series(RESPONSE, INDEX)
Y = pd.DataFrame({"a": y, "b": y**2, "c": y**3})
SWAPPED = pd.Series({"u": 1, "v": -1, "const": 0})
COEF = np.linalg.lstsq(ARRAY, RESPONSE)[0]
KEY = np.zeros(2, np.uint32)


@pytest.fixture(params=["pandas", "polars", "pyarrow"])
def convert(request):
    library = pytest.importorskip(request.param)
    if library is pa:
        return lambda frame: pa.Table.from_pandas(frame, preserve_index=False)
    return getattr(library, "from_pandas", pd.DataFrame)


def test_add_intercept_keeps_the_names(convert):
    design = jaxlm.add_intercept(convert(X[["u", "v"]]))
    fit = jaxlm.fit(design, RESPONSE)

    assert type(design) is type(convert(X))
    np.testing.assert_allclose(design @ COEF, ARRAY @ COEF)
    np.testing.assert_allclose(fit.predict(convert(X)), ARRAY @ COEF)
    assert "\n(Intercept) " in fit.summary()
    for other in X[["v", "u"]], X[["u", "v"]].rename(columns={"v": "w"}):
        with pytest.raises(ValueError, match=r"where the fit has.*'u', 'v'\]"):
            fit.predict(jaxlm.add_intercept(convert(other)))


@pytest.mark.parametrize(
    "carry",
    [
        jax.jit(lambda fit: fit),
        lambda fit: jax.tree.map(np.copy, fit),
        lambda fit: pickle.loads(pickle.dumps(fit)),
        lambda fit: fit[::-1][::-1],
    ],
    ids=["jit", "map", "pickle", "index"],
)
def test_a_fit_keeps_its_names(carry):
    fit = carry(jaxlm.fit(X, Y))

    with pytest.raises(ValueError, match="`X` has 'v' where the fit has 'u'"):
        fit.predict(X[["const", "v", "u"]])
    with pytest.raises(ValueError, match="`y` has 'c' where the fit has 'a'"):
        fit.residuals(X, Y[["c", "b", "a"]])


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.t_test(SWAPPED),
        lambda fit: fit.t_test(value=SWAPPED),
        lambda fit: fit.f_test(SWAPPED.to_frame().T),
        lambda fit: fit.constrain(SWAPPED),
        lambda fit: fit.conf_region(SWAPPED),
        lambda fit: fit.conf_region().contains(SWAPPED),
        lambda _: jaxlm.power([1, 2, 3], 1, X, SWAPPED),
        lambda _: jaxlm.simulate(KEY, SWAPPED, 1, X, draws=2),
        lambda _: jaxlm.log_likelihood(SWAPPED, 1, X, y),
        lambda _: jaxlm.permutation_test(KEY, X, y, SWAPPED),
        lambda _: jaxlm.lm("y ~ u + v", X.assign(y=y)).fit.t_test(SWAPPED),
    ],
)
def test_coefficients_named_in_another_order(call):
    with pytest.raises(ValueError, match="has 'u' where"):
        call(jaxlm.fit(X, y))


def test_names_that_agree_or_are_only_positions():
    fit = jaxlm.fit(X, y)

    for c in SWAPPED[X.columns], pd.Series([0, 1, -1]):
        assert fit.t_test(c).estimate == pytest.approx(COEF[1] - COEF[2])
    unnamed = jaxlm.add_intercept(pd.DataFrame(ARRAY[:, 1:]))
    np.testing.assert_allclose(fit.predict(unnamed), ARRAY @ COEF)
    with pytest.raises(ValueError, match="has '2' where"):
        jaxlm.fit(pd.DataFrame(ARRAY), RESPONSE).predict(pd.DataFrame(ARRAY)[[2, 1, 0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxlm.fit(jaxlm.add_intercept(X.u.sort_values()), y), "different orders"),
        (lambda: jaxlm.fit(X.drop(103), y.drop(120)), "104 stands beside 103"),
        (lambda: jaxlm.fit(X, y.reset_index(drop=True)), "100 stands beside 0"),
        (lambda: jaxlm.fit(X, Y, weights=Y[["b", "a", "c"]] ** 2), "where `y` has 'a'"),
        (lambda: jaxlm.fit(X, y).predict_interval(X, weights=y[::-1] ** 2), "orders"),
        (lambda: jaxlm.fit_nonlinear(lambda c, x: c * x, [1], X.u, y[::-1]), "orders"),
        (lambda: jaxlm.lm("u ~ v", X, weights=pd.Series(np.ones(30))), "stands beside"),
    ],
)
def test_rows_that_do_not_line_up(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_results_per_row_keep_the_index():
    fit, model = jaxlm.fit(X, y), jaxlm.lm("y ~ u + v", X.assign(y=y))
    fitted = pd.Series(ARRAY @ COEF, INDEX)

    for result in fit.predict(X), y - fit.residuals(X, y), model.fitted, model.predict(X):
        pd.testing.assert_series_equal(result, fitted)
    pd.testing.assert_series_equal(fit.predict_interval(X).mean(axis=1), fitted)
    pd.testing.assert_series_equal(model.residuals, y - fitted)
    pd.testing.assert_series_equal(jaxlm.fit(X, Y)[:2].predict(X).a, fitted.rename("a"))
    influence = jaxlm.influence(X, y)
    assert influence.leverage.index.equals(INDEX)
    assert repr(influence) == repr(jaxlm.influence(ARRAY, RESPONSE))

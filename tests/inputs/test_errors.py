import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from references import problem

import jaxlm

X, y = problem()
DATES = np.arange(30).astype("datetime64[D]")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"X": X + 1j}, TypeError, "`X`.*complex"),
        ({"X": scipy.sparse.csr_array(X)}, TypeError, "sparse.*todense"),
        ({"y": y.astype(str)}, TypeError, "`y`.*text"),
        ({"X": pd.DataFrame({"a": y, "b": "7"})}, TypeError, "text.*'7'"),
        ({"y": DATES}, TypeError, "dates"),
        ({"X": pd.DataFrame({"a": y, "b": DATES})}, TypeError, "dates"),
        ({"y": None}, TypeError, "`y` is a NoneType"),
        ({"X": [X, X[:5]]}, ValueError, "ragged.*weight 0"),
        ({"X": y}, ValueError, r"\(30,\).*add_intercept"),
        ({"X": X.T}, ValueError, "`X` looks transposed"),
        ({"y": np.stack([y, y])}, ValueError, "`y` looks transposed"),
        ({"y": y[1:]}, ValueError, r"\(29,\).*\(30,\)"),
        ({"X": np.stack([X, X])}, ValueError, "broadcast_to"),
        ({"X": np.empty((30, 20_001))}, ValueError, "20,000 columns"),
        ({"weights": np.ones(3)}, ValueError, r"\(3,\).*\(30,\)"),
        ({"weights": 2 - np.arange(30)}, ValueError, r"negative.*-1 at \[3\]"),
        ({"cov": "HC4"}, ValueError, "'HC4'.*'HC3'"),
        ({"cov": "HC1", "clusters": y > 0}, ValueError, "only one"),
        ({"clusters": [1, 2]}, ValueError, r"\(2,\).*one label per row"),
        ({"missing": "dorp"}, ValueError, "Did you mean 'drop'"),
        ({"X": pd.DataFrame(X), "y": pd.Series(y)[::-1]}, ValueError, "different orders"),
    ],
)
def test_fit_names_the_fault(changes, error, message):
    with pytest.raises(error, match=message):
        jaxlm.fit(**{"X": X, "y": y, **changes})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.conf_int(95), "For 95%, pass 0.95"),
        (lambda fit: fit.conf_int(np.nan), "between 0 and 1"),
        (lambda fit: fit.predict(X[:, 1:]), "add_intercept"),
        (lambda fit: fit.predict(X[0]), r"X\[None\]"),
        (lambda fit: fit.residuals(X, y[:, None]), r"\(30, 1\)"),
        (lambda fit: fit.t_test([0, 1]), r"\(2,\).*the intercept too"),
        (lambda fit: fit.t_test(alternative="two.sided"), "Did you mean 'two-sided'"),
        (lambda fit: fit.f_test(np.ones((3, 2))), "transposed"),
        (lambda fit: fit.f_test(np.eye(3), [0, 1]), r"`b`.*\(2,\).*each row"),
        (lambda fit: fit.f_test(b=1), "no `A`"),
        (lambda fit: fit.constrain([0, np.nan, 1]), "`A` holds NaN"),
        (lambda fit: fit.z_test(sigma=-1), "`sigma` is -1"),
        (lambda fit: fit.conf_region().boundary(), "2 dimensions.*has 3"),
        (lambda fit: fit.conf_region().contains([0, 1]), r"`point`.*\(2,\)"),
        (
            lambda _: jaxlm.fit(X, y, weights=y**2).predict_interval(X),
            "new rows' `weights`",
        ),
        (
            lambda _: jaxlm.power([0, 0, 1], 1, X, np.eye(3), alternative="less"),
            "single row",
        ),
        (lambda _: jaxlm.power([0, 0, 1], 1, X, [0, 0, 1], alpha=5), "For 5%, pass 0.05"),
        (lambda fit: fit.summary(["a", "b"]), "2 entries.*3 coefficients"),
    ],
)
def test_methods_name_the_fault(call, message):
    with pytest.raises(ValueError, match=message):
        call(jaxlm.fit(X, y))


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.constrain([0, 0, 1]),
        lambda fit: fit.lr_test(),
        lambda fit: fit.z_test(sigma=1),
        lambda fit: fit.f_test(sigma=1),
        lambda fit: fit.sigma_conf_int(),
        lambda fit: fit.predict_interval(X),
    ],
)
def test_a_robust_fit_refuses_what_needs_equal_variances(call):
    with pytest.raises(ValueError, match=r"needs equal variances.*HC3"):
        call(jaxlm.fit(X, y, cov="HC3"))

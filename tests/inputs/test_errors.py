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
        (lambda fit: fit.summary(["a", "b"]), "2 entries.*3 coefficients"),
    ],
)
def test_methods_name_the_fault(call, message):
    with pytest.raises(ValueError, match=message):
        call(jaxlm.fit(X, y))

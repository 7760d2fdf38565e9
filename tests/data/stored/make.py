"""Store fits, and their answers, with the jaxlm that Python finds: `make.py NAME`.

Run it once with each release that has a new format, with `tests` on the path, and
never again for an old one.
"""

import json
import pickle
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from references import as_fit, parabola

import jaxlm

FIELDS = "coef", "stderr", "pvalue", "r_squared", "min_norm_coef"

if __name__ == "__main__":
    rng = np.random.default_rng(7)
    X, Y = jaxlm.add_intercept(rng.normal(size=(12, 2))), rng.normal(size=(12, 5))
    fits = {
        "named": jaxlm.fit(pd.DataFrame(X, columns=["one", "a", "b"]), Y[:, 0]),
        "float32": jaxlm.fit(X[:, [0, 1, 1]].astype("f4"), Y.astype("f4")),
        "robust": jaxlm.fit(X, Y[:, 0], weights=np.arange(12), cov="HC1"),
        "constrained": jaxlm.fit(X, Y[:, 0]).constrain([0, 1, 1]),
        "moderated": jaxlm.moderate(jaxlm.fit(X, Y)),
        "nonlinear": jaxlm.fit_nonlinear(parabola, [1, 1, 1], X[:, 1], Y[:, 0]),
    }
    # 0.2.1, which made the unnumbered sample, has none of these.
    fits["absorbed"] = jaxlm.fit(X[:, 1:], Y[:, 0], absorb=np.arange(12) % 3, cov="HAC")
    fits["correlated"] = jaxlm.fit(X, Y, correlation=jaxlm.AR1(0.5))
    fits["compressed"] = jaxlm.compress(X, Y).discount(0.9)
    with jax.enable_x64(True):
        fits["timestamps"] = jaxlm.fit(X + np.array([0, 1.7e9, 0]), Y[:, 0])
        answers = {
            name: {
                field: np.asarray(getattr(as_fit(fit), field)).tolist() for field in FIELDS
            }
            for name, fit in fits.items()
        }
    path = Path(__file__).parent / sys.argv[1]
    path.with_suffix(".pickle").write_bytes(pickle.dumps(fits))
    path.with_suffix(".json").write_text(json.dumps(answers) + "\n")

"""Tests and estimates that name the coefficients."""

from collections.abc import Sequence

import numpy as np

from jaxlm._analysis import expressions
from jaxlm._analysis.regression import Regression
from jaxlm._model.contrasts import inestimable
from jaxlm._model.outcomes import FTest
from jaxlm._runtime import calls

_MOST_NAMED = 4


def test(model: Regression, hypotheses: str | Sequence[str]) -> FTest:
    A, b = expressions.read(hypotheses, model.names, model.terms)
    batch = model.fit.coef.shape[:-1]
    fits = model.tables.fits(batch) if batch else None
    return model.fit.f_test(A, b)._described(fits, _why_open(model, A))


def _why_open(model: Regression, A: np.ndarray) -> list[str]:
    """The summary has a number for a coefficient that only the dropping of others fixes."""
    design = model.estimates.design
    if not design.aliased.any():
        return []
    open_ = calls.on_host(inestimable, design, A).any(-1)
    if not open_.any():
        return []
    aliased = np.flatnonzero(design.aliased[open_].any(0))
    shown = [f"`{model.names[j]}`" for j in aliased[:_MOST_NAMED]]
    listed = ", ".join(shown + ["..."] * (len(aliased) > _MOST_NAMED))
    return [
        f"NaN: the hypothesis depends on what the data cannot estimate ({listed}).",
        "The summary sets such coefficients to 0. To test under that assumption, remove",
        "their terms; `anova` and `drop1` test the part of a term that can be estimated.",
    ]

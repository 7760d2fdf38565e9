"""The linear model as pure JAX functions."""

from jaxlm._likelihood.maximum import maximize_likelihood
from jaxlm._likelihood.nonlinear import fit_nonlinear
from jaxlm._likelihood.normal import (
    cramer_rao_bound,
    fisher_information,
    log_likelihood,
    score,
)
from jaxlm._model.diagnostics import influence, vif
from jaxlm._model.fitting import add_intercept, fit
from jaxlm._model.planning import power, simulate
from jaxlm._model.result import Fit

__all__ = [
    "Fit",
    "add_intercept",
    "cramer_rao_bound",
    "fisher_information",
    "fit",
    "fit_nonlinear",
    "influence",
    "log_likelihood",
    "maximize_likelihood",
    "power",
    "score",
    "simulate",
    "vif",
]

"""The linear model as pure JAX functions."""

from jaxlm._formula.api import anova, lm
from jaxlm._likelihood.maximum import maximize_likelihood
from jaxlm._likelihood.nonlinear import fit_nonlinear
from jaxlm._likelihood.normal import (
    cramer_rao_bound,
    fisher_information,
    log_likelihood,
    score,
)
from jaxlm._many.chunks import fit_chunks
from jaxlm._many.groups import fit_groups
from jaxlm._model.diagnostics import influence, vif
from jaxlm._model.fitting import add_intercept, fit
from jaxlm._model.planning import power, simulate
from jaxlm._model.result import Fit

__all__ = [
    "Fit",
    "add_intercept",
    "anova",
    "cramer_rao_bound",
    "fisher_information",
    "fit",
    "fit_chunks",
    "fit_groups",
    "fit_nonlinear",
    "influence",
    "lm",
    "log_likelihood",
    "maximize_likelihood",
    "power",
    "score",
    "simulate",
    "vif",
]

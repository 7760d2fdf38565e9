"""The linear model as pure JAX functions."""

from jaxlm._model.diagnostics import influence, vif
from jaxlm._model.fitting import add_intercept, fit
from jaxlm._model.planning import power, simulate
from jaxlm._model.result import Fit

__all__ = ["Fit", "add_intercept", "fit", "influence", "power", "simulate", "vif"]

"""The linear model as pure JAX functions."""

from jaxlm._analysis.api import anova, lm, manova, nls, step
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
from jaxlm._many.hits import scan_hits
from jaxlm._many.moderation import moderate
from jaxlm._many.multiplicity import adjust_pvalues
from jaxlm._many.permutations import permutation_test
from jaxlm._many.rolling import fit_rolling
from jaxlm._many.scanning import scan
from jaxlm._model.compressed import Compressed, compress
from jaxlm._model.diagnostics import influence, vif
from jaxlm._model.fitting import add_intercept, fit
from jaxlm._model.planning import power, simulate
from jaxlm._model.result import Fit
from jaxlm._model.ridge import ridge
from jaxlm._model.whitening import AR1

__version__ = "0.3.0"

__all__ = [
    "AR1",
    "Compressed",
    "Fit",
    "add_intercept",
    "adjust_pvalues",
    "anova",
    "compress",
    "cramer_rao_bound",
    "fisher_information",
    "fit",
    "fit_chunks",
    "fit_groups",
    "fit_nonlinear",
    "fit_rolling",
    "influence",
    "lm",
    "log_likelihood",
    "manova",
    "maximize_likelihood",
    "moderate",
    "nls",
    "permutation_test",
    "power",
    "ridge",
    "scan",
    "scan_hits",
    "score",
    "simulate",
    "step",
    "vif",
]

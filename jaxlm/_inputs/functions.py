"""The pickles of nonlinear fits from jaxlm 0.2.1 look for this class here."""

from jaxlm._likelihood.user_functions import Static

__all__ = ["Static"]

"""Tail probabilities and quantiles."""

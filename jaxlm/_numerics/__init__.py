"""Least squares and tail probabilities on arrays, with no statistics."""

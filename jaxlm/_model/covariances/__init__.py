"""Robust covariances. Each has a file, and says how the rows' scores are summed."""

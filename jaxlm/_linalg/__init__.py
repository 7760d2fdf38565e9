"""Least squares: rows to a triangle, its rank, the solution and its derivatives."""

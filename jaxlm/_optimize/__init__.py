"""Iterations that find an optimum, and the derivatives of what they find."""

"""Data frames and formulas to arrays. Only `api` may be imported without the extras."""

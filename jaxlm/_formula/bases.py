"""Transforms that learn from the data. Each keeps what it learned in its `_state`."""

__lazy_modules__ = ["scipy.interpolate"]

from typing import Any

import numpy as np
from formulaic import transforms
from scipy.interpolate import BSpline

from jaxlm._formula.limits import check_size, read_count
from jaxlm._formula.values import Matrix, as_numbers

type State = dict[str, Any]


def scale(x: Any, center: Any = True, scale: Any = True, *, _state: State) -> Any:
    """A number, instead of `TRUE`, is used as it is."""
    values = as_numbers(x)
    if not _state:
        mean = np.nanmean(values, 0) * center if isinstance(center, bool) else center
        count = np.maximum((~np.isnan(values)).sum(0) - 1, 1)
        spread = np.sqrt(np.nansum((values - mean) ** 2, 0) / count)
        _state.update(
            mean=mean,
            spread={True: spread, False: 1}[scale] if isinstance(scale, bool) else scale,
        )
    scaled = (values - _state["mean"]) / _state["spread"]
    return x._replace(values=scaled) if scaled.ndim == 2 else scaled


def center(x: Any, *, _state: State) -> Any:
    return scale(x, scale=False, _state=_state)


def poly(x: Any, *order: Any, degree: Any = 1, raw: bool = False, _state: State) -> Matrix:
    x = as_numbers(x)
    if x.ndim != 1 or len(order) > 1 or any(map(np.ndim, order)):
        raise ValueError(
            "`poly` takes one variable. For two, write `poly(a, 2) * poly(b, 2)`"
        )
    degree = read_count("degree", order[0] if order else degree, 1)
    if not _state:
        check_size(len(x), degree, "Lower the degree.")
        known = x[~np.isnan(x)]
        if not raw and all(len(np.unique(a)) <= degree for a in (known[:1000], known)):
            raise ValueError(
                f"degree {degree} needs more than {degree} distinct values. Lower it"
            )
        _state["learned"] = {}
    return Matrix.numbered(
        np.asarray(transforms.poly(x, degree, bool(raw), _state=_state["learned"]))
    )


def bs(
    x: Any,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: bool = False,
    Boundary_knots: Any = None,
    *,
    _state: State,
) -> Matrix:
    """B-splines, continued as polynomials beyond the boundary."""
    x, degree = as_numbers(x), read_count("degree", degree, 1)
    if not _state:
        _state["spline"] = _spline(x, df, degree + intercept, knots, Boundary_knots, degree)
    return Matrix.numbered(_state["spline"](x)[:, 1 - intercept :])


def ns(
    x: Any,
    df: Any = None,
    knots: Any = None,
    intercept: bool = False,
    Boundary_knots: Any = None,
    *,
    _state: State,
) -> Matrix:
    """Natural cubic splines: straight beyond the boundary."""
    x = as_numbers(x)
    if not _state:
        _state["spline"] = _spline(x, df, 1 + intercept, knots, Boundary_knots, 3)
    spline, kept = _state["spline"], slice(1 - intercept, None)
    ends = spline.t[[0, -1]]
    inside = x.clip(*ends)
    basis = spline(inside) + spline(inside, 1) * (x - inside)[:, None]
    # The combinations without curvature at either end.
    straight = np.linalg.qr(spline(ends, 2)[:, kept].T, mode="complete")[0][:, 2:]
    return Matrix.numbered(basis[:, kept] @ straight)


def _spline(
    x: np.ndarray, df: Any, fewest: int, knots: Any, boundary: Any, degree: int
) -> Any:
    """Each degree of freedom beyond the `fewest` adds a knot at a quantile."""
    low, high = np.sort(boundary) if boundary is not None else (np.nanmin(x), np.nanmax(x))
    if knots is None:
        count = 0 if df is None else read_count("df", df, fewest) - fewest
        check_size(len(x), count + fewest, "Lower `df`.")
        knots = np.quantile(
            x[(x >= low) & (x <= high)], np.arange(1, count + 1) / (count + 1)
        )
    knots = np.sort(np.atleast_1d(knots))
    if not (low < high and (low <= knots).all() and (knots <= high).all()):
        raise ValueError(
            f"the knots {knots.tolist()} must lie inside the boundary, {low:g} to "
            f"{high:g}. Lower `df`, or choose `knots`"
        )
    every = np.r_[[low] * (degree + 1), knots, [high] * (degree + 1)]
    # As in R, a knot on the upper boundary adds only a column of zeros.
    count, spare = len(every) - degree - 1, int((knots == high).sum())
    return BSpline(every[: len(every) - spare], np.eye(count - spare, count), degree)

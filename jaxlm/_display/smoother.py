"""Cleveland's robust locally weighted regression (1979), to guide the eye in a plot."""

import numpy as np

_SPAN = 2 / 3
_ROUNDS = 4
# So wide a window is as well drawn from this many rows, at this many places.
_MOST_ROWS = 20_000
_PLACES = 60


def lowess(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Places along `x`, and the smooth of `y` at them."""
    order = np.argsort(x, kind="stable")
    order = order[np.linspace(0, len(x) - 1, min(len(x), _MOST_ROWS)).astype(int)]
    x, y = x[order], y[order]
    even = np.linspace(x[0], x[-1], _PLACES)
    ranks = np.r_[
        np.searchsorted(x, even).clip(max=len(x) - 1),
        np.linspace(0, len(x) - 1, _PLACES).astype(int),
    ]
    places = np.unique(x[ranks])
    gaps = x - places[:, None]
    neighbours = min(max(int(_SPAN * len(x) + 1e-7), 2), len(x))
    reach = np.partition(np.abs(gaps), neighbours - 1)[:, [neighbours - 1]]
    near = np.where(gaps == 0, 1, (1 - _share(gaps, reach) ** 3) ** 3)
    trust, smooth = np.ones(len(x)), np.zeros(len(places))
    for _ in range(_ROUNDS):
        weights = near * trust
        weights = np.where(weights.any(1, keepdims=True), weights, near)
        weights /= weights.sum(1, keepdims=True)
        centre = (weights * gaps).sum(1, keepdims=True)
        spread = (weights * (gaps - centre) ** 2).sum(1, keepdims=True)
        # Where the neighbours hardly differ in x, the line is flat.
        spread[spread <= (1e-3 * np.ptp(x)) ** 2] = np.inf
        smooth = (weights * (1 - centre * (gaps - centre) / spread)) @ y
        misses = y - np.interp(x, places, smooth)
        trust = (1 - _share(misses, 6 * np.median(np.abs(misses))) ** 2) ** 2
    return places, smooth


def _share(values: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """The size of each value as a share of the limit, at most 1."""
    size = np.abs(values)
    return np.divide(size, limit, out=np.ones_like(size), where=size < limit)

"""Numbers as R prints them: a column shares one notation and one count of decimals."""

import math
from collections.abc import Iterable

import numpy as np

_EPS = float(np.finfo(np.float64).eps)
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"


def column(values: Iterable[float], digits: int) -> list[str]:
    """Show each value to at least `digits` significant digits, in the narrower notation."""
    values = [float(v) + 0.0 for v in values]
    needs = [_needs(v, digits) for v in values if math.isfinite(v)] or [(1, 0)]
    decimals = max(max(shown - 1 - exponent, 0) for shown, exponent in needs)
    specs = f".{decimals}f", f".{max(shown for shown, _ in needs) - 1}e"
    spec = min(specs, key=lambda s: max((len(format(v, s)) for v in values), default=0))
    return [format(v, spec).replace("nan", "NaN").replace("inf", "Inf") for v in values]


def zap(values: np.ndarray, digits: int) -> np.ndarray:
    """Rounded to the decimals at which the largest shows about `digits` digits."""
    largest = np.abs(values).max()
    return (
        values.round(max(0, math.floor(digits - math.log10(largest) + 0.5)))
        if largest
        else values
    )


def estimates(values: np.ndarray, digits: int) -> list[str]:
    """Coefficients and their errors, to the decimals that the smallest one needs."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    leading = 1 + math.floor(math.log10(sizes.min())) if sizes.size else 0
    return column((round(float(v), max(1, digits - leading)) for v in values), digits)


def pvalues(values: np.ndarray, digits: int) -> list[str]:
    """Small and large p-values each get their notation, and negligible ones a bound."""
    cells = np.full(len(values), "NaN", object)
    large, negligible = values >= 1e-4, values < _EPS
    for group in (large, (values >= _EPS) & ~large):
        cells[group] = column(values[group], digits)
    width = max(map(len, cells[values >= _EPS]), default=0)
    cells[negligible] = "< 2e-16" if width > 6 else "<2e-16"
    return cells.tolist()


def pvalue(value: float, digits: int) -> str:
    return "< 2.2e-16" if value < _EPS else column([value], digits)[0]


def stars(pvalue: float) -> str:
    return next((mark for bound, mark in _STARS if pvalue <= bound), "")


def _needs(value: float, digits: int) -> tuple[int, int]:
    """How many of the first `digits` digits are not trailing zeros, and the exponent."""
    mantissa, exponent = f"{abs(value):.{digits - 1}e}".split("e")
    return max(len(mantissa.replace(".", "").rstrip("0")), 1), int(exponent)

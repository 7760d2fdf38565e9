"""What counts as rounding error: the rules for rank and for an exact fit.

Every rule works on single numbers, with the `where`, `maximum` and `minimum` of a
namespace `xp`. So NumPy, JAX and the compiled kernel all follow this one copy.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxlm._linalg.tolerances import exact_tolerance, growth_limit, rank_tolerance

# The grades of a column, by the digits that its values have. Rows merge by the largest.
WHOLE, SHORT, SINGLE, FULL = 0.0, 1.0, 2.0, 3.0

SINGLE_EPS = float(np.finfo(np.float32).eps)
# A float64 has this many more bits than a float32.
_EXTRA_BITS = 29
# Text with 15 digits changes up to this many of the last bits.
_TEXT_BITS = 6
# Rounding to float32 would seldom leave this many bits zero in all of a column's values.
_SPARE_BITS = 4
# The sums in a factorisation leave up to this many roundings of a column's spread.
_OF_ARITHMETIC = 16
# Rounding in the design is never blamed for more than this share of a response's spread.
_MOST_BLAMED = 1e-3


def integer_type(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{dtype.itemsize}")


def smallest_square(dtype: np.dtype) -> float:
    """Below this, a sum of squares has lost digits to underflow."""
    return float(np.finfo(dtype).tiny / np.finfo(dtype).eps)


def unit_scale(xp: Any, dtype: np.dtype, size: Any) -> tuple[Any, Any]:
    """The power of two that takes `size` to between 1 and 2, and its inverse; 1 for 0."""
    info, integer = np.finfo(dtype), integer_type(dtype)
    size = xp.minimum(xp.maximum(size, float(info.tiny)), 0.25 / float(info.tiny))
    one, exponent = (int(np.array(a, dtype).view(integer)) for a in (1, np.inf))
    power = xp.where(size > float(info.tiny), size.view(integer) & exponent, one)
    return (2 * one - power).view(dtype), power.view(dtype)


def marks(xp: Any, dtype: np.dtype, values: Any) -> tuple[Any, Any]:
    """Two patterns of bits, whose bitwise OR over a column gives its `grade`."""
    integer, size = integer_type(dtype), abs(values)
    fraction = size.view(integer) ^ xp.rint(size).view(integer)
    return fraction, size.view(integer) + (1 << _TEXT_BITS - 1)


def grade(
    xp: Any, dtype: np.dtype, fraction: Any, bits: Any, every: Any = lambda flag: flag
) -> Any:
    """Whether a column holds whole numbers, short ones such as 0.25, or float32 values.

    Pass the OR of its `marks`; or all of them, with a test that `every` row has a flag.
    """
    if dtype == np.float32:
        return xp.where(every(fraction == 0), WHOLE, FULL)
    narrow = every(bits & (1 << _EXTRA_BITS) - (1 << _TEXT_BITS) == 0)
    short = every(bits & ((1 << _SPARE_BITS) - 1 << _EXTRA_BITS) == 0)
    fractional = xp.where(narrow, xp.where(short, SHORT, SINGLE), FULL)
    return xp.where(every(fraction == 0), WHOLE, fractional)


def column_grades(xp: Any, rows: Any) -> Any:
    """The `grade` of each column of whole matrices, in NumPy or JAX."""
    return grade(xp, rows.dtype, *marks(xp, rows.dtype, rows), lambda flags: flags.all(-2))


class Sizes(NamedTuple):
    """The sizes of a column, or their sums over the terms that cancel in a residual.

    Attributes:
        length: The root mean square.
        spread: The same about the mean.
        noise: How much of that may be rounding error, from the data or from arithmetic.
    """

    length: Any
    spread: Any
    noise: Any


def sizes(
    xp: Any, dtype: np.dtype, mean: Any, spread: Any, unit: Any, grade: Any, intercept: Any
) -> Sizes:
    """Those of a column whose `mean` and `spread` are in multiples of `unit`.

    If the design starts with an `intercept` of ones, the mean is removed without rounding.
    """
    eps, length = float(np.finfo(dtype).eps), xp.sqrt(mean * mean + spread * spread)
    stored = SINGLE_EPS if dtype == np.float32 else rank_tolerance(dtype)
    exact = (grade == WHOLE) & intercept & (length * unit < 1 / eps)
    of_data = xp.where(grade == SINGLE, SINGLE_EPS * length, stored * length)
    noise = xp.maximum(xp.where(exact, 0, of_data), _OF_ARITHMETIC * eps * spread)
    return Sizes(length, spread, noise)


def is_independent(dtype: np.dtype, square: Any, terms: Sizes, spare_rows: Any) -> Any:
    """Whether a column's residual on the earlier ones, of this `square`, is real.

    The residual is compared with the noise of the terms that cancelled in it. A threshold
    on its size alone cannot tell `end - start` from a timestamp.
    """
    real = (square > terms.noise * terms.noise) & (square > smallest_square(dtype))
    return real & (spare_rows > 0)


def is_doubtful(dtype: np.dtype, own: Sizes, terms: Sizes) -> Any:
    """Whether a dependent column is a difference of far larger terms.

    The kept columns are then nearly dependent themselves, and may be a poor choice.
    """
    return terms.length > growth_limit(dtype) * own.length


def null_vector_size(xp: Any, dtype: np.dtype, terms: Sizes) -> Any:
    """A column of zeros has no size, so that any other value in it is not estimable."""
    return xp.maximum(terms.length, float(np.finfo(dtype).tiny) ** 0.5)


class Verdict(NamedTuple):
    """The fields of a `ResponseSolution` that rounding error decides."""

    rss: Any
    explained: Any
    varies: Any
    rounding: Any


def judge_response(
    xp: Any,
    dtype: np.dtype,
    rss: Any,
    explained: Any,
    own: Sizes,
    terms: Sizes,
    constant: Any,
    rank: Any,
    nobs: Any,
) -> Verdict:
    """Set sums of squares at rounding level to 0.

    `terms` are those of the fitted values, and `constant` says whether a column is.
    """
    eps, tolerance = float(np.finfo(dtype).eps), exact_tolerance(dtype)
    of_design = xp.minimum(eps * terms.length, own.length * eps + _MOST_BLAMED * own.spread)
    of_arithmetic = tolerance * (terms.spread + own.spread)
    rounding = xp.maximum(eps * own.length + of_design, of_arithmetic)
    exact = (rss <= rounding * rounding) | (nobs <= rank)
    varies = own.spread > 2 * eps * own.length
    nothing = constant & (~varies | (rank <= 1))
    return Verdict(
        xp.where(exact, 0, rss), xp.where(nothing, 0, explained), varies, rounding
    )

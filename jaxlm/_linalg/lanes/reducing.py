"""Adding a block of rows to a triangle.

The block is centred and stacked on the triangle so far. Unless `cholesky` can factor it,
modified Gram-Schmidt does. That is Householder's method below a matrix of zeros, so the
triangle is accurate whatever the design. Matrices are indexed `[column, row]`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxlm._linalg import rank
from jaxlm._linalg.lanes.simd import Buffer, Code, Value
from jaxlm._linalg.triangle import Triangle, two_sum


class Block(NamedTuple):
    """Rows in scratch memory.

    Attributes:
        A: The `m` columns of `[X, Y]`, with room below for the triangle.
        roots: The square root of each row's weight; 0 for an absent row.
        units: Room for the scale of each column.
        inverses: Room for the inverse of each pivot column's squared norm, and of its norm.
        R: Room for the factor of the scaled columns.
        ahead: For `X` and for `Y`, the address of each lane's next block.
        centred: Whether the means are taken out.
    """

    A: Buffer
    roots: Buffer
    units: Buffer
    inverses: Buffer
    R: Buffer
    ahead: Buffer
    height: Value
    p: Value
    m: Value
    centred: Value


def clear(code: Code, T: Triangle, p: Value, m: Value) -> None:
    """Make `T` the triangle of no rows."""
    T.root_weight[0] = T.log_weight[0] = T.nobs[0] = 0
    for j in code.range(0, m):
        T.offset[j] = T.remainder[j] = T.spread[j] = T.grade[j] = 0
        for i in code.range(0, p + 1):
            T.factor[j, i] = 0


def weigh(
    code: Code, block: Block, T: Triangle, rows: Value, weighted: Value, drop: Value
) -> Value:
    """Turn the weights in `roots` to roots, and count them. Each lane has so many `rows`.

    Returns:
        Which lanes have any row that takes part.
    """
    A, roots, height = block.A, block.roots, block.height
    count, row = code.variable(0), code.variable(0)
    for i in code.range(0, height):
        weight = code.variable(code.where(weighted, roots[i], 1))
        with code.when(drop):
            whole = code.variable(weight == weight)
            for j in code.range(0, block.m):
                whole.set(whole & (A[j, i] == A[j, i]))
            weight.set(code.where(whole, weight, 0))
        roots[i] = code.where(row < rows, weight, 0)
        count.add(code.where(roots[i] != 0, 1, 0))
        row.add(1)
    T.nobs[0] += count
    with code.when(weighted):
        # The logarithm of a product, with its powers of two counted apart, is one call.
        integer, info = rank.integer_type(code.dtype), np.finfo(code.dtype)
        exponent = code.variable(code.full(info.maxexp - 3, integer))

        def mantissa(value: Value) -> Value:
            exponent.add((value.view(integer) >> info.nmant) - (info.maxexp - 1))
            return value * rank.unit_scale(code, code.dtype, value)[0]

        product = code.variable(2.0 ** (3 - info.maxexp))
        for i in code.range(0, height):
            roots[i] = code.sqrt(roots[i])
            product.set(product * mantissa(code.where(roots[i] == 0, 1, roots[i])))
        logarithm = code.log(mantissa(product))
        T.log_weight[0] += 2 * (logarithm + math.log(2) * code.floats(exponent))
    return count > 0


def normalise(code: Code, block: Block, T: Triangle) -> Value:
    """Append the weight of the earlier rows to `roots`, and make their squares sum to 1.

    Returns:
        The heaviest row, or -1 if the earlier rows together outweigh it.
    """
    roots, height = block.roots, block.height
    roots[height] = T.root_weight[0]
    largest, heaviest, row = map(code.variable, (roots[height], -1, 0))
    for i in code.range(0, height):
        heaviest.set(code.where(roots[i] > largest, row, heaviest))
        largest.set(code.maximum(roots[i], largest))
        row.add(1)
    inverse, unit = rank.unit_scale(code, code.dtype, largest)
    total = code.variable(0)
    for i in code.range(0, height + 1):
        total.add((roots[i] * inverse) * (roots[i] * inverse))
    T.root_weight[0] = code.where(total < np.inf, code.sqrt(total) * unit, np.nan)
    share = 1 / code.where(total == 0, 1, T.root_weight[0])
    for i in code.range(0, height + 1):
        roots[i] *= share
    return heaviest + 0


def centre(code: Code, block: Block, T: Triangle, heaviest: Value, active: Value) -> None:
    """Centre, weight and scale each column, and put the earlier rows below it.

    Those rows are one for their mean, then their triangle. Differences are taken from the
    heaviest row, so a constant column becomes exactly 0 and heavy rows lose nothing.
    """
    roots, height, dtype, wanted = block.roots, block.height, code.dtype, block.centred
    places = [code.maximum(i, 0) for i in code.integers(heaviest)]
    places = [i * roots.strides[0] + k * dtype.itemsize for k, i in enumerate(places)]
    for j in code.range(0, block.m):
        column, earlier = block.A.row(j), roots[height]
        origin = code.gather(column.start + place for place in places)
        origin = code.where(wanted, code.where(heaviest < 0, T.offset[j], origin), 0)
        column[height] = (T.offset[j] - origin) + T.remainder[j]
        first = column[height] * earlier
        mean = code.variable(first * earlier)
        peak = code.variable(code.maximum(abs(first), T.spread[j] * earlier))
        T.grade[j] = _grade(code, block, column, T.grade[j])
        ahead = block.ahead.rows_from(code.where(j < block.p, code.index(0), code.lanes))
        done = code.where(j < block.p, j, j - block.p) * height
        for i in code.range(0, height):
            # The next block arrives from memory while this one is worked on.
            code.prefetch(ahead[i & code.lanes - 1] + (done + i) * dtype.itemsize)
            root = roots[i]
            column[i] = difference = code.where(root != 0, column[i] - origin, 0)
            mean.add((weighted := difference * root) * root)
            peak.set(code.maximum(abs(weighted), peak))

        finite, shift = code.isfinite(mean), code.where(wanted, mean, 0)
        inverse, block.units[j] = rank.unit_scale(code, dtype, peak)
        for i in code.range(0, height + 1):
            column[i] = code.where(finite, (column[i] - shift) * roots[i] * inverse, 0)
        for i in code.range(0, block.p + 1):
            column[height + 1 + i] = T.factor[j, i] * earlier * inverse
        offset, remainder = two_sum(origin, shift)
        T.offset[j] = code.where(active, code.where(finite, offset, np.nan), T.offset[j])
        T.remainder[j] = code.where(active, remainder, T.remainder[j])


def _grade(code: Code, block: Block, column: Buffer, earlier: Value) -> Value:
    """The grade of a column. Measured values show theirs at once, which ends the search."""
    marks = [code.variable(code.full(0, rank.integer_type(code.dtype))) for _ in range(2)]
    grade = code.variable(earlier)
    for turn in code.range(0, 2):
        with code.when(code.any(grade < rank.FULL)):
            end = code.where(turn == 0, code.minimum(block.height, 2), block.height)
            for i in code.range(2 * turn, end):
                value = code.where(block.roots[i] != 0, column[i], 0)
                for mark, bits in zip(
                    marks, rank.marks(code, code.dtype, value), strict=True
                ):
                    mark.set(mark | bits)
            grade.set(code.maximum(rank.grade(code, code.dtype, *marks), earlier))
    return grade


def factor(code: Code, block: Block, T: Triangle, active: Value) -> None:
    """Fill `block.R` in the `active` lanes, for any design."""
    # A panel's multiples and sums fit in the registers, of which AVX-512 has twice as many.
    most = 4 if code.lanes * code.dtype.itemsize == 64 else 3
    for end in code.range((block.m + most - 1) % most + 1, block.m + 1, most):
        first = code.maximum(end - most, 0)
        for size in range(1, most + 1):
            with code.when(end - first == size):
                _factor_panel(
                    code, block, T, active, [first + t for t in range(size)], size == most
                )
    for c in code.range(block.p, block.m):
        _reorthogonalise(code, block, T, c, active)
        block.R[c, block.p] = code.sqrt(block.R[c, block.p])


def keep(code: Code, block: Block, T: Triangle, active: Value) -> None:
    """Replace the factor of `T` by `block.R`, in the `active` lanes."""
    for j in code.range(0, block.m):
        square = code.variable(0)
        for i in code.range(0, code.minimum(j, block.p) + 1):
            T.factor[j, i] = code.where(
                active, block.R[j, i] * block.units[j], T.factor[j, i]
            )
            square.add(block.R[j, i] * block.R[j, i])
        T.spread[j] = code.where(active, code.sqrt(square) * block.units[j], T.spread[j])


def _factor_panel(
    code: Code, block: Block, T: Triangle, active: Value, panel: list[Value], in_pairs: bool
) -> None:
    """Clear each earlier column from the `panel`, which stays in the first cache.

    One pass over the rows clears the last pivots, and takes the products with the next.
    Pivot `j` is zero below row `j` of the earlier triangle.
    """
    A, R, inverses, p = block.A, block.R, block.inverses, block.p
    columns, top = [A.row(c) for c in panel], block.height + 2
    older, newer = ([code.variable(0) for _ in panel] for _ in range(2))

    def cleared(i: Value, *steps: tuple[Value, list[Any]]) -> list[Value]:
        """Row `i` of the panel, less these multiples of these pivots."""
        values = [column[i] for column in columns]
        for j, multiples in steps:
            pivot = A[code.maximum(j, 0), i]
            values = [a - r * pivot for a, r in zip(values, multiples, strict=True)]
        for column, value in zip(columns, values, strict=True):
            column[i] = value
        return values

    def record(j: Value, products: list[Any], multiples: list[Any]) -> None:
        for c, product, multiple in zip(panel, products, multiples, strict=True):
            R[c, j] = product * inverses[1, j]
            multiple.set(code.where(c > j, product * inverses[0, j], 0))

    # Finished pivots are taken two at a time, which halves the stores.
    paired = code.minimum(panel[0], p) & ~1 if in_pairs else code.index(0)
    for j in code.range(0, paired, 2) if in_pairs else ():
        first, second = ([code.variable(0) for _ in panel] for _ in range(2))
        overlap = code.variable(0)
        for i in code.range(0, top + j + 1):
            values = cleared(i, (j - 2, older), (j - 1, newer))
            _accumulate(
                first + second, values * 2, [A[j + t, i] for t in (0, 1) for _ in panel]
            )
            overlap.add(A[j, i] * A[j + 1, i])
        record(j, first, older)
        # The two are not quite orthogonal, so clearing one changes the other's products.
        record(j + 1, [a - r * overlap for a, r in zip(second, older, strict=True)], newer)
    for i in code.range(0, code.where(paired > 0, top + paired, 0)) if in_pairs else ():
        cleared(i, (paired - 2, older))

    for j in code.range(paired, code.minimum(panel[-1] + 1, p)):
        products, due = [code.variable(0) for _ in panel], code.variable(code.index(1))
        for turn in code.range(0, 2):
            with code.when(due != 0):
                for product in products:
                    product.set(code.full(0))
                for i in code.range(0, top + j):
                    _accumulate(
                        products, cleared(i, (j - 1, newer)), [A[j, i]] * len(panel)
                    )
                for c, product, multiple in zip(panel, products, newer, strict=True):
                    R[c, j] = product
                    multiple.set(code.full(0))
                due.set(code.index(0))
                with code.when((turn == 0) & (j >= panel[0])):
                    due.set(_reorthogonalise(code, block, T, j, active))
        with code.when(j >= panel[0]):
            usable = R[j, j] > rank.smallest_square(code.dtype)
            inverses[0, j] = code.where(usable, 1 / R[j, j], 0)
            inverses[1, j] = code.sqrt(inverses[0, j])
        record(j, products, newer)

    with code.when(panel[-1] >= p):
        squares = [code.variable(0) for _ in panel]
        for i in code.range(0, top + p):
            values = cleared(i, (p - 1, newer))
            _accumulate(squares, values, values)
        for c, square in zip(panel, squares, strict=True):
            with code.when(c >= p):
                R[c, p] = square


def _reorthogonalise(
    code: Code, block: Block, T: Triangle, c: Value, active: Value
) -> Value:
    """If column `c` has all but cancelled, clear its mean and the pivots from it again.

    What the rounding of the sums has left of those would pass for a residual. Its square
    is on the diagonal of `R`.

    Returns:
        1 if any lane was changed, or else 0.
    """
    A, R, column = block.A, block.R, block.A.row(c)
    pivots, changed = code.minimum(c, block.p), code.variable(code.index(0))
    square, eps = R[c, pivots], float(np.finfo(code.dtype).eps)
    due = active & (square > 0) & (square < eps)
    with code.when(code.any(due)):
        changed.set(code.index(1))
        for j in code.range(code.where(block.centred, code.index(-1), 0), pivots):
            pivot = A.row(0).at(code.where(j < 0, block.roots.start, A.address(j)))
            rows = block.height + 2 + j
            product = multiple = code.variable(
                code.where(due, dot(code, pivot, column, rows), 0)
            )
            with code.when(j < 0):
                rest = T.remainder[c] + product * block.units[c]
                offset, remainder = two_sum(T.offset[c], rest)
                T.offset[c] = code.where(due, offset, T.offset[c])
                T.remainder[c] = code.where(due, remainder, T.remainder[c])
            with code.when(j >= 0):
                R[c, j] += product * block.inverses[1, j]
                multiple.set(product * block.inverses[0, j])
            for i in code.range(0, rows):
                column[i] -= multiple * pivot[i]
        again = dot(code, column, column, block.height + 2 + pivots)
        # If nearly all has cancelled again, the rest is only more of the same rounding.
        empty = due & (again < eps * square)
        for i in code.range(0, block.height + 2 + pivots):
            column[i] = code.where(empty, 0, column[i])
        R[c, pivots] = code.where(empty, 0, code.where(due, again, square))
    return changed


def dot(code: Code, a: Buffer, b: Buffer, rows: Value) -> Value:
    total = code.variable(0)
    for i in code.range(0, rows):
        total.add(a[i] * b[i])
    return total + 0


def _accumulate(sums: list[Any], left: list[Value], right: list[Value]) -> None:
    for total, a, b in zip(sums, left, right, strict=True):
        total.add(a * b)

"""The kernel: from triangles, rows or both, to triangles or solutions.

Each lane takes one *item*: a dataset with a panel of its responses. Many responses thus
fill the lanes as many datasets do. Arrays of results are in C order, and an address of 0
means that an array is not wanted.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxlm._linalg.lanes import cholesky, reducing, solving
from jaxlm._linalg.lanes.reading import Source, read
from jaxlm._linalg.lanes.simd import Buffer, Code, Value
from jaxlm._linalg.rank import Sizes
from jaxlm._linalg.solution import DesignSolution, ResponseSolution, layout
from jaxlm._linalg.triangle import Triangle

# A product of more mantissas of weights could leave the range of float32.
MOST_ROWS = 250


class Task(NamedTuple):
    """Integers that say what to do.

    Attributes:
        first: The first item.
        end: One past the last.
        p: The columns of the design.
        q: The responses.
        panel: How many of them an item has. The last panel overlaps the one before.
        height: The rows of a block: at most `MOST_ROWS`.
        drop: Whether rows that hold NaN are left out.
        centre: Whether the rows are centred. Those of a merge already are.
        intercept: Whether a constant column counts as an intercept.
    """

    first: Any
    end: Any
    p: Any
    q: Any
    panel: Any
    height: Any
    drop: Any
    centre: Any
    intercept: Any


class Sources(NamedTuple):
    """The data, and each dataset's number of rows."""

    X: Source
    Y: Source
    weights: Source
    lengths: Any


def kernel(
    code: Code,
    task: Task,
    rows: Sources,
    earlier: Triangle,
    which: Value,
    triangles: Triangle,
    design: DesignSolution,
    response: ResponseSolution,
    doubtful: Value,
) -> None:
    """Each dataset adds its `rows` to the `earlier` triangle that `which` names for it."""
    p, q, m = task.p, task.panel, task.p + task.panel
    depth = task.height + p + 2
    (R, A, factor, M, C, columns, facts, basis, coef, roots, lone, places) = code.scratch(
        (2 * m + cholesky.TILE, p + 1),
        *[(m, n) for n in (depth, p + 1, p + 2, p + 1)],
        *[(12, m), (8, m), (p * p,), (q * p,), (depth,), (4, 1), (4, 2 * code.lanes)],
    )
    # For each lane: its dataset, its first response, and where its next rows are.
    datasets, firsts, ahead = (code.array(places.address(i)) for i in range(3))
    by_column, by_fact = map(columns.row, range(12)), map(facts.row, range(8))
    T = Triangle(factor, *_take(by_column, 4), *map(lone.row, range(3)))
    work = solving.Work(
        M, C, Sizes(*_take(by_column, 3)), next(by_column), next(by_column), p, m
    )
    block = reducing.Block(
        A,
        roots,
        next(by_column),
        columns.rows_from(10),
        R,
        ahead,
        depth,
        p,
        m,
        task.centre != 0,
    )
    stderr, aliased, constant = _take(by_fact, 3)
    D = DesignSolution._make(
        [basis, stderr, aliased, T.nobs, T.log_weight, constant, basis, aliased]
    )
    Y = ResponseSolution._make([coef, *by_fact, coef])
    panels = _panels(code, task)

    for start in code.range(task.first, task.end, code.lanes):
        count = code.minimum(task.end - start, code.lanes)
        for lane in code.range(0, code.lanes):
            item = start + code.minimum(lane, count - 1)
            datasets[lane] = item // panels
            firsts[lane] = code.minimum((item - datasets[lane] * panels) * q, task.q - q)

        reducing.clear(code, T, p, m)
        for lane in code.range(0, code.where(which != 0, code.index(code.lanes), 0)):
            _move_triangle(
                code,
                task,
                T,
                earlier,
                lane,
                code.array(which)[datasets[lane]],
                firsts[lane],
                True,
            )
        with code.when(rows.lengths != 0):
            _reduce(code, task, rows, block, T, datasets, firsts)
        for lane in code.range(0, code.where(triangles.factor != 0, count, 0)):
            _move_triangle(
                code, task, T, triangles, lane, datasets[lane], firsts[lane], False
            )

        with code.when(doubtful != 0):
            solving.scale(code, work, T)
            found, doubt = solving.solve_design(code, work, T, task.intercept != 0, D)
            solving.solve_responses(code, work, T, found, Y)
            lone[3, 0] = code.where(doubt, 1, 0)
            for lane in code.range(0, count):
                k, fields = datasets[lane], layout(code.dtype, p, 1)
                code.array(doubtful, bool)[k] = lone.lane(lane)[3, 0]
                _write(code, lane, D, design, fields[0], k, 1)
                _write(code, lane, Y, response, fields[1], k * task.q + firsts[lane], q)


def _take(buffers: Iterator[Buffer], count: int) -> list[Buffer]:
    return [next(buffers) for _ in range(count)]


def _reduce(
    code: Code,
    task: Task,
    rows: Sources,
    block: reducing.Block,
    T: Triangle,
    datasets: Buffer,
    firsts: Buffer,
) -> None:
    lanes, weighted = range(code.lanes), rows.weights.columns != 0
    lengths = [code.array(rows.lengths)[datasets[lane]] for lane in lanes]
    longest = functools.reduce(code.maximum, lengths)
    # A dataset that has had a hard block does not try cross-products again. Nor do several
    # responses, which would gain nothing, and would change each other's rounding.
    easy = code.variable(code.where(task.q <= 1, 1, 0) > 0)
    for top in code.range(0, longest, task.height):
        block = block._replace(height=code.minimum(longest - top, task.height))
        # One loop over `X`, `Y` and the weights compiles faster than three copies of it.
        for part in code.range(0, code.where(weighted, code.index(3), 2)):

            def pick(X: Any, Y: Any, weights: Any, part: Value = part) -> Value:
                return code.where(
                    part == 0, code.index(X), code.where(part == 1, Y, weights)
                )

            source = Source(*map(pick, *rows[:3]))
            skip = pick(0, source.column_step, 0)
            table = code.array(source.addresses)
            starts = [table[datasets[lane]] + firsts[lane] * skip for lane in lanes]
            target = pick(block.A.start, block.A.address(block.p), block.roots.start)
            read(code, source, starts, lengths, top, block.height, block.A.at(target))
        _look_ahead(code, task, rows, block, datasets, top + task.height, longest)
        left = code.stack([code.minimum(n - top, task.height) for n in lengths])
        active = reducing.weigh(code, block, T, left, weighted, task.drop != 0)
        heaviest = reducing.normalise(code, block, T)
        reducing.centre(code, block, T, heaviest, active)
        with code.when(code.any(easy & active)):
            easy.set(easy & (cholesky.factor(code, block) | ~active))
            reducing.keep(code, block, T, easy & active)
        with code.when(code.any(~easy & active)):
            reducing.factor(code, block, T, ~easy & active)
            reducing.keep(code, block, T, ~easy & active)


def _look_ahead(
    code: Code,
    task: Task,
    rows: Sources,
    block: reducing.Block,
    datasets: Buffer,
    top: Value,
    longest: Value,
) -> None:
    """Note where the next block starts: at row `top`, or else in the next datasets."""
    last = (task.end - 1) // _panels(code, task)
    for lane in code.range(0, code.lanes):
        following = code.minimum(datasets[lane] + code.lanes, last)
        dataset = code.where(top < longest, datasets[lane], following)
        for part, source in enumerate(rows[:2]):
            skip = code.where(top < longest, top * source.row_step, 0)
            block.ahead[part * code.lanes + lane] = (
                code.array(source.addresses)[dataset] + skip
            )


def _panels(code: Code, task: Task) -> Value:
    return code.maximum((task.q + task.panel - 1) // code.maximum(task.panel, 1), 1)


def _move_triangle(
    code: Code,
    task: Task,
    T: Triangle,
    arrays: Triangle,
    lane: Value,
    dataset: Value,
    first: Value,
    reading: bool,
) -> None:
    """Copy one lane of `T` from or to the caller's `arrays`."""

    def move(own: Buffer, index: Any, address: Value, at: Value, dtype: Any = None) -> None:
        theirs = code.array(address, dtype or code.dtype)
        if reading:
            own.lane(lane)[index] = theirs[at]
        else:
            theirs[at] = own.lane(lane)[index]

    p, width = task.p, task.p + task.q
    for j in code.range(0, p + task.panel):
        column = code.where(j < p, j, j + first)
        for i in code.range(0, p + 1):
            move(T.factor, (j, i), arrays.factor, (dataset * (p + 1) + i) * width + column)
        for own, address in zip(T[1:5], arrays[1:5], strict=True):
            move(own, j, address, dataset * width + column)
    for own, address, dtype in zip(T[5:], arrays[5:], (None, None, np.int64), strict=True):
        move(own, 0, address, dataset, dtype)


def _write(
    code: Code, lane: Value, own: Any, arrays: Any, fields: Any, first: Value, count: Any
) -> None:
    """Copy one lane of a design's or of `count` responses' results to the caller."""
    for buffer, address, (shape, dtype) in zip(own, arrays, fields, strict=True):
        size = math.prod(shape)
        with code.when(address != 0):
            for i in code.range(0, count * size):
                code.array(address, dtype)[first * size + i] = buffer.lane(lane)[i]

"""Copying rows from the caller's arrays, whatever their strides, into lanes."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxlm._linalg.lanes.simd import Buffer, Code, Value


class Source(NamedTuple):
    """Where `X`, `Y` or the weights lie: each dataset's address, and steps in bytes."""

    addresses: Any
    columns: Any
    row_step: Any
    column_step: Any


def read(
    code: Code,
    source: Source,
    starts: Sequence[Value],
    lengths: Sequence[Value],
    top: Value,
    height: Value,
    block: Buffer,
) -> None:
    """Fill `block[column, row]` with `height` rows from `top` on.

    A lane whose dataset has ended repeats its last row, so nothing else is read.
    """
    shared = functools.reduce(code.minimum, lengths) - top
    shared = code.maximum(code.minimum(shared, height), 0)
    _read_shared(code, source, [a + top * source.row_step for a in starts], shared, block)
    for i in code.range(shared, height):
        rows = [code.maximum(code.minimum(top + i, n - 1), 0) for n in lengths]
        firsts = [a + row * source.row_step for a, row in zip(starts, rows, strict=True)]
        for j in code.range(0, source.columns):
            block[j, i] = code.gather(a + j * source.column_step for a in firsts)


def _read_shared(
    code: Code, source: Source, starts: Sequence[Value], height: Value, block: Buffer
) -> None:
    """Rows that every lane has. Adjacent values are read as transposed squares."""
    size = code.dtype.itemsize
    across = source.columns, source.column_step, code.index(block.strides[0])
    down = height, source.row_step, code.index(block.strides[1])
    by_rows = (source.column_step == size) & (source.columns > 1)
    (count, step, pitch), (lines, line_step, line_pitch) = (
        [code.where(by_rows, a, b) for a, b in zip(*pair, strict=True)]
        for pair in ((across, down), (down, across))
    )
    # Lines that follow each other without a gap make one long run.
    joined = line_step == count * step
    runs, length = code.where(joined, 1, lines), code.where(joined, count * lines, count)
    tiled = code.where(step == size, length // code.lanes * code.lanes, 0)
    place, left = code.variable(block.start), code.variable(count)

    def write(vector: Value) -> None:
        block.at(place)[0, 0] = vector
        last = left == 1
        place.add(code.where(last, line_pitch - (count - 1) * pitch, pitch))
        left.set(code.where(last, count, left - 1))

    for run in code.range(0, runs):
        for i in code.range(0, tiled, code.lanes):
            for vector in code.transposed(a + (run * line_step + i * size) for a in starts):
                write(vector)
        for i in code.range(tiled, length):
            write(code.gather(a + (run * line_step + i * step) for a in starts))

"""Sizes that change the engine's speed, and never more than its rounding."""

from collections.abc import Hashable
from typing import NamedTuple

import jax


class Tuning(NamedTuple):
    """How the work is cut: for one kind of device, and among several.

    Attributes:
        block_bytes: Most data to copy at once. On a CPU a block stays in cache and
            its buffer is reused; one as large as the data would cost more in page
            faults than the arithmetic does.
        loop_columns: Widest design to factor by a loop vectorised over datasets.
            LAPACK spends about a microsecond on each matrix, however small.
        fused_columns: Most columns, with the responses and the ones, whose products are
            summed in one loop. A matrix product has a high cost per row, however narrow.
        serial: Whether a branch, or a step of a loop, costs next to nothing.
        row_axes: Inside `shard_map`, the mesh axes over which the rows are split.
    """

    block_bytes: int
    loop_columns: int
    fused_columns: int
    serial: bool
    row_axes: tuple[Hashable, ...] = ()


CPU = Tuning(block_bytes=3 << 20, loop_columns=32, fused_columns=9, serial=True)
ACCELERATOR = Tuning(block_bytes=512 << 20, loop_columns=0, fused_columns=9, serial=False)


def default() -> Tuning:
    """The tuning for JAX's default device."""
    return CPU if jax.default_backend() == "cpu" else ACCELERATOR

"""Sizes that change the engine's speed, and never more than its rounding."""

from typing import NamedTuple

import jax


class Tuning(NamedTuple):
    """How to cut the work for one kind of device.

    Attributes:
        block_bytes: Most data to copy at once. On a CPU a block stays in cache and
            its buffer is reused; one as large as the data would cost more in page
            faults than the arithmetic does.
        loop_columns: Widest design to factor by a loop vectorised over datasets.
            LAPACK spends about a microsecond on each matrix, however small.
        vector_bytes: Products are fastest when a row is a multiple of this.
    """

    block_bytes: int
    loop_columns: int
    vector_bytes: int


CPU = Tuning(block_bytes=8 << 20, loop_columns=24, vector_bytes=32)
ACCELERATOR = Tuning(block_bytes=512 << 20, loop_columns=0, vector_bytes=0)


def default() -> Tuning:
    """The tuning for JAX's default device."""
    return CPU if jax.default_backend() == "cpu" else ACCELERATOR

"""Running the kernel on NumPy arrays, where they lie, with all the process's cores."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from jaxlm._linalg.lanes import simd
from jaxlm._linalg.lanes.kernel import MOST_ROWS, Sources, Task, kernel
from jaxlm._linalg.lanes.reading import Source
from jaxlm._linalg.solution import DesignSolution, ResponseSolution, Solution
from jaxlm._linalg.triangle import Data, Triangle
from jaxlm._runtime import threads

# Three columns of a block stay in the first cache if each takes this many bytes.
_COLUMN_BYTES = 8000
# A thread's turn is worth starting at the first of these counts of operations. At the
# second it takes some hundredths of a second, so Ctrl-C is soon heard.
_SHORT_TURN, _LONG_TURN = 3_000_000, 500_000_000
# Optimising takes half a second, which pays only once a process has this much work.
# Smaller jobs than the second do not count, since Python takes most of their time.
_WORTH_OPTIMISING, _NOTICEABLE = 50_000_000, 2_000_000
_work_so_far = Counter[np.dtype]()
_NO_SOURCE = Source(0, 0, 0, 0)
_NO_ROWS = Sources(_NO_SOURCE, _NO_SOURCE, _NO_SOURCE, 0)
_NO_TRIANGLE: Any = Triangle._make([0] * len(Triangle._fields))
_NO_SOLUTION: Any = [
    c._make([0] * len(c._fields)) for c in (DesignSolution, ResponseSolution)
]


class Datasets(NamedTuple):
    """Runs of rows in the arrays of `data`, which stay alive as long as this does.

    Attributes:
        data: The arrays.
        addresses: For each of them, where each dataset starts.
        lengths: How many rows each dataset has.
    """

    data: Data
    addresses: list[np.ndarray]
    lengths: np.ndarray

    @classmethod
    def of(cls, data: Data) -> "Datasets":
        batch, addresses = data.batch, []
        for a in data:
            if a is not None:
                table = np.array([a.ctypes.data], np.int64)
                for size, own, step in zip(batch, a.shape, a.strides, strict=False):
                    steps = np.arange(size) * (step if own > 1 else 0)
                    table = (table[:, None] + steps).ravel()
                addresses.append(table)
        return cls(data, addresses, np.full(math.prod(batch), data.X.shape[-2], np.int64))

    @property
    def sizes(self) -> tuple[np.dtype, int, int, int]:
        """The type of float, and the numbers of datasets, columns and responses."""
        X, Y, _ = self.data
        return X.dtype, len(self.lengths), X.shape[-1], Y.shape[-1]

    def view(self, i: int) -> Data:
        """One dataset's own rows, without a copy."""
        arrays = []
        for table, a in zip(self.addresses, self.data.arrays, strict=True):
            # Two rows, as far apart as the array's start and the dataset's.
            shape = 2, int(self.lengths[i]), a.shape[-1]
            strides = int(table[i]) - a.ctypes.data, *a.strides[-2:]
            arrays.append(np.lib.stride_tricks.as_strided(a, shape, strides)[1])
        return Data(*arrays)

    def take(self, index: Any) -> "Datasets":
        return Datasets(self.data, [a[index] for a in self.addresses], self.lengths[index])

    def pieces(self, bounds: np.ndarray) -> "Datasets":
        """Cut each dataset at its row of `bounds`."""
        lengths = np.diff(bounds).astype(np.int64)
        # The kernel may read the first row of an empty piece, so that must be a real one.
        starts = np.where(lengths > 0, bounds[:, :-1], 0).astype(np.int64)
        pairs = zip(self.addresses, self.data.arrays, strict=True)
        addresses = [
            (table[:, None] + starts * a.strides[-2]).ravel() for table, a in pairs
        ]
        return Datasets(self.data, addresses, lengths.ravel())


def run(
    rows: Datasets | None,
    triangles: Triangle | None,
    solution: Solution | None,
    *,
    earlier: tuple[Triangle, np.ndarray] | None = None,
    drop: bool = False,
    centre: bool = True,
    intercept: bool = True,
) -> np.ndarray:
    """Fill the `triangles`, the `solution` or both.

    All these are contiguous, with one batch axis. A field of `None` is not written.
    `earlier` holds triangles, and the index of the one that each dataset starts from.

    Returns:
        Which solutions have a doubtful choice of columns.
    """
    if rows is not None:
        (X, Y, _), count = rows.data, len(rows.lengths)
        dtype, p, q, n = X.dtype, X.shape[-1], Y.shape[-1], int(rows.lengths.max(initial=0))
    else:
        assert earlier is not None
        T, count = earlier[0], len(earlier[1])
        dtype, p, q, n = T.factor.dtype, T.p, T.q, 0
    panels = max(-(-q // max(4 * p, 32)), 1)
    panel = -(-q // panels)
    sources = _NO_ROWS
    if rows is not None:
        parts = zip(rows.addresses, rows.data.arrays, (p, panel, 1), strict=False)
        found = [Source(table, width, *a.strides[-2:]) for table, a, width in parts]
        sources = Sources._make([*[*found, _NO_SOURCE][:3], rows.lengths])
    doubtful = np.zeros(count, bool)
    results = (*solution, doubtful) if solution else (*_NO_SOLUTION, 0)

    items = count * (-(-q // panel) if q else 1)
    work = (n + p + 16) * (p + panel) * (p + 12)
    turn = min(max(items * work // (8 * threads.cores()), _SHORT_TURN), _LONG_TURN)
    lanes = simd.host().vector_bytes // dtype.itemsize
    height = min(_COLUMN_BYTES // simd.host().vector_bytes, MOST_ROWS)
    size = (turn // (max(work, 1) * lanes) + 1) * lanes

    if (total := work * (items + lanes)) > _NOTICEABLE:
        _work_so_far[dtype] += total
    optimised = _work_so_far[dtype] > _WORTH_OPTIMISING

    def step(first: int) -> None:
        end = min(first + size, items)
        task = Task(first, end, p, q, panel, height, drop, centre, intercept)
        simd.call(
            kernel,
            dtype,
            optimised,
            task,
            sources,
            *(earlier or (_NO_TRIANGLE, 0)),
            triangles or _NO_TRIANGLE,
            *results,
        )

    if items <= size:
        step(0)
    else:
        threads.share(step, range(0, items, size))
    return doubtful

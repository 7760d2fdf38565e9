"""Groups of any size, as padded batches of a few shapes."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from jaxlm._many.blocks import block_rows, join, take
from jaxlm._runtime import precision, threads
from jaxlm._runtime.pipeline import overlap, progress

# Each size is compiled, so they are far apart while padding is cheap. A lone group skips
# the first ones: short frames then all share a size.
_SIZES = np.array([32, 128, 512, 2048, *(1 << np.arange(13, 32))])
_LONE = 8192
_ROWS_PER_TURN = 1 << 16


class Block(NamedTuple):
    """`k` groups, each padded to `size` rows.

    Attributes:
        members: Which groups. Past the `real` ones, repeats fill the block.
        real: How many those are.
        rows: `(k, size)` positions in the data.
        present: Which of them are real.
    """

    members: np.ndarray
    real: int
    rows: np.ndarray
    present: np.ndarray

    def gather(self, values: Any) -> np.ndarray:
        """`values` at the rows. The padding holds anything."""
        out = precision.aligned((*self.rows.shape, *values.shape[1:]), values.dtype)
        return values.take(self.rows, 0, out, "clip") if len(values) else out

    def weights(self, values: Any) -> np.ndarray:
        """The weights of the rows; 0 for the padding."""
        if values is None:
            return self.present.astype(np.float64)
        present = self.present if values.ndim == 1 else self.present[..., None]
        return np.where(present, self.gather(values), 0.0)


@dataclasses.dataclass(frozen=True)
class Partition:
    """The rows of group `g` are `order[bounds[g] : bounds[g + 1]]`."""

    order: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, count: int) -> "Partition":
        """`codes` number each row's group from 0. Rows with -1 belong to none."""
        n = len(codes)
        # Transposing a sparse matrix is a counting sort, many times faster than `argsort`.
        parts = np.ones(n, bool), codes + 1, np.arange(n + 1)
        sorted_ = scipy.sparse.csr_array(parts, (n, count + 1)).tocsc()
        return cls(sorted_.indices, sorted_.indptr[1:])

    def sort(self, values: np.ndarray) -> np.ndarray:
        """The rows of contiguous `values`, group by group."""
        out = np.empty_like(values)

        def copy(start: int) -> None:
            rows = slice(start, start + _ROWS_PER_TURN)
            values.take(self.order[rows], 0, out[rows], "clip")

        threads.share(copy, range(0, len(values), _ROWS_PER_TURN))
        return out

    def per_group[T](self, step: Callable[[Block], T], width: int) -> T:
        """Join results that start with an axis of groups. A row takes `width` values."""
        members, parts = [], []
        for block, result in self._run(step, width):
            members.append(block.members[: block.real])
            parts.append(take(result, slice(block.real)))
        return take(join(parts), np.argsort(np.concatenate(members)))

    def per_row[T](self, step: Callable[[Block], T], width: int) -> T:
        """Return results that start with `(k, size)` to their rows; NaN in the others."""
        whole: Any = None
        for block, result in self._run(step, width):
            if whole is None:
                whole = jax.tree.map(
                    lambda a: np.full((len(self.order), *a.shape[2:]), np.nan), result
                )
            for out, part in zip(*map(jax.tree.leaves, (whole, result)), strict=True):
                out[block.rows[block.present]] = part[block.present]
        return whole

    def _run[T](self, step: Callable[[Block], T], width: int) -> Iterator[tuple[Block, T]]:
        def work(item: tuple[np.ndarray, int, int]) -> tuple[Block, T]:
            block = self._block(*item)
            return block, jax.tree.map(np.asarray, step(block))

        sizes = np.diff(self.bounds)
        lone = len(sizes) == 1
        classes = _SIZES[np.searchsorted(_SIZES, np.maximum(sizes, lone * _LONE))]
        items = []
        for size in np.unique(classes).tolist():
            members = np.flatnonzero(classes == size)
            k = 1 if lone else max(2 * block_rows(width) // size, 1)
            items += [(members[i : i + k], k, size) for i in range(0, len(members), k)]
        # Without groups, an empty block still gives the results their shapes.
        items = items or [(sizes, 0, int(_SIZES[0]))]
        return progress(overlap(work, items), "groups", len(items))

    def _block(self, members: np.ndarray, k: int, size: int) -> Block:
        filled = np.resize(members, k)
        starts = self.bounds[filled]
        sizes = np.where(np.arange(k) < len(members), self.bounds[filled + 1] - starts, 0)
        present, rows = np.arange(size) < sizes[:, None], np.zeros((k, size), np.intp)
        rows[present] = self.order[(starts[:, None] + np.arange(size))[present]]
        return Block(filled, len(members), rows, present)

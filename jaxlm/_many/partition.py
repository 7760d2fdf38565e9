"""Groups of any size, as padded batches of like size."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from jaxlm._many.slices import block_rows, join, take
from jaxlm._runtime import threads
from jaxlm._runtime.pipeline import overlap, progress

_ROWS_PER_TURN = 1 << 16


class PaddedGroups(NamedTuple):
    """`k` groups, each padded to `size` rows.

    Attributes:
        members: Which groups.
        rows: `(k, size)` positions in the data.
        present: Which of them are real.
    """

    members: np.ndarray
    rows: np.ndarray
    present: np.ndarray

    def gather(self, values: Any) -> np.ndarray:
        """`values` at the rows. The padding holds anything."""
        out = np.zeros((*self.rows.shape, *values.shape[1:]), values.dtype)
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

    def ordered_by(self, keys: Sequence[np.ndarray]) -> "Partition":
        """With each group's rows in order of the `keys`, of which the last counts most."""
        # The rows before the first bound belong to no group.
        sizes = np.diff(self.bounds, prepend=0)
        groups = np.repeat(np.arange(len(sizes)), sizes)
        within = np.lexsort([*(key[self.order] for key in keys), groups])
        return Partition(self.order[within], self.bounds)

    def sort(self, values: np.ndarray) -> np.ndarray:
        """The rows of contiguous `values`, group by group."""
        out = np.empty_like(values)

        def copy(start: int) -> None:
            rows = slice(start, start + _ROWS_PER_TURN)
            values.take(self.order[rows], 0, out[rows], "clip")

        threads.share(copy, range(0, len(values), _ROWS_PER_TURN))
        return out

    def per_group[T](
        self, step: Callable[[PaddedGroups], T], width: int, octaves: int = 1
    ) -> T:
        """Join results that start with an axis of groups.

        A row takes `width` values; with 0, a block may be of any size. Its groups' sizes
        differ by a factor of up to `2**octaves`.
        """
        members, parts = [], []
        for block, result in self._run(step, width, octaves):
            members.append(block.members)
            parts.append(result)
        return take(join(parts), np.argsort(np.concatenate(members)))

    def per_row[T](self, step: Callable[[PaddedGroups], T], width: int) -> T:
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

    def _run[T](
        self, step: Callable[[PaddedGroups], T], width: int, octaves: int = 1
    ) -> Iterator[tuple[PaddedGroups, T]]:
        def work(members: np.ndarray) -> tuple[PaddedGroups, T]:
            block = self._block(members)
            return block, jax.tree.map(np.asarray, step(block))

        sizes = np.diff(self.bounds)
        classes = (np.frexp(sizes.max(initial=0))[1] - np.frexp(sizes)[1]) // octaves
        items = []
        for like in np.unique(classes):
            members = np.flatnonzero(classes == like)
            k = (
                max(2 * block_rows(width) // max(sizes[members].max(), 1), 1)
                if width
                else len(members)
            )
            items += [members[i : i + k] for i in range(0, len(members), k)]
        # Without groups, an empty block still gives the results their shapes.
        items = items or [sizes]
        return progress(overlap(work, items), "groups", len(items))

    def _block(self, members: np.ndarray) -> PaddedGroups:
        starts = self.bounds[members]
        sizes = self.bounds[members + 1] - starts
        places = np.arange(sizes.max(initial=1))
        present = places < sizes[:, None]
        rows = np.zeros((len(members), len(places)), np.intp)
        rows[present] = self.order[(starts[:, None] + places)[present]]
        return PaddedGroups(members, rows, present)

"""Reading the rows of a batch of datasets, a cache-sized piece at a time."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxlm._linalg.loops import accumulate, even_split
from jaxlm._linalg.small import batch_last, einsum
from jaxlm._linalg.tuning import Tuning

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


# Rounding error grows with the length of a running sum, so rows are summed in runs.
RUN = 512


class Data(NamedTuple):
    """Least-squares problems. A batch axis of length 1 is shared by all of them."""

    X: Float[Any, "*#batch n p"]
    Y: Float[Any, "*#batch n q"]
    weights: Float[Any, "*#batch n 1"] | None

    @property
    def batch(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(a.shape[:-2] for a in jax.tree.leaves(self)))

    def present(self, drop: bool) -> Bool[Array, "*batch n 1"] | None:
        """Which rows take part in the fit; `None` if all do."""
        present = None if self.weights is None else self.weights != 0
        for values in jax.tree.leaves(self) if drop else ():
            complete = ~jnp.isnan(values).any(-1, keepdims=True)
            present = complete if present is None else present & complete
        return present


class Piece(NamedTuple):
    """Runs of rows, equally many for each of `k` datasets in turn.

    `None` stands for all ones or all true.
    """

    X: Float[Array, "runs rows p"]
    Y: Float[Array, "runs rows q"]
    weights: Float[Array, "runs rows 1"] | None
    present: Bool[Array, "runs rows 1"] | None

    def mask(self, values: Array) -> Array:
        """`values`, with zeros in the absent rows whatever they hold."""
        if self.present is None:
            return values
        return jnp.where(self.present, values, jnp.zeros_like(values))

    def weigh(self, values: Array) -> Array:
        """`values` as rows of the equivalent unweighted problem."""
        if self.weights is not None:
            values = values * jnp.sqrt(self.weights)
        return self.mask(values)


def across[T](row_axes: tuple[Hashable, ...], values: T, merge: Any = jnp.add) -> T:
    """Add each device's `values`, or take their maximum: all that crosses devices."""
    if not row_axes:
        return values
    return (lax.psum if merge is jnp.add else lax.pmax)(values, row_axes)


def cross_in_runs(
    a: Float[Array, "*batch n p"], b: Float[Array, "*batch n p"]
) -> Float[Array, "*batch p p"]:
    """`a.T @ b`, summed in runs of rows, which is faster and rounds less."""
    *batch, n, p = a.shape
    runs, length = even_split(max(n, 1), max(RUN, 4 * p))
    padding = [(0, 0)] * len(batch) + [(0, runs * length - n), (0, 0)]
    a, b = (jnp.pad(rows, padding).reshape(*batch, runs, length, p) for rows in (a, b))
    return lax.optimization_barrier(einsum("...ni,...nj->...ij", a, b)).sum(-3)


def per_run(values: Float[Array, "*shape k"], like: Array) -> Float[Array, " runs *shape"]:
    """Each dataset's values, for each of its runs in `like`."""
    return jnp.repeat(jnp.moveaxis(values, -1, 0), len(like) // values.shape[-1], 0)


@dataclasses.dataclass(frozen=True)
class Stream[P]:
    """Pieces that hold every row of `k` datasets once, with those on `row_axes`."""

    read: Callable[[Array], P]
    steps: int
    k: int
    row_axes: tuple[Hashable, ...] = ()

    def kept[P](self) -> Stream[P]:
        """The same pieces; a lone one is read only once, for all folds."""
        if self.steps > 1:
            return self
        only = self.read(jnp.int32(0))
        return dataclasses.replace(self, read=lambda _: only)

    def fold[P, T](self, measure: Callable[[P], T], merge: Any = jnp.add) -> T:
        """Merge each dataset's measures of its runs. Zero must be neutral in `merge`.

        `measure` puts the runs first; the result has the datasets last.
        """

        def merge_runs(a: Array) -> Array:
            if len(a) == self.k:
                return a
            # Fused with the sum, a matrix product would leave its fast kernel.
            a = lax.optimization_barrier(a)
            return merge.reduce(
                a.reshape(self.k, len(a) // self.k, *a.shape[1:]), 1
            ).astype(a.dtype)

        def term[T](step: Array) -> T:
            return jax.tree.map(merge_runs, measure(self.read(step)))

        total = accumulate(term, self.steps, lambda a, b: jax.tree.map(merge, a, b))
        return jax.tree.map(batch_last, across(self.row_axes, total, merge))


@dataclasses.dataclass(frozen=True)
class Rows:
    """A view of some datasets and responses in a batch. Nothing is copied until read.

    Attributes:
        data: The whole batch.
        drop: Whether rows that hold NaN are absent.
        tuning: Sizes for the device.
        members: Positions of the viewed datasets in the flattened batch.
        q: How many responses are viewed.
        first_response: The first of them.
    """

    data: Data
    drop: bool
    tuning: Tuning
    members: Int[Array, " k"]
    q: int
    first_response: Int[Array, ""] | int = 0

    @property
    def n(self) -> int:
        return self.data.X.shape[-2]

    @property
    def p(self) -> int:
        return self.data.X.shape[-1]

    @property
    def budget(self) -> int:
        """How many values a block may hold: about a sixth of the data at most."""
        size = sum(a.size for a in jax.tree.leaves(self.data))
        most = self.tuning.block_bytes // self.data.X.dtype.itemsize
        return min(most, max(size // 6, most // 4))

    @property
    def capacity(self) -> int:
        """How many rows a block may hold, with a column of ones."""
        return max(self.budget // (self.p + self.q + 1), 1)

    def samples(self) -> Data:
        """Three rows of each dataset. With weights, one of them is the heaviest."""
        rows = np.array([self.n * sixths // 6 for sixths in (1, 3, 5)], np.int32)
        if self.data.weights is not None:
            weights = self._gather(self.data.weights, 0, self.n, 0, 1)
            rows = jnp.where(np.arange(3) == 0, lax.argmax(weights, 1, jnp.int32), rows)
        shape = len(self.members), 3, -1
        return jax.tree.map(lambda a: a.reshape(shape), self._read(rows, 1))

    def stream[P](self, prepare: Callable[[Piece], P]) -> Stream[P]:
        """All the rows, as `prepare` leaves them."""
        n, k, m = self.n, len(self.members), self.p + self.q
        steps, span = even_split(n, max(self.capacity // k, 4 * self.p))
        runs, length = even_split(span, max(RUN, 4 * min(m, 2 * self.p)))

        def read[P](step: ArrayLike) -> P:
            starts = (step * runs + np.arange(runs, dtype=np.int32)) * length
            # Runs that would pass the end start earlier, and mask the rows they repeat.
            clamped = starts.clip(max=n - length)
            data = self._read(clamped, length)
            present = data.present(self.drop)
            if steps * runs * length > n:
                repeated = jnp.tile(starts - clamped, k)[:, None, None]
                fresh = repeated <= np.arange(length, dtype=np.int32)[:, None]
                present = fresh if present is None else present & fresh
            return prepare(Piece(*data, present))

        return Stream(read, steps, k, self.tuning.row_axes)

    def count(self) -> tuple[Int[Array, " k"], Float[Array, " k"]]:
        """How many rows are present, and the sum of the logarithms of their weights."""
        if self.data.weights is None and not self.drop:
            nobs = jnp.full_like(
                self.members, self.n * math.prod(map(lax.axis_size, self.tuning.row_axes))
            )
            return nobs, jnp.zeros_like(nobs, self.data.X.dtype)

        def measure(piece: Piece) -> tuple[Array, Array]:
            ones = jnp.ones_like(piece.X[..., :1])
            logs = piece.mask(jnp.log(ones if piece.weights is None else piece.weights))
            present = piece.mask(ones.astype(jnp.int32))
            return present.sum((1, 2), jnp.int32), logs.sum((1, 2))

        return self.stream(lambda piece: piece).fold(measure)

    def _read(self, starts: ArrayLike, length: int) -> Data:
        X, Y, weights = self.data
        return Data(
            self._gather(X, starts, length, 0, self.p),
            self._gather(Y, starts, length, self.first_response, self.q),
            None if weights is None else self._gather(weights, starts, length, 0, 1),
        )

    def _gather(
        self, array: Array, starts: ArrayLike, length: int, column: ArrayLike, width: int
    ) -> Float[Array, "runs length width"]:
        """Runs of rows from each viewed dataset; `starts` broadcasts to `(k, runs)`."""
        shape, index = array.shape[:-2], self.members
        if shape != self.data.batch:
            position = jnp.unravel_index(index, self.data.batch)
            index = jnp.ravel_multi_index(position, shape, mode="clip")
        array = array.reshape(math.prod(shape), *array.shape[-2:])
        corner = [index[:, None], starts, column]
        # Leaving out the axes that are read whole saves building their indices.
        axes = (0, *(a for a, size in ((1, length), (2, width)) if size < array.shape[a]))
        corner = jnp.broadcast_arrays(*corner)
        indices = jnp.stack([corner[a] for a in axes], -1)
        return lax.gather(
            array,
            indices.reshape(-1, len(axes)),
            lax.GatherDimensionNumbers((1, 2), (0,), axes),
            (1, length, width),
            mode="promise_in_bounds",
        )

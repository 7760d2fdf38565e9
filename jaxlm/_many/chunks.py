"""`fit_chunks`: one fit of more rows than memory holds."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import jax
import numpy as np

from jaxlm._inputs import checks
from jaxlm._inputs.alignment import check_same_rows
from jaxlm._inputs.arrays import ArrayLike, check_eager
from jaxlm._inputs.libraries import column_names
from jaxlm._linalg import host
from jaxlm._linalg.triangle import Data, Triangle
from jaxlm._many import streams
from jaxlm._model.kinds import Kind
from jaxlm._model.layout import Layout, Plan
from jaxlm._model.result import Fit
from jaxlm._runtime import calls, precision
from jaxlm._runtime.pipeline import overlap, progress

type Chunk = tuple[ArrayLike, ArrayLike] | tuple[ArrayLike, ArrayLike, ArrayLike]

# A stream is long, so its blocks are this many times as long as usual.
_LARGER = 2


def fit_chunks(chunks: Iterable[Chunk]) -> Fit:
    """The `fit` of all the rows of a stream, in one pass and constant memory. Eager.

    The next chunk is read while earlier ones are factored. Each is copied first, so the
    stream may reuse its arrays.

    Args:
        chunks: Yields `(X, y)` or `(X, y, weights)`, shaped `(n, p)` and `(n,)` or
            `(n, q)`, with any `n`. To leave a row out, give it weight 0.

    Examples:
        >>> X, y = jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5]
        >>> print(jaxlm.fit_chunks([(X[:1], y[:1]), (X[1:], y[1:])]).stderr.round(4))
        [0.9721 0.5196]
    """
    if not isinstance(chunks, Iterable):
        raise TypeError(
            f"`chunks` is a {type(chunks).__name__}. Pass an iterable of (X, y) pairs; "
            "if this is a generator function, call it."
        )
    reader = _Reader()
    total = len(chunks) if isinstance(chunks, Sized) else None
    pieces = itertools.starmap(reader.read, enumerate(progress(chunks, "chunks", total)))
    triangle = streams.merge_all(overlap(_Block.reduce, _reblock(pieces)))
    # JAX's counts would overflow at its default precision.
    single = reader.single and triangle.nobs.max(initial=0) < 2**31
    dtype = np.dtype(np.float32 if single else np.float64)
    floats = (a.astype(dtype) for a in triangle[:-1])
    solution = host.solve_triangles(Triangle._make([*floats, triangle.nobs]))
    estimates = calls.deliver(reader.layout.estimates(solution), dtype)
    columns, responses = reader.names
    kind = Kind(reader.layout.many, reader.weighted, None, columns, responses)
    return Fit(estimates, kind)


class _Reader:
    """Checks each chunk against the first, and notes what the chunks have in common."""

    layout: Layout
    shapes: tuple[tuple[int, ...], ...]
    names: list[tuple[str, ...]]
    weighted, single = False, True

    def read(self, position: int, chunk: Any) -> Data:
        try:
            return self._read(position, chunk)
        except (TypeError, ValueError) as error:
            raise type(error)(_at(position, str(error))) from None

    def _read(self, position: int, chunk: Any) -> Data:
        if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3):
            raise TypeError(
                f"The chunk is a {type(chunk).__name__}, but must be a tuple (X, y) or "
                "(X, y, weights). For a single chunk, pass `[(X, y)]`."
            )
        X, y, weights, *_ = *chunk, None
        check_eager("fit_chunks", "`fit`", X, y, weights)
        check_same_rows(X=X, y=y, weights=weights)
        names = [column_names(X), column_names(y)]
        X, y, weights = checks.read_data(X, y, weights)
        dtype = precision.working_dtype(X, y, weights=weights)
        layout = Layout.of(X, y, weights, Plan(dtype))
        shapes = X.shape[1:], y.shape[1:]
        if X.ndim != 2:
            raise ValueError(f"`X` has shape {X.shape}, but needs (n, p): one dataset.")
        if position == 0:
            self.layout, self.shapes, self.names = layout, shapes, names
        if shapes != self.shapes or layout != self.layout:
            raise ValueError(
                f"`X` and `y` have shapes {X.shape} and {y.shape}, but the first chunk's "
                f"rows have {self.shapes[0]} and {self.shapes[1]}. Give all chunks the "
                "same columns, and weights per response to all or to none."
            )
        for own, first in zip(names, self.names, strict=True):
            if own and first and own != first:
                raise ValueError(
                    f"The columns are {list(own)}, but the first chunk's are "
                    f"{list(first)}. Select the same columns in the same order."
                )
        self.weighted |= weights is not None
        self.single &= dtype == np.float32 or not len(X)
        weights = np.broadcast_to(1.0, len(X)) if weights is None else weights
        return layout.data(*map(np.asarray, (X, y, weights)))


@dataclasses.dataclass
class _Block:
    """A fixed number of rows in float64. Those past `filled` hold nothing.

    Attributes:
        data: The rows.
        filled: How many have been written.
        sources: For each part: its first row here, its chunk, and its first row there.
    """

    data: Data
    filled: int = 0
    sources: list[tuple[int, int, int]] = dataclasses.field(default_factory=list)

    @classmethod
    def like(cls, piece: Data) -> "_Block":
        width = piece.Y.shape[-1] * int(np.prod(piece.batch))
        rows = _LARGER * streams.block_rows(piece.X.shape[-1], width)
        shapes = ((*a.shape[:-2], rows, a.shape[-1]) for a in jax.tree.leaves(piece))
        return cls(Data(*(precision.aligned(shape, np.float64) for shape in shapes)))

    @property
    def room(self) -> int:
        return self.data.X.shape[-2] - self.filled

    def write(self, piece: Data, position: int, start: int) -> int:
        """Copy rows from `start` on, and return how many there was room for."""
        count = min(piece.X.shape[-2] - start, self.room)
        for out, values in zip(*map(jax.tree.leaves, (self.data, piece)), strict=True):
            some = values[..., start : start + count, :]
            out[..., self.filled : self.filled + count, :] = some
        self.sources.append((self.filled, position, start))
        self.filled += count
        return count

    def reduce(self) -> Triangle:
        self.data = data = self.data.rows(slice(self.filled))
        unweighted = data.arrays[2].ndim == 2 and np.all(data.weights == 1)
        triangle = host.reduce(data._replace(weights=None) if unweighted else data, False)
        if not np.isfinite(triangle.offset).all():
            self._refuse()
        return triangle

    def _refuse(self) -> None:
        for name, values in zip(
            ("X", "y", "weights"), jax.tree.leaves(self.data), strict=True
        ):
            bad = ~np.isfinite(values).all(-1, keepdims=True) & (self.data.weights != 0)
            if bad.any():
                row = bad.nonzero()[-2].min()
                here, position, there = max(s for s in self.sources if s[0] <= row)
                fault = f"`{name}` holds NaN or infinity in row {row - here + there}."
                raise ValueError(
                    _at(position, f"{fault} Drop such rows, or give them weight 0.")
                )


def _reblock(pieces: Iterator[Data]) -> Iterator[_Block]:
    block = None
    for position, piece in enumerate(pieces):
        block, start = block or _Block.like(piece), 0
        while start < piece.X.shape[-2]:
            if not block.room:
                yield block
                block = _Block.like(piece)
            start += block.write(piece, position, start)
    if block is None:
        raise ValueError(
            "`chunks` is empty. Pass at least one (X, y); a generator can be read only "
            "once."
        )
    yield block


def _at(position: int, fault: str) -> str:
    return f"In chunk {position} (counting from 0): {fault}"

"""`fit_chunks`: one fit of more rows than memory holds."""

import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import jax
import numpy as np

from jaxlm._inputs import checks, precision
from jaxlm._inputs.arrays import ArrayLike, check_eager, check_same_rows
from jaxlm._many import blocks, streams
from jaxlm._many.pipeline import progress
from jaxlm._model.result import Fit
from jaxlm._model.solving import Layout, Plan
from jaxlm._numerics.rows import Data

Chunk = tuple[ArrayLike, ArrayLike] | tuple[ArrayLike, ArrayLike, ArrayLike]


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
    triangle = streams.reduce_blocks(_reblock(pieces))
    # JAX's counts would overflow at its default precision.
    single = reader.single and triangle.nobs.max(initial=0) < 2**31
    dtype = np.dtype(np.float32 if single else np.float64)
    estimates = reader.layout.estimates(blocks.solve(triangle, dtype))
    return Fit(
        precision.deliver(estimates, dtype), reader.layout.many, reader.weighted, None
    )


class _Reader:
    """Checks each chunk against the first, and notes what the chunks have in common."""

    layout: Layout
    shapes: tuple[tuple[int, ...], ...]
    weighted, single = False, True

    def read(self, position: int, chunk: Any) -> Data:
        try:
            return self._read(position, chunk)
        except (TypeError, ValueError) as error:
            raise type(error)(f"In chunk {position} (counting from 0): {error}") from None

    def _read(self, position: int, chunk: Any) -> Data:
        if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3):
            raise TypeError(
                f"The chunk is a {type(chunk).__name__}, but must be a tuple (X, y) or "
                "(X, y, weights). For a single chunk, pass `[(X, y)]`."
            )
        X, y, weights, *_ = *chunk, None
        check_eager("fit_chunks", "`fit`", X, y, weights)
        check_same_rows(X=X, y=y, weights=weights)
        X, y, weights = checks.read_data(X, y, weights)
        dtype = precision.working_dtype(X, y, weights=weights)
        layout = Layout.of(X, y, weights, Plan.of(dtype))
        shapes = X.shape[1:], y.shape[1:]
        if X.ndim != 2:
            raise ValueError(f"`X` has shape {X.shape}, but needs (n, p): one dataset.")
        if position == 0:
            self.layout, self.shapes = layout, shapes
        if shapes != self.shapes or layout != self.layout:
            raise ValueError(
                f"`X` and `y` have shapes {X.shape} and {y.shape}, but the first chunk's "
                f"rows have {self.shapes[0]} and {self.shapes[1]}. Give all chunks the "
                "same columns, and weights per response to all or to none."
            )
        self.weighted |= weights is not None
        self.single &= dtype == np.float32 or not len(X)
        weights = np.broadcast_to(1.0, len(X)) if weights is None else weights
        data = layout.data(*map(np.asarray, (X, y, weights)))
        _check_finite(data)
        return data


def _check_finite(data: Data) -> None:
    for name, values in zip(("X", "y", "weights"), jax.tree.leaves(data), strict=True):
        # Where all is well, extremes show it without a temporary.
        if np.isfinite([values.min(initial=0), values.max(initial=0)]).all():
            continue
        bad = ~np.isfinite(values).all(-1, keepdims=True) & (data.weights != 0)
        if bad.any():
            raise ValueError(
                f"`{name}` holds NaN or infinity in row {bad.nonzero()[-2].min()}. Drop "
                "such rows, or give them weight 0."
            )


def _reblock(pieces: Iterator[Data]) -> Iterator[Data]:
    """The same rows in float64 blocks of one size; rows of weight 0 fill the last."""
    block, filled, size = None, 0, 0
    for piece in pieces:
        n, start = piece.X.shape[-2], 0
        size = streams.block_rows(piece.X.shape[-1], piece.Y.shape[-1])
        while start < n or block is None:
            if block is None or filled == size:
                yield from [block] if block else []
                block, filled = _blank(piece, size), 0
            count = min(n - start, size - filled)
            for out, values in zip(*map(jax.tree.leaves, (block, piece)), strict=True):
                out[..., filled : filled + count, :] = values[..., start : start + count, :]
            start, filled = start + count, filled + count
    if block is None:
        raise ValueError(
            "`chunks` is empty. Pass at least one (X, y); a generator can be read only "
            "once."
        )
    block.weights[..., filled:, :] = 0
    yield block


def _blank(like: Data, rows: int) -> Any:
    return jax.tree.map(
        lambda a: precision.aligned((*a.shape[:-2], rows, a.shape[-1]), np.float64), like
    )
